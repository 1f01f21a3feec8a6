"""--token-file, on every way in."""

import contextlib
import queue
import urllib.error

import grpc
import numpy as np
import pytest
from grpc import StatusCode
from sidewarp.v1 import call_pb2, embedding_pb2, tensor_pb2
from support.any_rpc import outcome_of, served_methods
from support.bare_lane import BareLane
from support.raw_rpc import call, int32_tensor, open_channel, row_lookup
from support.server import Server, wait_until
from support.starts import failed_start

COMPUTE, ADMIN = "c0mpute-7f3a9", "adm1n-55e2b"
PING = "sidewarp.v1.SidewarpService/Ping"
OPEN_METHODS = {"Check", "Watch", "ServerLive", "ServerReady"}
ADMIN_METHODS = {"Upsert", "Update", "PutTables", "RollBackModel", "ExportModel", "UnloadModel"}
ADMIN_KINDS = {"upsert", "update"}
REFUSALS = (StatusCode.UNAUTHENTICATED, StatusCode.PERMISSION_DENIED)


def bearer(token):
    return [("authorization", f"Bearer {token}")]


def refusal_of(channel, method, metadata=()):
    """None if an empty message gets past the check."""
    code, _ = outcome_of(channel, method, metadata=metadata)
    assert code not in (StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED)
    return code if code in REFUSALS else None


def refusal_in(answer):
    return next((code for code in REFUSALS if code.value[0] == answer.error.code), None)


@contextlib.contextmanager
def open_way(way, server, token):
    """Gives a function from a CallRequest to its CallResponse."""
    if way == "lane":
        with BareLane(server, token=token) as lane:
            yield lane.call
        return
    requests = queue.SimpleQueue()
    with open_channel(server) as channel:
        answers = call(channel, "Call", iter(requests.get, None), metadata=bearer(token))
        try:
            yield lambda request: requests.put(request) or next(answers)
        finally:
            requests.put(None)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokens")
    (folder / "tokens").write_text(f"# The app\ncompute {COMPUTE}\r\n\n  admin\t{ADMIN}")
    np.save(folder / "t0.npy", np.ones((4, 2), np.float32))
    flags = ["--token-file", folder / "tokens", "--model", f"m={folder / 't0.npy'}"]
    with Server(*flags, "--metrics-token") as server:
        yield server
        assert "refusing" in server.log()
        assert COMPUTE[:7] not in server.log()
        assert ADMIN[:7] not in server.log()


def test_every_method_that_the_server_lists_is_guarded(guarded):
    methods = served_methods(guarded, COMPUTE)
    assert {PING, "grpc.reflection.v1.ServerReflection/ServerReflectionInfo"} < set(methods)
    assert {method.split("/")[1] for method in methods} > ADMIN_METHODS | {"Check"}
    for address in (guarded.address, guarded.unix_address):
        with grpc.insecure_channel(address) as channel:
            for method in methods:
                name = method.split("/")[1]
                stranger = None if name in OPEN_METHODS else StatusCode.UNAUTHENTICATED
                computer = StatusCode.PERMISSION_DENIED if name in ADMIN_METHODS else None
                callers = [(), bearer("wrong"), bearer(COMPUTE), bearer(ADMIN)]
                refusals = [refusal_of(channel, method, metadata) for metadata in callers]
                assert refusals == [stranger, stranger, computer, None], method


@pytest.mark.parametrize(
    ("values", "refusal"),
    [
        ([f"bearer  {ADMIN}"], None),
        ([ADMIN], StatusCode.UNAUTHENTICATED),
        ([f"Basic {ADMIN}"], StatusCode.UNAUTHENTICATED),
        (["Bearer "], StatusCode.UNAUTHENTICATED),
        ([f"Bearer {ADMIN[:-1]}"], StatusCode.UNAUTHENTICATED),
        ([f"Bearer {ADMIN}x"], StatusCode.UNAUTHENTICATED),
        ([f"Bearer {ADMIN}", f"Bearer {COMPUTE}"], StatusCode.UNAUTHENTICATED),
    ],
)
def test_the_header_is_one_whole_bearer_token(guarded, values, refusal):
    with open_channel(guarded) as channel:
        assert refusal_of(channel, PING, [("authorization", v) for v in values]) == refusal


@pytest.mark.parametrize("way", ["stream", "lane"])
@pytest.mark.parametrize("token", [COMPUTE, ADMIN])
def test_every_kind_of_call_is_checked_on_its_own(guarded, way, token):
    with open_way(way, guarded, token) as ask:
        for kind in call_pb2.CallRequest.DESCRIPTOR.oneofs_by_name["kind"].fields:
            answer = ask(call_pb2.CallRequest(id=kind.number, **{kind.name: {}}))
            denied = token == COMPUTE and kind.name in ADMIN_KINDS
            assert answer.id == kind.number
            assert refusal_in(answer) == (StatusCode.PERMISSION_DENIED if denied else None), (
                kind.name
            )


@pytest.mark.parametrize(("way", "row"), [("stream", 0), ("lane", 1)])
def test_a_write_that_is_denied_changes_nothing(guarded, way, row):
    zeros = {"dtype": tensor_pb2.DATA_TYPE_FLOAT32, "shape": [1, 2], "data": bytes(8)}
    upsert = embedding_pb2.UpsertRequest(model="m", table="t0", ids=int32_tensor([row]), rows=zeros)
    for token, value in ((COMPUTE, 1), (ADMIN, 0)):
        with open_way(way, guarded, token) as ask, open_channel(guarded) as channel:
            ask(call_pb2.CallRequest(upsert=upsert))
            out = call(channel, "Lookup", row_lookup("m", [row]), metadata=bearer(COMPUTE)).out
        assert np.frombuffer(out.data, np.float32).tolist() == [value, value]


def test_a_lane_without_a_token_gets_no_memory(guarded):
    with BareLane(guarded, token=COMPUTE) as lane:
        for fields in ({}, {"token": "wrong"}, {"lane": lane.welcome.buffer}):
            with BareLane(guarded, **fields) as refused:
                assert refusal_in(refused.welcome) == StatusCode.UNAUTHENTICATED
                assert refused.memory is None


def test_metrics_want_a_token_and_probes_do_not(guarded):
    for headers in ({}, dict(bearer("wrong"))):
        with pytest.raises(urllib.error.HTTPError, match="401"):
            guarded.http_get("/metrics", headers)
    assert "sidewarp_requests_total" in guarded.http_get("/metrics", dict(bearer(COMPUTE)))
    assert guarded.http_get("/healthz") == "ok\n"
    assert guarded.http_get("/readyz") == "ready\n"


@pytest.mark.parametrize("way", ["stream", "lane"])
def test_a_changed_file_holds_for_open_streams_and_lanes_too(start_server, tmp_path, way):
    file = tmp_path / "tokens"
    file.write_text(f"admin {ADMIN}\n")
    server = start_server("--token-file", file, "--reload-seconds", 0.02)
    assert server.metrics().samples
    write = call_pb2.CallRequest(upsert={})
    with open_way(way, server, ADMIN) as ask, open_channel(server) as channel:
        assert refusal_in(ask(write)) is None
        file.write_text(f"compute {ADMIN}\n")
        wait_until(lambda: refusal_in(ask(write)) == StatusCode.PERMISSION_DENIED)

        file.write_text(f"compute {COMPUTE}\n")
        wait_until(lambda: refusal_of(channel, PING, bearer(COMPUTE)) is None)
        assert refusal_of(channel, PING, bearer(ADMIN)) == StatusCode.UNAUTHENTICATED
        assert refusal_in(ask(call_pb2.CallRequest(ping={}))) == StatusCode.UNAUTHENTICATED

        file.write_text(f"admin {ADMIN}\n{ADMIN}\n")
        wait_until(lambda: "line 2 must be" in server.log())
        file.unlink()
        wait_until(lambda: "No such file" in server.log())
        assert refusal_of(channel, PING, bearer(COMPUTE)) is None
        assert refusal_of(channel, PING, bearer(ADMIN)) == StatusCode.UNAUTHENTICATED

        file.write_text(f"admin {ADMIN}\n")
        wait_until(lambda: refusal_in(ask(write)) is None)
        file.write_text("# Nobody.\n")
        wait_until(lambda: refusal_in(ask(write)) == StatusCode.UNAUTHENTICATED)
    assert ADMIN not in server.log()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (" \n", "is empty"),
        (f"{ADMIN}\n", "line 1 must be"),
        (f"\n{ADMIN} admin\n", "line 2 must be"),
        (f"admin {ADMIN} more\n", "line 1 must be"),
        (f"admin {ADMIN}é\n", "printable ASCII"),
        (f"admin {ADMIN * 200}\n", "at most 2048"),
        (f"admin {ADMIN}\ncompute {ADMIN}\n", "line 2 gives an earlier line's token another role"),
    ],
    ids=range(7),
)
def test_a_bad_token_file_stops_the_start(tmp_path, text, words):
    (tmp_path / "tokens").write_text(text)
    error = failed_start("--token-file", tmp_path / "tokens")
    assert f"--token-file: {tmp_path / 'tokens'}: " in error
    assert words in error
    assert ADMIN not in error
