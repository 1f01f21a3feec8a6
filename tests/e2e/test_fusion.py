"""Concurrent calls share launches, and no result shows it."""

import concurrent.futures
import contextlib
import threading

import numpy as np
import pytest
from support.calls import assert_same_bits, fails_with, put_random_tables, random_bags, random_qkv

CLIENTS = 64
ROUNDS = 4


def attention_calls(sw):
    def make(seed):
        qkv = random_qkv(seed, 1 + 3 * seed, 300 + 7 * seed, heads=2 + seed % 3 * 2)
        return lambda client: client.attention(*qkv, causal=seed % 2 == 0)

    return [make(seed) for seed in range(CLIENTS)]


def lookup_calls(sw):
    models = [put_random_tables(sw, f"fused{n}", seed=n, dims=(128, 40 + n)) for n in range(3)]

    def make(seed):
        bags = random_bags(seed, models[seed % 3], batch=200 + seed)
        return lambda client: client.lookup(f"fused{seed % 3}", **bags)

    return [make(seed) for seed in range(CLIENTS)]


@pytest.fixture
def patient_server(start_server, device):
    """One interpreter cannot keep a device busy, so this waits a moment for company."""
    return start_server("--batch-delay-us", 2000, devices=device)


@pytest.mark.parametrize(
    ("op", "make_calls"),
    [
        pytest.param("attention", attention_calls, marks=pytest.mark.too_large_to_emulate),
        ("lookup", lookup_calls),
    ],
)
def test_64_clients_get_their_solo_bits_from_fewer_launches(
    patient_server, transport, op, make_calls
):
    server = patient_server
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(server.connect(transport)) for _ in range(CLIENTS)]
        calls = make_calls(clients[0])
        solo = [call(client) for call, client in zip(calls, clients, strict=True)]
        before = server.metrics()
        together = threading.Barrier(CLIENTS, timeout=60)

        def repeat(call, client, expected):
            together.wait()
            for _ in range(ROUNDS):
                assert_same_bits(call(client), expected)

        with concurrent.futures.ThreadPoolExecutor(CLIENTS) as threads:
            list(threads.map(repeat, calls, clients, solo))

    after = server.metrics()
    requests, launches = (
        after.total(name, op=op) - before.total(name, op=op)
        for name in ("sidewarp_requests_total", "sidewarp_launches_total")
    )
    assert requests == CLIENTS * ROUNDS
    assert 0 < launches < requests


@pytest.mark.too_large_to_emulate
def test_a_long_decode_has_the_same_bits_among_63_others(patient_server, transport):
    decode = random_qkv(0, 1, 8192, kv_heads=1)
    others = [random_qkv(seed, 1, 5 * seed) for seed in range(1, CLIENTS)]
    with patient_server.connect(transport) as sw:
        alone = sw.attention(*decode)
        futures = [sw.submit_attention(*qkv) for qkv in (*others[:31], decode, *others[31:])]
        assert_same_bits([future.result() for future in futures][31], alone)


def test_a_bad_id_fails_its_own_call_only(patient_server, transport):
    with patient_server.connect(transport) as sw:
        tables = put_random_tables(sw, "m")
        calls = [random_bags(seed, tables, batch) for seed, batch in enumerate([10, 2, 10])]
        solo = [sw.lookup("m", **bags) for bags in calls]
        calls[1]["ids"][-1] = 12345
        first, bad, last = [sw.submit_lookup("m", **bags) for bags in calls]
        with fails_with("INVALID_ARGUMENT", 12345):
            bad.result()
        assert_same_bits(first.result(), solo[0])
        assert_same_bits(last.result(), solo[2])


def test_nans_stay_in_their_own_call(patient_server, transport):
    clean = random_qkv(0)
    poisoned = [np.full_like(tensor, np.nan) for tensor in random_qkv(1, 70, 90)]
    with patient_server.connect(transport) as sw:
        alone = sw.attention(*clean)
        futures = [sw.submit_attention(*qkv) for qkv in (poisoned, clean, poisoned)]
        before, between, after = [future.result() for future in futures]
    assert_same_bits(between, alone)
    assert np.isnan(before).all() and np.isnan(after).all()


def test_several_executors_give_the_same_bits(start_server, device, transport):
    # Without a delay a GPU may finish each call before the next, and the first device takes all.
    server = start_server("--batch-delay-us", 10_000, devices=f"{device},{device}")
    calls = [random_qkv(seed, 150, 400) for seed in range(32)]
    with server.connect(transport) as sw:
        solo = [sw.attention(*qkv) for qkv in calls]
        futures = [sw.submit_attention(*qkv) for qkv in calls]
        for future, expected in zip(futures, solo, strict=True):
            assert_same_bits(future.result(), expected)
        assert [member.launched_requests > 0 for member in sw.status().devices] == [True, True]
