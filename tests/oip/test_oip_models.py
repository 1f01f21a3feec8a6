"""What the server says of itself and its models."""

import signal

import numpy as np
from sidewarp.v1 import embedding_pb2, tensor_pb2
from support import raw_rpc
from support.calls import assert_same_bits, put_random_tables, random_qkv
from support.faults import FaultyGpus
from support.server import wait_until
from support.triton_calls import infer, inputs_of, refused_with, triton

ROW_7 = np.int64([[[7]]])


def ports(tensors):
    return [(tensor.name, tensor.datatype, list(tensor.shape)) for tensor in tensors]


def test_the_server_describes_itself(client, own):
    assert client.is_server_live() and client.is_server_ready()
    metadata = client.get_server_metadata()
    assert (metadata.name, metadata.version) == ("sidewarp", own.status().version)


def test_metadata_and_config_agree(client, shop):
    for model, inputs, output in [
        ("attention", [(name, "FP16", [-1] * 4) for name in "qkv"], ("out", "FP16", [-1] * 4)),
        ("shop", [("ids", "INT64", [2, -1, -1])], ("out", "FP32", [-1, 40])),
    ]:
        assert client.is_model_ready(model)
        metadata, config = client.get_model_metadata(model), client.get_model_config(model).config
        assert (metadata.name, config.name, config.max_batch_size) == (model, model, 0)
        assert (ports(metadata.inputs), ports(metadata.outputs)) == (inputs, [output])
        type_name = triton.model_config_pb2.DataType.Name
        assert [
            (port.name, type_name(port.data_type).removeprefix("TYPE_"), port.dims)
            for port in [*config.input, *config.output]
        ] == [*inputs, output]


def test_a_model_comes_and_goes(client, own):
    def listed():
        return "brief" in [model.name for model in client.get_model_repository_index().models]

    put_random_tables(own, "brief")
    assert client.is_model_ready("brief") and listed()
    own.unload_model("brief")
    assert not client.is_model_ready("brief") and not listed()
    for ask in (client.get_model_metadata, client.get_model_config):
        with refused_with("NOT_FOUND", "brief"):
            ask("brief")


def test_the_served_version_and_the_previous_one_can_be_named(client, own):
    loads = []
    for seed in range(3):
        table = put_random_tables(own, "renewed", seed, dims=(4,))["t0"]
        loads.append((client.get_model_metadata("renewed").versions[0], table[7:8]))
    (gone, _), previous, serving = loads
    assert client.get_model_metadata("renewed").versions == [serving[0], previous[0]]
    for asked, (version, row) in [("", serving), (serving[0], serving), (previous[0], previous)]:
        result = client.infer("renewed", inputs_of(ids=ROW_7), model_version=asked)
        assert_same_bits(result.as_numpy("out"), row)
        assert result.get_response().model_version == version
    assert not client.is_model_ready("renewed", gone)
    with refused_with("FAILED_PRECONDITION", "version gone"):
        client.infer("renewed", inputs_of(ids=ROW_7), model_version=gone)
    with refused_with("INVALID_ARGUMENT", "latest"):
        client.get_model_metadata("renewed", "latest")
    with refused_with("NOT_FOUND", "only version 1"):
        client.get_model_metadata("attention", "2")


def test_tables_called_attention_are_reached_by_a_prefix(client, own):
    for seed, name in enumerate(["attention", "embedding:attention"]):
        table = put_random_tables(own, name, seed, dims=(4,))["t0"]
        assert_same_bits(infer(client, f"embedding:{name}", ids=ROW_7), table[7:8])
    q, k, v = random_qkv(0)
    assert_same_bits(infer(client, "attention", q=q, k=k, v=v), own.attention(q, k, v))
    names = [model.name for model in client.get_model_repository_index().models]
    assert [name for name in names if "attention" in name] == [
        "attention",
        "embedding:attention",
        "embedding:embedding:attention",
    ]


def test_a_shard_is_refused_unless_its_version_is_named(cpu_server, client):
    request = embedding_pb2.PutTablesRequest(
        model="part",
        tables=[{"name": "t0", "dtype": tensor_pb2.DATA_TYPE_FLOAT32, "rows": 8, "dim": 1}],
        shard={"load": 1, "count": 3},
        data=np.arange(8, dtype=np.float32).tobytes(),
    )
    with raw_rpc.open_channel(cpu_server) as channel:
        raw_rpc.call(channel, "PutTables", iter([request]))
    assert not client.is_model_ready("part")
    [entry] = [m for m in client.get_model_repository_index().models if m.name == "part"]
    assert entry.state == "UNAVAILABLE" and "only a shard" in entry.reason
    with refused_with("FAILED_PRECONDITION", "only a shard"):
        infer(client, "part", ids=ROW_7)
    assert client.infer("part", inputs_of(ids=ROW_7), entry.version).as_numpy("out") == 7


def test_what_names_paths_or_memory_is_not_served(client):
    with refused_with("UNIMPLEMENTED"):
        client.load_model("shop")
    with refused_with("UNIMPLEMENTED"):
        client.get_system_shared_memory_status()


def test_a_server_that_will_stop_is_live_but_not_ready(start_server):
    server = start_server("--drain-delay-seconds", 600)
    with triton.InferenceServerClient(server.address) as client:
        assert client.is_server_ready()
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not client.is_server_ready())
        assert client.is_server_live()
    server.stop(signal.SIGKILL)


def test_a_hung_gpu_shows_in_its_model_and_in_liveness(start_server, tmp_path):
    gpus = FaultyGpus(tmp_path)
    server = start_server("--watchdog-seconds", 2, devices="hip:0,cpu", env=gpus.env)
    with server.connect() as own, triton.InferenceServerClient(server.address) as client:
        own.put_tables("stuck", {"t": np.eye(8, dtype=np.float32)}, device="hip:0")
        assert client.is_server_live() and client.is_model_ready("stuck")
        gpus.begin("hang")
        launched = client.async_infer("stuck", inputs_of(ids=ROW_7), lambda result, error: None)
        wait_until(lambda: not client.is_server_live() and not client.is_model_ready("stuck"))
        assert client.is_server_ready() and client.is_model_ready("attention")
        launched.cancel()
    server.stop(signal.SIGKILL)
