"""What one server does for the clients that spread a model over several."""

import signal
import subprocess

import grpc
import numpy as np
import pytest
from sidewarp.v1 import embedding_pb2 as pb
from sidewarp.v1 import service_pb2, tensor_pb2
from support.raw_rpc import call, int32_tensor, open_channel, row_lookup
from support.server import BIN_DIR

FLOAT32 = tensor_pb2.DATA_TYPE_FLOAT32


def shard_of(load, **fields):
    tables = [pb.ShardedTable(name="t0", rows=4, dim=1)]
    return pb.Shard(**{"load": load, "index": 1, "count": 2, "tables": tables} | fields)


def put(channel, model, value, shard=None, with_table=True):
    request = pb.PutTablesRequest(model=model, shard=shard)
    if with_table:
        request.tables.add(name="t0", dtype=FLOAT32, rows=2, dim=1)
        request.data = np.full(2, value, np.float32).tobytes()
    return call(channel, "PutTables", iter([request])).model


def floats(values, shape):
    return tensor_pb2.Tensor(dtype=FLOAT32, shape=shape, data=np.float32(values).tobytes())


def values_of(reply):
    return np.frombuffer(reply.out.data, np.float32).reshape(reply.out.shape).tolist()


def refusal(channel, method, request):
    with pytest.raises(grpc.RpcError) as caught:
        call(channel, method, request)
    return caught.value.code().name, caught.value.details()


def test_a_lookup_reads_the_version_that_it_names(cpu_server):
    with open_channel(cpu_server) as channel:
        first, second, third = (put(channel, "pinned", n, shard_of(n)) for n in (1, 2, 3))
        assert (third.shard, third.previous_shard) == (shard_of(3), shard_of(2))
        for status, value, superseded in [(second, 2, True), (third, 3, False)]:
            reply = call(channel, "Lookup", row_lookup("pinned", [0], model_version=status.version))
            assert values_of(reply) == [[value]]
            assert (reply.model_version, reply.superseded) == (status.version, superseded)

        write = pb.UpsertRequest(
            model="pinned", table="t0", ids=int32_tensor([0]), rows=floats([9], [1, 1])
        )
        for method, request, old in [
            ("Lookup", row_lookup("pinned", [0]), first),
            ("Upsert", write, second),
        ]:
            code, message = refusal(channel, method, request)
            assert code == "FAILED_PRECONDITION" and "only a shard" in message
            request.model_version = old.version
            code, message = refusal(channel, method, request)
            assert code == "FAILED_PRECONDITION" and message.startswith("version gone")


def test_a_shard_returns_with_its_numbers_or_never_reuses_them(start_server, tmp_path):
    for flags, durable in [(["--data-dir", tmp_path], True), ([], False)]:
        server = start_server(*flags)
        with open_channel(server) as channel:
            put(channel, "m", 1, shard_of(2**64 - 1))
            before = put(channel, "m", 0, shard_of(2), with_table=False)
        server.stop(signal.SIGKILL)
        server.start()
        with open_channel(server) as channel:
            if durable:
                described = call(channel, "DescribeModel", pb.DescribeModelRequest(model="m"))
                assert described.model == before
            assert put(channel, "m", 1, shard_of(3)).version > before.version


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"load": 0}, "load is 0"),
        ({"count": 0}, "count is 0"),
        ({"index": 2}, "index is 2"),
        ({"tables": [pb.ShardedTable(name="t0", rows=4, dim=1, shard=2)]}, "shard is 2"),
        ({"tables": [pb.ShardedTable(name="t0", rows=-1, dim=1)]}, "rows is -1"),
        ({"tables": [pb.ShardedTable(name="t0", rows=4)]}, "dim is 0"),
    ],
)
def test_a_shard_that_makes_no_sense_is_refused(cpu_server, fields, words):
    request = pb.PutTablesRequest(model="senseless", shard=shard_of(**{"load": 1} | fields))
    with open_channel(cpu_server) as channel:
        code, message = refusal(channel, "PutTables", iter([request]))
    assert code == "INVALID_ARGUMENT" and words in message


def test_count_pooling_counts_the_known_keys(server, grpc_sw):
    table = pb.TableSpec(name="t0", dtype=FLOAT32, rows=2, dim=2, keyed=True, capacity=300)
    data = np.int64([70, -5]).tobytes() + np.float32([1, 2, 10, 20]).tobytes()
    bags = {
        "model": "counted",
        "features": ["t0", "t0"],
        "pooling": [pb.POOLING_SUM, pb.POOLING_COUNT],
        "ids": int32_tensor([70, 8, -5, 70, 8, 1299] * 2),
        "lengths": int32_tensor([4, 1, 0, 1] * 2),
    }
    with open_channel(server) as channel:
        load = pb.PutTablesRequest(model="counted", tables=[table], data=data)
        call(channel, "PutTables", iter([load]))
        grpc_sw.upsert("counted", "t0", np.arange(1002, 1300), np.ones((298, 2), np.float32))
        reply = call(channel, "Lookup", pb.LookupRequest(**bags))
        assert values_of(reply) == [[12, 24, 3], [0, 0, 0], [0, 0, 0], [1, 1, 1]]
        weighted = pb.LookupRequest(**bags, weights=floats([0.5] * 12, [12]), padding_id=-5)
        assert values_of(call(channel, "Lookup", weighted))[0] == [1, 2, 1]

        for method, request in [
            ("Lookup", pb.LookupRequest(**bags, keep_ids=True)),
            ("Update", pb.UpdateRequest(**bags, grads=floats([0] * 12, [4, 3]))),
        ]:
            code, message = refusal(channel, method, request)
            assert code == "INVALID_ARGUMENT" and "count, which has no update" in message
        put(channel, "counted", 1)
        dense = row_lookup("counted", [0], pooling=[pb.POOLING_COUNT])
        assert "which has no keys" in refusal(channel, "Lookup", dense)[1]
    grpc_sw.unload_model("counted")


def test_status_gives_the_servers_own_address_and_its_metrics(cpu_server, start_server):
    with open_channel(cpu_server) as channel:
        status = call(channel, "GetStatus", service_pb2.GetStatusRequest())
        assert (status.address, status.metrics) == (cpu_server.address, "")
        status = call(channel, "GetStatus", service_pb2.GetStatusRequest(with_metrics=True))
        assert "\nsidewarp_device_up{" in status.metrics
    with open_channel(start_server("--advertise", "::1:7410")) as channel:
        assert call(channel, "GetStatus", service_pb2.GetStatusRequest()).address == "[::1]:7410"


@pytest.mark.parametrize("address", ["0.0.0.0:7410", "[::]:7410", "localhost:0", "localhost"])
def test_an_advertised_address_must_be_one_to_connect_to(address):
    command = [BIN_DIR / "sidewarp-server", "--advertise", address]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2 and "--advertise" in result.stderr
