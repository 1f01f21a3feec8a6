"""What holds over gRPC and on the lane alike: futures, threads, timeouts, restarts and closing."""

import asyncio
import concurrent.futures
import signal
import threading

import numpy as np
import pytest
import sidewarp
from support.calls import assert_same_bits, fails_with, put_random_tables, random_bags, random_qkv
from support.server import wait_until


def answers(sw):
    try:
        return sw.ping() > 0
    except sidewarp.Error:
        return False


@pytest.mark.parametrize("batch", [1, 400], ids=["small", "large"])
def test_every_way_in_gives_the_same_bits(server, batch):
    qkv = random_qkv(0, batch=batch)
    with server.connect() as sw:
        bags = random_bags(0, put_random_tables(sw, "ways"), 100 * batch)
        expected = [*sw.attention(*qkv, causal=True, return_lse=True), sw.lookup("ways", **bags)]

    async def awaited(address):
        async with sidewarp.aio.connect(address) as sw:
            pair = await sw.attention(*qkv, causal=True, return_lse=True)
            return [*pair, await sw.lookup("ways", **bags)]

    results = [asyncio.run(awaited(address)) for address in (server.address, server.unix_address)]
    for transport in ("grpc", "shm"):
        with sidewarp.connect(server.unix_address, transport=transport) as sw:
            assert sw.transport == transport
            pair = sw.attention(*qkv, causal=True, return_lse=True)
            results.append([*pair, sw.lookup("ways", **bags)])
            pair = sw.submit_attention(*qkv, causal=True, return_lse=True).result()
            results.append([*pair, sw.submit_lookup("ways", **bags).result()])
    for result in results:
        for actual, wanted in zip(result, expected, strict=True):
            assert_same_bits(actual, wanted)


def test_thousands_of_calls_in_flight_each_get_their_own_answer(sw):
    sw.put_tables("numbers", {"t": np.arange(3000, dtype=np.float32)[:, None]})
    futures = [sw.submit_lookup("numbers", ["t"], [n], lengths=[1]) for n in range(3000)]
    assert [future.result().item() for future in futures] == list(range(3000))


def test_threads_share_a_connection(cpu_sw):
    table = put_random_tables(cpu_sw, "threads")["t0"]

    def work(row):
        for step in range(1, 60):
            out = cpu_sw.lookup("threads", ["t0"], [row] * step, lengths=[1] * step)
            assert np.array_equal(out, table[[row] * step])

    with concurrent.futures.ThreadPoolExecutor(16) as threads:
        list(threads.map(work, range(16)))


def test_a_lookup_of_a_thousand_features(cpu_sw):
    table = put_random_tables(cpu_sw, "many")["t0"]
    ids = np.arange(1000) % len(table)
    out = cpu_sw.lookup("many", ["t0"] * 1000, ids, lengths=np.ones_like(ids))
    assert np.array_equal(out, table[ids].reshape(1, -1))


def test_tensors_pass_2_gib_in_both_directions(start_server):
    """Over gRPC, whose messages cannot. A lone key's v is the output, so little is computed."""
    batch = 2**21 + 2**10
    v = np.arange(batch * 256, dtype=np.uint32)
    v |= 0x3C000000  # Finite floats that are not denormal.
    v &= 0x3FFFFFFF
    v = v.view(np.float32).reshape(batch, 1, 1, 256)
    zeros = np.zeros((batch, 1, 1, 1), np.float32)
    with start_server("--host-memory", "5GiB").connect() as sw:
        out = sw.attention(zeros, zeros, v)
    assert v.nbytes > 2**31
    assert np.array_equal(out, v)


def test_calls_to_a_stalled_server_time_out(start_server, transport):
    server = start_server()
    small, large = random_qkv(0), random_qkv(0, batch=400)
    with server.connect(transport) as sw:
        expected = sw.attention(*small)
        with server.stalled():
            for call in (
                lambda: sw.attention(*small, timeout=0.05),
                lambda: sw.attention(*large, timeout=0.2),
                lambda: sw.submit_attention(*small, timeout=0.05).result(),
                lambda: sw.submit_attention(*large, timeout=0.2).result(),
                lambda: sw.put_tables("m", {"t": [[1.0]]}, timeout=0.05),
                lambda: sw.status(timeout=0.05),
                lambda: sw.ping(timeout=0),
            ):
                with fails_with("DEADLINE_EXCEEDED"):
                    call()
        assert_same_bits(sw.attention(*small, timeout=float("inf")), expected)


def test_a_cancelled_future_is_never_launched(start_server, transport):
    server = start_server("--batch-delay-us", 1_000_000)
    with server.connect(transport) as sw:
        cancelled = sw.submit_attention(*random_qkv(0))
        assert cancelled.cancel()
        assert concurrent.futures.wait([cancelled], timeout=0).done == {cancelled}
        sw.submit_attention(*random_qkv(1)).result()
        assert sw.status().devices[0].launched_requests == 1


def test_a_dead_server_is_noticed_and_a_new_one_found(start_server, transport):
    server = start_server()
    qkv = random_qkv(0)
    with server.connect(transport) as sw, concurrent.futures.ThreadPoolExecutor() as threads:
        expected = sw.submit_attention(*qkv).result()
        with server.stalled():
            unanswered = [sw.submit_attention(*qkv), threads.submit(sw.attention, *qkv)]
            server.stop(signal.SIGKILL)
        for future in unanswered:
            with fails_with("UNAVAILABLE"):
                future.result(timeout=20)
        with fails_with("UNAVAILABLE"):
            sw.attention(*qkv)

        server.start()
        wait_until(lambda: answers(sw))
        assert sw.transport == transport
        assert_same_bits(sw.attention(*qkv), expected)
        assert_same_bits(sw.submit_attention(*qkv).result(), expected)


def test_a_dropped_client_leaves_no_thread(cpu_server, transport):
    others = set(threading.enumerate())
    sw = cpu_server.connect(transport)
    sw.submit_attention(*random_qkv(0)).result()
    assert set(threading.enumerate()) - others
    del sw
    wait_until(lambda: not set(threading.enumerate()) - others)


def test_closing_ends_every_call(start_server, transport):
    server = start_server()
    qkv = random_qkv(0)
    with server.connect(transport) as sw, server.stalled():
        unanswered = sw.submit_attention(*qkv)
        sw.close()
    for call in (unanswered.result, sw.submit_attention(*qkv).result, sw.ping, sw.status):
        with fails_with("CANCELLED", "closed"):
            call()
