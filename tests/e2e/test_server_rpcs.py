"""The RPCs as a client of someone else's making would use, and misuse, them."""

import contextlib
import time

import grpc
import numpy as np
import pytest
from sidewarp.v1 import buffer_pb2, call_pb2, embedding_pb2, tensor_pb2
from support.calls import put_random_tables
from support.raw_rpc import call, int32_tensor, open_channel, row_lookup
from support.server import wait_until


@pytest.fixture
def channel(cpu_server):
    with cpu_server.connect() as sw, open_channel(cpu_server) as channel:
        sw.put_tables("raw", {"t0": np.arange(40, dtype=np.float32).reshape(10, 4)})
        yield channel


@contextlib.contextmanager
def rpc_fails(code, words):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code() == grpc.StatusCode[code], caught.value.details()
    assert words in caught.value.details()


def ids_with(**fields):
    tensor = {"dtype": tensor_pb2.DATA_TYPE_INT32, "shape": [1], "data": bytes(4)} | fields
    return {"ids": tensor_pb2.Tensor(**tensor)}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"ids": None}, "ids is missing"),
        (ids_with(data=bytes(3)), "ids has 3 bytes of data"),
        (ids_with(dtype=99), "ids has type 99"),
        (ids_with(shape=[-1]), "ids has shape [-1]"),
        (ids_with(shape=[1 << 62, 4], data=b""), "2^48"),
        (ids_with(shape=[1] * 9), "ids has 9 axes"),
        (ids_with(placement={"size": 4}), "data and a placement"),
        (ids_with(placement={"size": 4}, data=b""), "only on a lane"),
        ({"offsets": int32_tensor([0, 1])}, "exactly one"),
        ({"feature_lines": "t0\n"}, "both features and feature_lines"),
        ({"features": [], "feature_lines": "t0"}, "does not end with a newline"),
        ({"features": [], "feature_lines": "\n" * 2_000_000}, "too many names"),
        ({"pooling": [7]}, "pooling is 7"),
        ({"on_bad_id": 2}, "on_bad_id is 2"),
    ],
)
def test_a_malformed_message_is_named(channel, fields, words):
    request = row_lookup("raw", [0])
    for name, value in fields.items():
        request.ClearField(name)
        request.MergeFrom(embedding_pb2.LookupRequest(**{name: value}))
    with rpc_fails("INVALID_ARGUMENT", words):
        call(channel, "Lookup", request)


def test_kept_ids_stand_for_the_features_too(channel):
    update = embedding_pb2.UpdateRequest(model="raw", kept_ids=1, feature_lines="t0\n")
    (answer,) = call(channel, "Call", iter([call_pb2.CallRequest(update=update)]))
    assert "kept_ids is given beside features" in answer.error.message


def test_a_hostile_name_stays_short_text(channel):
    with rpc_fails("NOT_FOUND", 'model "\\n\\n'):
        call(channel, "Lookup", row_lookup("\n" * 100_000, [0]))


@pytest.mark.parametrize(("size", "words"), [(15, "1 bytes short"), (17, "1 bytes more")])
def test_a_table_of_the_wrong_size_is_not_loaded(channel, size, words):
    table = {"name": "t0", "dtype": tensor_pb2.DATA_TYPE_FLOAT32, "rows": 1, "dim": 4}
    first = embedding_pb2.PutTablesRequest(model="raw", tables=[table], data=bytes(size))
    with rpc_fails("INVALID_ARGUMENT", words):
        call(channel, "PutTables", iter([first]))
    assert call(channel, "Lookup", row_lookup("raw", [9])).out.shape == [1, 4]


def test_a_unary_call_past_its_deadline_is_never_launched(start_server):
    server = start_server("--batch-delay-us", 300_000)
    with server.connect() as sw, open_channel(server) as channel:
        put_random_tables(sw, "m")
        grpc.channel_ready_future(channel).result(timeout=30)
        with rpc_fails("DEADLINE_EXCEEDED", ""):
            call(channel, "Lookup", row_lookup("m", [0]), timeout=0.1)
    wait_until(lambda: server.metrics().total("sidewarp_errors_total") == 1)
    assert server.metrics().total("sidewarp_launches_total") == 0


def test_a_stream_answers_out_of_order_and_outlives_a_bad_call(start_server):
    server = start_server("--batch-delay-us", 300_000)
    requests = [
        call_pb2.CallRequest(id=1, lookup=row_lookup("m", [0])),
        call_pb2.CallRequest(id=2),
        call_pb2.CallRequest(id=3, ping={}),
    ]
    with server.connect() as sw, open_channel(server) as channel:
        put_random_tables(sw, "m")
        answers = [(a.id, a.WhichOneof("kind")) for a in call(channel, "Call", iter(requests))]
    assert sorted(answers[:2]) == [(2, "error"), (3, "ping")]
    assert answers[2:] == [(1, "lookup")]


def test_a_stream_that_is_never_read_is_held_back_alone(start_server):
    server = start_server()
    total = 2000
    with server.connect() as sw, open_channel(server) as channel:
        put_random_tables(sw, "m", dims=(4096,))
        request = call_pb2.CallRequest(lookup=row_lookup("m", [0] * 64))  # 1 MiB comes back.
        answers = call(channel, "Call", iter([request] * total))

        def answered():
            return server.metrics().total("sidewarp_requests_total")

        def has_stalled():
            before = answered()
            time.sleep(0.3)
            return 0 < before == answered()

        wait_until(has_stalled)
        assert answered() < total / 4
        assert server.metrics().total("sidewarp_memory_bytes", use="calls") < 100 << 20
        assert sw.lookup("m", ["t0"], ids=[1], lengths=[1]).shape == (1, 4096)
        answers.cancel()
        wait_until(lambda: server.metrics().total("sidewarp_memory_bytes", use="calls") == 0)


def test_a_held_buffer_starts_as_zeros_and_goes_with_its_rpc(start_server):
    server = start_server()
    with open_channel(server) as channel:

        def read(**fields):
            pieces = call(channel, "ReadBuffer", buffer_pb2.ReadBufferRequest(**fields))
            return b"".join(piece.data for piece in pieces)

        def write(**fields):
            call(channel, "WriteBuffer", iter([buffer_pb2.WriteBufferRequest(**fields)]))

        for _ in range(2):  # The second gets the memory that the first has written.
            hold = call(channel, "HoldBuffer", buffer_pb2.HoldBufferRequest(size=1000))
            buffer = next(hold).buffer
            write(buffer=buffer, offset=10, data=b"abc")
            assert read(buffer=buffer, size=1000) == bytes(10) + b"abc" + bytes(987)
            write(buffer=buffer, data=b"secret" * 100)
            with rpc_fails("INVALID_ARGUMENT", "outside"):
                write(buffer=buffer, offset=998, data=b"abc")
            with rpc_fails("INVALID_ARGUMENT", "outside"):
                read(buffer=buffer, offset=16, size=2**64 - 8)
            hold.cancel()
            wait_until(lambda: server.metrics().total("sidewarp_memory_bytes", use="calls") == 0)
            with rpc_fails("NOT_FOUND", "not held"):
                read(buffer=buffer, size=1)


def test_cuda_ipc_is_off_unless_allowed(channel):
    with rpc_fails("PERMISSION_DENIED", "--allow-cuda-ipc"):
        next(call(channel, "HoldBuffer", buffer_pb2.HoldBufferRequest(cuda_ipc={})))
