"""Bad requests get an error that names the cause, and are counted."""

import grpc
import numpy as np
import pytest
from support.calls import put_random_tables
from support.server import wait_until
from support.triton_calls import inputs_of, messages, refused_with, stub_of, triton

IDS = {"name": "ids", "datatype": "INT64", "shape": [2, 1, 1]}
WEIGHTS = {"name": "weights", "datatype": "FP32", "shape": [2]}
QKV = [{"name": name, "datatype": "FP32", "shape": [1, 1, 1, 1]} for name in "qkv"]
ATTENTION = {"model_name": "attention", "inputs": QKV, "raw_input_contents": [bytes(4)] * 3}
LOOKUP = {"model_name": "shop", "inputs": [IDS], "raw_input_contents": [bytes(16)]}


def with_ids(raw=bytes(16), **fields):
    return LOOKUP | {"inputs": [IDS | fields], "raw_input_contents": [] if raw is None else [raw]}


def with_parameter(request, name, **value):
    return request | {"parameters": {name: value}}


REFUSED = {
    "ids is missing": {"model_name": "shop"},
    "v is missing": ATTENTION | {"inputs": QKV[:2], "raw_input_contents": [bytes(4)] * 2},
    'no input "ids"; it has q, k, v, mask': LOOKUP | {"model_name": "attention"},
    'no input "out_placement"': with_ids(name="out_placement"),
    'no input "a\\nb"': with_ids(name="a\nb"),
    "input q is given twice": ATTENTION | {"inputs": [*QKV[:2], QKV[0]]},
    "raw_input_contents has 1 entries": ATTENTION | {"raw_input_contents": [bytes(4)]},
    'datatype "FP64"': with_ids(datatype="FP64"),
    "ids has type bool": with_ids(bytes(2), datatype="BOOL"),
    "ids has 15 bytes": with_ids(bytes(15)),
    "ids has 16 bytes": with_ids(shape=[2, 1 << 40, 1]),
    "at least one id in a bag": with_ids(b"", shape=[2, 1 << 40, 0]),
    "extents must be at least 0": with_ids(shape=[2, -1, 1]),
    "at most 2^48 bytes": with_ids(shape=[2, 1 << 62, 1 << 62]),
    "with 2 features": with_ids(shape=[1, 2, 1]),
    "ids has 1 axes; without lengths or offsets": with_ids(shape=[2]),
    "ids[1] is 100": with_ids(np.int64([0, 100]).tobytes()),
    "weights must have the shape of ids": LOOKUP
    | {"inputs": [IDS, WEIGHTS], "raw_input_contents": [bytes(16), bytes(8)]},
    "belong in int64_contents": with_ids(None, contents={"uint64_contents": [0, 0]}),
    "ids has 8 bytes": with_ids(None, contents={"int64_contents": [0]}),
    "raw_input_contents; give one": with_ids(contents={"int64_contents": [0, 0]}),
    "raw_input_contents only": with_ids(None, datatype="FP16"),
    "shared_memory_region": with_ids(parameters={"shared_memory_region": {"string_param": "r"}}),
    "classification": LOOKUP
    | {"outputs": [{"name": "out", "parameters": {"classification": {"int64_param": 3}}}]},
    'no output "lse"': LOOKUP | {"outputs": [{"name": "lse"}]},
    "asked for twice": LOOKUP | {"outputs": [{"name": "out"}] * 2},
    'no parameter "casual"; it has layout, causal': with_parameter(ATTENTION, "casual"),
    'no parameter "keep_ids"': with_parameter(LOOKUP, "keep_ids", bool_param=True),
    'no parameter "sequence_id"': with_parameter(LOOKUP, "sequence_id", int64_param=1),
    'causal is ""; it must be true or false': with_parameter(ATTENTION, "causal"),
    'q_offset is "1.5"': with_parameter(ATTENTION, "q_offset", double_param=1.5),
    "integer of 64 bits": with_parameter(LOOKUP, "padding_id", uint64_param=1 << 63),
    "it must be a number": with_parameter(ATTENTION, "scale", bool_param=True),
    "scale is nan": with_parameter(ATTENTION, "scale", double_param=np.nan),
    'one of "bshd", "bhsd"': with_parameter(ATTENTION, "layout", string_param="nchw"),
    "the most is 65536": with_parameter(LOOKUP, "features", string_param="," * (1 << 20)),
    "too many entries": with_parameter(LOOKUP, "pooling", string_param="," * (1 << 16)),
    "not end with a newline": with_parameter(LOOKUP, "feature_lines", string_param="t0\nt1"),
    "both features and feature_lines": LOOKUP
    | {"parameters": {n: {"string_param": "t0,t1\n"} for n in ("features", "feature_lines")}},
    "out_dtype has type uint8": with_parameter(LOOKUP, "out_dtype", string_param="uint8"),
    "once needs lengths": with_parameter(LOOKUP, "once", int64_param=0),
    "timeout is -1": with_parameter(LOOKUP, "timeout", int64_param=-1),
    "id has 5000 bytes": LOOKUP | {"id": "x" * 5000},
}


def test_each_bad_request_is_refused_and_counted(start_server):
    server = start_server()
    with server.connect() as own, stub_of(server) as stub:
        put_random_tables(own, "shop")
        for words, fields in REFUSED.items():
            with pytest.raises(grpc.RpcError) as caught:
                stub.ModelInfer(messages.ModelInferRequest(**fields), timeout=60)
            assert words in caught.value.details()
            assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT, words
        for fields in (ATTENTION, LOOKUP):
            assert stub.ModelInfer(messages.ModelInferRequest(**fields), timeout=60).outputs
    metrics = server.metrics()
    assert metrics.total("sidewarp_errors_total", code="INVALID_ARGUMENT") == len(REFUSED)
    assert metrics.total("sidewarp_requests_total") == len(REFUSED) + 2


def test_an_unknown_model_is_not_found(client, shop):
    with refused_with("NOT_FOUND", "shoop"):
        client.infer("shoop", inputs_of(ids=np.int64([[[0]]])))


@pytest.mark.parametrize("limit", [{"timeout": 1000}, {"client_timeout": 0.5}], ids=str)
def test_a_call_past_its_deadline_is_never_launched(start_server, limit):
    server = start_server("--batch-delay-us", 1_000_000)
    with server.connect() as own, triton.InferenceServerClient(server.address) as client:
        put_random_tables(own, "shop")
        assert client.is_model_ready("shop")
        with refused_with("DEADLINE_EXCEEDED"):
            client.infer("shop", inputs_of(ids=np.zeros((2, 1, 1), np.int64)), **limit)
    wait_until(lambda: server.metrics().total("sidewarp_queue_depth") == 0)
    assert server.metrics().total("sidewarp_launches_total", op="lookup") == 0
