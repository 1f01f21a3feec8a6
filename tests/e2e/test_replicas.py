"""The Python client on three replicas, as a list and behind a balanced name."""

import asyncio
import contextlib
import signal
import weakref
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import sidewarp
import sidewarp.torch
import torch
from sidewarp._server import Server as ClientsServer
from support.calls import assert_same_bits, fails_with, random_array, random_qkv, read_rows
from support.server import Server, wait_until

CACHE = {"layers": 1, "kv_heads": 2, "head_dim": 16, "dtype": "float32"}
QKV = random_qkv(0, 3, 5)


@pytest.fixture(scope="module")
def servers():
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Server()) for _ in range(3)]


def as_list(servers):
    return [server.address for server in servers]


def as_name(servers):
    return "ipv4:" + ",".join(as_list(servers))


@pytest.fixture(params=[as_list, as_name])
def target_of(request):
    return request.param


@pytest.fixture
def one(cpu_server):
    with cpu_server.connect() as client:
        yield client


def devices_of(servers):
    with sidewarp.connect(as_list(servers)) as sw:
        devices = sw.status().devices
    assert [device.address for device in devices] == as_list(servers)
    return devices


def launched(servers):
    return np.array([device.launched_requests for device in devices_of(servers)])


def reach_all(sw, servers):
    """gRPC gives calls only to the servers to which it has connected so far."""
    before = launched(servers)
    wait_until(lambda: sw.attention(*QKV) is not None and (launched(servers) > before).all())


def test_calls_are_spread_evenly(servers, target_of, one):
    expected = one.attention(*QKV)
    with sidewarp.connect(target_of(servers)) as sw:
        reach_all(sw, servers)
        before = launched(servers)
        outs = [sw.attention(*QKV) for _ in range(12)]
        outs += [future.result() for future in [sw.submit_attention(*QKV) for _ in range(12)]]
        assert (launched(servers) - before).tolist() == [8, 8, 8]
        with fails_with("INVALID_ARGUMENT", "dim"):
            sw.submit_attention(QKV[0][..., :8], *QKV[1:]).result()
        query = torch.randn(1, 2, 3, 8)
        served = sidewarp.torch.scaled_dot_product_attention(query, query, query, client=sw)
    torch.testing.assert_close(
        served, torch.nn.functional.scaled_dot_product_attention(*[query] * 3)
    )
    for out in outs:
        assert_same_bits(out, expected)
    for closed in (lambda: sw.attention(*QKV), lambda: sw.submit_attention(*QKV).result()):
        with fails_with("CANCELLED", "closed"):
            closed()


def test_large_calls_keep_to_the_server_of_their_buffer(servers, target_of):
    table = random_array(np.random.default_rng(1), (50, 512))
    with sidewarp.connect(as_list(servers)) as sw:
        sw.put_tables("wide", {"t": table}, shard_by="replicate")
    ids = np.arange(2500) % 50
    with sidewarp.connect(target_of(servers)) as sw:
        for _ in servers:
            assert_same_bits(read_rows(sw, "wide", "t", ids), table[ids])
        assert_same_bits(sw.get_tables("wide")["t"].rows, table)


def test_a_cache_stays_with_its_owner(servers, target_of, one):
    steps = random_array(np.random.default_rng(2), (4, 3, 1, 2, 16))
    with one.kv_cache(**CACHE) as alone:
        expected = [alone.attend(0, *step) for step in steps]
    with sidewarp.connect(target_of(servers)) as sw:
        reach_all(sw, servers)
        caches = [sw.kv_cache(**CACHE) for _ in servers]
        assert sorted(cache.address for cache in caches) == sorted(as_list(servers))
        for cache in caches:
            assert_same_bits(cache.attend(0, *steps[0]), expected[0])
            assert_same_bits(sw.submit_attend([cache], 0, *steps[1]).result(), expected[1])
        fork, neighbour = caches[1].fork(), sw.kv_cache(**CACHE, beside=caches[1])
        assert fork.address == neighbour.address == caches[1].address
        twice = np.concatenate([steps[2]] * 2, axis=1)
        assert_same_bits(sw.attend([caches[1], fork], 0, *twice), np.concatenate([expected[2]] * 2))
        with fails_with("INVALID_ARGUMENT", caches[0].address, "beside="):
            sw.submit_attend([caches[0], caches[2]], 0, *twice).result()
        assert_same_bits(caches[0].attend(0, *steps[2]), expected[2])
        assert sorted(device.kv_caches for device in devices_of(servers)) == [1, 1, 3]
    assert [device.kv_caches for device in devices_of(servers)] == [0, 0, 0]


def test_a_dead_replica_is_routed_around(start_server, target_of, one):
    servers = [start_server() for _ in range(3)]
    expected = one.attention(*QKV)

    async def attend_often():
        async with sidewarp.aio.connect(target_of(servers)) as sw:
            await asyncio.gather(*(sw.attention(*QKV) for _ in range(9)))
            with servers[1].stalled():  # It dies with calls in flight.
                calls = asyncio.gather(*(sw.attention(*QKV) for _ in range(9)))
                await asyncio.sleep(0.1)
                servers[1].stop(signal.SIGKILL)
            return await calls

    with sidewarp.connect(target_of(servers)) as sw:
        reach_all(sw, servers)
        outs = asyncio.run(attend_often()) + [sw.attention(*QKV) for _ in range(6)]
        for out in outs:
            assert_same_bits(out, expected)
        owners = {sw.kv_cache(**CACHE).address for _ in range(6)}
        assert owners == {servers[0].address, servers[2].address}
        servers[1].start()
        reach_all(sw, servers)
        for server in servers:
            server.stop(signal.SIGKILL)
        with fails_with("UNAVAILABLE", *(as_list(servers) if target_of is as_list else ())):
            sw.attention(*QKV)


def test_a_write_that_missed_a_replica_can_be_sent_again(start_server, tmp_path):
    servers = [start_server("--data-dir", tmp_path / name) for name in "abc"]
    step = {"lengths": [1], "grads": [[1.0]], "lr": 1, "optimizer": "sgd", "token": "t"}
    with sidewarp.connect(as_list(servers)) as sw:
        sw.put_tables("m", {"t": [[5.0]]}, shard_by="replicate")
        servers[1].stop(signal.SIGKILL)
        with fails_with("UNAVAILABLE", f"replica 1 of 3 ({servers[1].address})"):
            sw.update("m", ["t"], [0], **step, retry=0)
        assert [read_rows(sw, "m", "t", [0]).item() for _ in servers] == [4] * 3
        servers[1].start()
        sw.update("m", ["t"], [0], **step, retry=60)
    for server in servers:
        with server.connect() as sw:
            assert read_rows(sw, "m", "t", [0]).item() == 4


def test_a_full_server_is_passed_over_for_a_cache(servers, target_of, monkeypatch):
    create, full = ClientsServer.create_cache, {servers[0].address}

    def create_unless_full(server, call):  # A real one is full only with thousands of caches.
        if server.address in full:
            raise sidewarp.Error(grpc.StatusCode.RESOURCE_EXHAUSTED, "too many caches")
        return create(server, call)

    monkeypatch.setattr(ClientsServer, "create_cache", create_unless_full)
    with sidewarp.connect(target_of(servers)) as sw:
        reach_all(sw, servers)
        assert {sw.kv_cache(**CACHE).address for _ in range(6)} == set(as_list(servers[1:]))
        full.update(as_list(servers))
        with fails_with("RESOURCE_EXHAUSTED", "too many caches"):
            sw.kv_cache(**CACHE)


def test_a_finished_future_does_not_keep_its_inputs(servers, target_of):
    with sidewarp.connect(target_of(servers)) as sw:
        query = QKV[0].copy()
        alive = weakref.ref(query)
        future = sw.submit_attention(query, *QKV[1:])
        del query
        assert future.result().shape == QKV[0].shape
        wait_until(lambda: alive() is None)


def test_a_list_finds_the_members_that_have_a_model(servers):
    with servers[1].connect() as sw:
        sw.put_tables("lonely", {"t": np.ones((2, 2), np.float32)})
    with sidewarp.connect(as_list(servers)) as sw:
        sw.upsert("lonely", "t", [1], [[3, 4]])
        for _ in servers:
            assert read_rows(sw, "lonely", "t", [1]).tolist() == [[3, 4]]
        with fails_with("NOT_FOUND", "no table"):
            read_rows(sw, "lonely", "other", [1])
        assert sw.describe_model("lonely").writes == 1
        sw.unload_model("lonely")
        with fails_with("NOT_FOUND"):
            sw.unload_model("lonely")


def test_a_balanced_name_refuses_to_change_one_replica_alone(servers):
    with sidewarp.connect(as_name(servers)) as sw:
        for change in [
            lambda: sw.put_tables("m", {"t": [[1.0]]}),
            lambda: sw.upsert("m", "t", [0], [[1.0]]),
            lambda: sw.submit_update("m", ["t"], [0], lengths=[1], grads=[[1.0]], lr=1).result(),
            lambda: sw.roll_back_model("m"),
            lambda: sw.unload_model("m"),
        ]:
            with fails_with("FAILED_PRECONDITION", "--model", "list"):
                change()


def test_a_dns_name_is_pinned_by_the_servers_own_address(servers):
    port = servers[0].address.split(":")[1]
    with sidewarp.connect(f"dns:///localhost:{port}") as sw:
        assert sw.kv_cache(**CACHE).address == servers[0].address


def test_a_server_without_an_address_of_its_own_is_told_to_advertise():
    # A real one would have to listen beyond loopback.
    handlers = {"GetStatus": grpc.unary_unary_rpc_method_handler(lambda request, context: b"")}
    service = grpc.method_handlers_generic_handler("sidewarp.v1.SidewarpService", handlers)
    nameless = grpc.server(ThreadPoolExecutor(1), [service])
    port = nameless.add_insecure_port("127.0.0.1:0")
    nameless.start()
    try:
        with (
            sidewarp.connect(f"ipv4:127.0.0.1:{port}") as sw,
            fails_with("FAILED_PRECONDITION", "--advertise"),
        ):
            sw.kv_cache(**CACHE)
    finally:
        nameless.stop(None).wait()
