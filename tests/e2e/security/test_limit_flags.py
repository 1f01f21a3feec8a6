"""Each limit is a flag, refuses at its bound with that flag's name, and lets go again."""

import concurrent.futures
import contextlib
import queue
import select
import signal
import socket
import time

import numpy as np
import pytest
from google.protobuf import message_factory
from grpc import StatusCode
from sidewarp.v1 import buffer_pb2, call_pb2, embedding_pb2, service_pb2, tensor_pb2
from support.any_rpc import outcome_of, served_methods
from support.bare_http2 import GOAWAY, PING, BareHttp2
from support.bare_lane import BareLane
from support.calls import fails_with, put_random_tables, random_qkv
from support.raw_rpc import call, open_channel, row_lookup
from support.server import wait_until
from support.starts import failed_start

SERVICE = "sidewarp.v1.SidewarpService"
TABLE = {"name": "t0", "dtype": tensor_pb2.DATA_TYPE_FLOAT32, "rows": 1, "dim": 1}
SPEC = {"kv_heads": 1, "head_dim": 8, "dtype": tensor_pb2.DATA_TYPE_FLOAT32}


def code_of(channel, method, message=b""):
    return outcome_of(channel, f"{SERVICE}/{method}", message)[0]


def assert_full(channel, method, words, message=b""):
    code, text = outcome_of(channel, f"{SERVICE}/{method}", message)
    assert (code, words in text) == (StatusCode.RESOURCE_EXHAUSTED, True), text


def ask(channel, **kind):
    (answer,) = call(channel, "Call", iter([call_pb2.CallRequest(**kind)]))
    return answer


@contextlib.contextmanager
def open_stream(channel, method, *first):
    """Gives the RPC, and a function that sends another message."""
    requests = queue.SimpleQueue()
    for message in first:
        requests.put(message)
    start = channel.stream_stream(f"/{SERVICE}/{method}", lambda sent: sent.SerializeToString())
    rpc = start(iter(requests.get, None), timeout=60)
    try:
        yield rpc, requests.put
    finally:
        requests.put(None)
        rpc.cancel()


@pytest.mark.parametrize(
    "flags", [("--max-lanes", 0), ("--max-models", -1), ("--max-request-size", "2GiB")]
)
def test_a_limit_out_of_range_is_named(flags):
    assert flags[0] in failed_start(*flags)


def test_the_lists_of_one_request(start_server):
    flags = ["--max-features", 2, "--max-packed-sequences", 2, "--max-caches-per-call", 2]
    server = start_server(*flags)
    q, k, v = (x[0] for x in random_qkv(0, queries=3, keys=3))
    with server.connect() as sw, open_channel(server) as channel:
        put_random_tables(sw, "m")
        assert sw.lookup("m", ["t0"] * 2, ids=[0, 0], lengths=[1, 1]).shape == (1, 32)
        assert sw.attention(q, k, v, cu_seqlens_q=[0, 1, 3], cu_seqlens_k=[0, 1, 3]).size
        with fails_with("INVALID_ARGUMENT", "--max-packed-sequences"):
            sw.attention(q, k, v, cu_seqlens_q=[0, 1, 2, 3], cu_seqlens_k=[0, 1, 2, 3])
        assert ask(channel, renew_kv_caches={"ids": [bytes(16)] * 2}).renew_kv_caches.lost == [0, 1]
        for kind, flag in [
            ({"lookup": {"features": ["t0"] * 3}}, "--max-features"),
            ({"update": {"feature_lines": "\n\n\n"}}, "--max-features"),
            ({"attend_kv_cache": {"steps": [{}] * 3}}, "--max-caches-per-call"),
            ({"renew_kv_caches": {"ids": [bytes(16)] * 3}}, "--max-caches-per-call"),
        ]:
            assert f": 3; the most is 2 ({flag})" in ask(channel, **kind).error.message


def test_the_lists_in_an_inference_parameter(start_server):
    server = start_server("--max-features", 2)
    method = "inference.GRPCInferenceService/ModelInfer"
    kind = message_factory.GetMessageClass(served_methods(server)[method].input_type)
    with open_channel(server) as channel:
        for names, refused in (("a,b", False), ("a,b,c", True)):
            request = kind(parameters={"features": {"string_param": names}}).SerializeToString()
            assert ("--max-features" in outcome_of(channel, method, request)[1]) == refused


def test_models_and_tables(start_server, tmp_path):
    server = start_server("--max-models", 2, "--max-tables", 2, "--data-dir", tmp_path)
    with server.connect() as sw:
        with fails_with("INVALID_ARGUMENT", "--max-tables"):
            put_random_tables(sw, "a", dims=(4, 4, 4))
        for model in "aba":
            put_random_tables(sw, model)
        with fails_with("RESOURCE_EXHAUSTED", "--max-models"):
            put_random_tables(sw, "c")
        sw.unload_model("a")
        put_random_tables(sw, "c")
    server.stop()
    with start_server("--max-models", 1, "--max-tables", 1, "--data-dir", tmp_path).connect() as sw:
        assert [model.name for model in sw.status().models] == ["b", "c"]


def test_kv_caches(start_server):
    server = start_server("--max-kv-caches", 2, "--max-kv-layers", 5, "--max-kv-page-holds", 1)
    with server.connect() as sw, open_channel(server) as channel:

        def refusal(layers):
            return ask(channel, create_kv_cache={"spec": SPEC | {"layers": layers}}).error.message

        with sw.kv_cache(layers=1, kv_heads=1, head_dim=8, dtype="float32") as kv:
            kv.attend(0, *np.ones((3, 1, 1, 8), np.float32))
            with fails_with("RESOURCE_EXHAUSTED", "--max-kv-page-holds"):
                kv.fork()
            assert "5 layers (--max-kv-layers)" in refusal(5)
            assert refusal(1) == ""
            assert "2 caches (--max-kv-caches)" in refusal(1)
        assert refusal(1) == ""


@pytest.mark.parametrize(
    ("flags", "kept"), [((), 2), (("--max-kept-ids", 1), 1), (("--kept-ids-seconds", 0), 0)]
)
def test_kept_ids(start_server, flags, kept):
    server = start_server(*flags)
    grads = {"dtype": tensor_pb2.DATA_TYPE_FLOAT32, "shape": [1, 16], "data": bytes(64)}
    with server.connect() as sw, open_channel(server) as channel:
        put_random_tables(sw, "m")
        lookup = row_lookup("m", [0], keep_ids=True)
        handles = [call(channel, "Lookup", lookup).kept_ids for _ in range(2)]
        updates = [{"model": "m", "kept_ids": h, "grads": grads, "lr": 1} for h in handles]
        assert sum(ask(channel, update=update).HasField("update") for update in updates) == kept


def test_streams_buffers_and_lanes(start_server):
    server = start_server("--max-streams", 1, "--max-held-buffers", 1, "--max-lanes", 2)
    hold = buffer_pb2.HoldBufferRequest(size=8)
    with open_channel(server) as channel:
        with open_stream(channel, "Call", call_pb2.CallRequest(ping={})) as (answers, _):
            next(answers)
            for method in ("Call", "WriteBuffer", "ReadBuffer"):
                assert_full(channel, method, "--max-streams")
            assert code_of(channel, "Ping") == StatusCode.OK
        wait_until(lambda: code_of(channel, "Call") == StatusCode.OK)

        held = call(channel, "HoldBuffer", hold)
        next(held)
        assert_full(channel, "HoldBuffer", "--max-held-buffers", hold.SerializeToString())
        held.cancel()
        wait_until(
            lambda: code_of(channel, "HoldBuffer", hold.SerializeToString()) == StatusCode.OK
        )

    def lane_refusal():
        with BareLane(server) as lane:
            return lane.welcome.error.message

    with BareLane(server) as first:
        with BareLane(server, lane=first.welcome.buffer) as added:
            assert added.memory is not None
            assert "--max-lanes" in lane_refusal()
        wait_until(lambda: lane_refusal() == "")


def test_connections(start_server):
    server = start_server("--max-connections", 2)

    def connects():
        with open_channel(server) as channel:
            return code_of(channel, "Ping") == StatusCode.OK

    with open_channel(server) as first:
        with open_channel(server) as second:
            assert code_of(first, "Ping") == code_of(second, "Ping") == StatusCode.OK
            assert not connects()
            assert code_of(first, "Ping") == StatusCode.OK
        wait_until(connects)


def test_loads_take_only_so_many_threads(start_server):
    server = start_server("--max-blocking-rpcs", 2)
    unfinished = embedding_pb2.PutTablesRequest(model="m", tables=[TABLE])

    def table_bytes():
        return server.metrics().total("sidewarp_memory_bytes", use="tables")

    with open_channel(server) as channel:
        with open_stream(channel, "PutTables", unfinished):
            one = wait_until(table_bytes)
            with open_stream(channel, "PutTables", unfinished):
                wait_until(lambda: table_bytes() > one)
                assert_full(channel, "UnloadModel", "Threadpool")
                assert code_of(channel, "Ping") == StatusCode.OK
        wait_until(lambda: code_of(channel, "UnloadModel") == StatusCode.NOT_FOUND)


def waiting_server(start_server, *flags):
    """Its lookups wait until there are four."""
    server = start_server("--batch-delay-us", 600e6, "--max-batch-requests", 4, *flags)
    with server.connect() as sw:
        put_random_tables(sw, "m", dims=[1024])
    return server


def test_queued_calls(start_server):
    server = waiting_server(start_server, "--max-queued-calls", 2)
    calls = [call_pb2.CallRequest(id=i, lookup=row_lookup("m", [0])) for i in range(3)]
    with open_channel(server) as channel, open_stream(channel, "Call", *calls[:2]) as (rpc, send):
        wait_until(lambda: server.metrics().total("sidewarp_queue_depth") == 2)
        send(calls[2])
        answer = call_pb2.CallResponse.FromString(next(rpc))
    assert (answer.id, answer.error.code) == (2, StatusCode.RESOURCE_EXHAUSTED.value[0])
    assert "--max-queued-calls" in answer.error.message


def test_writes_that_wait_for_their_turn_are_queued_calls(start_server):
    server = waiting_server(start_server, "--max-queued-calls", 3)

    def await_depth(calls):
        wait_until(lambda: server.metrics().total("sidewarp_queue_depth") == calls)

    with server.connect() as sw, open_channel(server) as channel:
        writes = []
        for depth in (1, 2, 3):  # The first waits for its launch, and the others for it.
            writes.append(sw.submit_upsert("m", "t0", [0], np.ones((1, 1024), np.float32)))
            await_depth(depth)
        status = call(channel, "GetStatus", service_pb2.GetStatusRequest())
        assert status.devices[0].queued_requests == 3
        with fails_with("RESOURCE_EXHAUSTED", "--max-queued-calls"):
            sw.upsert("m", "t0", [0], np.ones((1, 1024), np.float32), timeout=60)

        lookup = call_pb2.CallRequest(lookup=row_lookup("m", [0]))
        with open_stream(channel, "Call", lookup):
            await_depth(4)
            writes[-1].cancel()
            await_depth(3)
    server.stop(signal.SIGKILL)  # A drain would wait for the write that has begun.


@pytest.mark.parametrize("flags", [("--max-unanswered-calls", 2), ("--max-unanswered-size", 8192)])
def test_a_stream_is_not_read_past_its_unanswered_calls(start_server, flags):
    server = waiting_server(start_server, *flags)
    lookup = row_lookup("m", [0])
    calls = [call_pb2.CallRequest(lookup=lookup)] * 2 + [call_pb2.CallRequest(id=7, ping={})]
    with open_channel(server) as channel, open_stream(channel, "Call", *calls) as (rpc, _):
        wait_until(lambda: server.metrics().total("sidewarp_queue_depth") == 2)
        with concurrent.futures.ThreadPoolExecutor(2) as threads:
            list(threads.map(lambda _: call(channel, "Lookup", lookup), range(2)))
        ids = [call_pb2.CallResponse.FromString(next(rpc)).id for _ in calls]
    assert ids[0] == 0
    assert 7 in ids


def test_calls_a_second(start_server):
    server = start_server("--max-calls-per-second", 5)
    with server.connect() as sw, open_channel(server) as channel:
        put_random_tables(sw, "m")
        request = call_pb2.CallRequest(lookup=row_lookup("m", [0]))
        start = time.monotonic()
        answers = list(call(channel, "Call", iter([request] * 300)))
        seconds = time.monotonic() - start
        refusals = [answer.error.message for answer in answers if answer.HasField("error")]
        assert 5 <= len(answers) - len(refusals) <= 5 * (1 + seconds)
        assert all("--max-calls-per-second" in text for text in refusals)
        wait_until(lambda: ask(channel, lookup=request.lookup).HasField("lookup"))


@pytest.mark.parametrize(("seconds", "cut_off"), [(0, False), (3600, True)])
def test_rpcs_and_pings_of_one_connection(start_server, seconds, cut_off):
    server = start_server("--max-rpcs-per-connection", 7, "--min-ping-seconds", seconds)
    with BareHttp2(server) as client:
        max_concurrent_streams = 3
        assert client.settings[max_concurrent_streams] == 7
        for number in range(8):
            sent, payload = number.to_bytes(7) + b"!", None
            client.send(PING, sent)
            while payload != sent:
                kind, _, payload = client.receive()
                if kind == GOAWAY:
                    assert cut_off
                    assert b"too_many_pings" in payload
                    return
    assert not cut_off


def test_connections_that_wait_at_the_metrics_port(start_server):
    server = start_server("--max-http-backlog", 1)
    host, port = server.metrics_address.split(":")

    def hung_up(connection):
        """Without the answer that a request gets, however unfinished, once it has a thread."""
        with contextlib.suppress(ConnectionError):
            return connection.recv(1) == b""
        return True

    def answers():
        with contextlib.suppress(OSError):
            return server.http_get("/healthz") == "ok\n"
        return False

    with contextlib.ExitStack() as stack:
        with server.stalled():
            slow = [socket.create_connection((host, int(port)), timeout=60) for _ in range(6)]
            for connection in slow:
                stack.enter_context(connection).sendall(b"GET /healthz HTTP/1.1\r\n")
        assert any(map(hung_up, select.select(slow, [], [], 60)[0]))
    wait_until(answers)
