"""Clients that overload the server, give up, die or keep coming back."""

import collections
import random
import subprocess
import sys

import grpc
import numpy as np
import pytest
import sidewarp
from sidewarp.v1 import call_pb2, embedding_pb2
from support import raw_rpc
from support.calls import assert_same_bits, put_random_tables, random_qkv, read_rows, run_together
from support.faults import MIB, FaultyGpus, assert_grew_less, descriptors, held_by_calls, probe
from support.kv import assert_step, open_cache, pages_used, random_tokens, span
from support.server import python_env, wait_until


def test_each_call_is_answered_once_whatever_its_deadline_or_cancel(start_server):
    server = start_server("--batch-delay-us", 2000)
    rng = random.Random(0)
    calls, requests = 3000, []
    for number in range(calls):
        timeout = rng.choice([0, 1, *(rng.randrange(1_000_000, 4_000_000) for _ in range(3))])
        lookup = raw_rpc.row_lookup("m", [number % 100])
        requests.append(call_pb2.CallRequest(id=number, timeout_nanos=timeout, lookup=lookup))
        if rng.random() < 0.3:
            # Calls of every age: just read, queued, launched and answered.
            target = max(0, number - int(2 ** rng.uniform(0, 9)) + 1)
            requests.append(call_pb2.CallRequest(id=calls + number, cancel={"id": target}))
    with server.connect() as sw, raw_rpc.open_channel(server) as channel:
        table = put_random_tables(sw, "m")["t0"]
        answers = list(raw_rpc.call(channel, "Call", iter(requests)))

    assert sorted(a.id for a in answers) == sorted(r.id for r in requests)
    codes = collections.Counter(a.error.code for a in answers if a.id < calls)
    expected = (grpc.StatusCode.OK, grpc.StatusCode.CANCELLED, grpc.StatusCode.DEADLINE_EXCEEDED)
    assert codes.keys() == {code.value[0] for code in expected}
    for answer in answers:
        if answer.HasField("lookup"):
            assert answer.lookup.out.data == table[answer.id % 100].tobytes()
    assert server.metrics().total("sidewarp_requests_total", op="lookup") == calls
    wait_until(lambda: not held_by_calls(server))


def test_ten_times_the_load_is_refused_at_once_in_flat_memory(start_server, tmp_path):
    gpus = FaultyGpus(tmp_path)
    flags = ("--host-memory", "2MiB", "--device-memory", "16MiB", "--kv-memory", "4MiB")
    server = start_server(*flags, devices="hip:0", env=gpus.env)
    fit = 8  # Each is a little under 256 KiB, nearly all of it padding that costs no work.
    ids = np.append(np.full(60_000, -1, np.int32), np.int32(7))
    with server.connect() as sw:
        table = put_random_tables(sw, "m")["t0"]

        def submit(count):
            options = {"lengths": [len(ids)], "padding_id": -1}
            return [sw.submit_lookup("m", ["t0"], ids, **options) for _ in range(count)]

        gpus.begin("hang")
        admitted = submit(fit)
        wait_until(lambda: held_by_calls(server).get("call bytes", 0) >= fit * ids.nbytes)
        resident = []
        for _ in range(10):
            # The device is finishing nothing, so no refusal can have waited for it.
            for future in submit(10 * fit):
                assert future.exception().code == grpc.StatusCode.RESOURCE_EXHAUSTED
            resident.append(server.resident_bytes())
        assert_grew_less(resident[-1] - resident[2], 40 * MIB)  # They sent 130 MiB meanwhile.
        assert probe(server, "/healthz") == 200

        gpus.end("hang")
        for future in admitted:
            assert_same_bits(future.result()[0], table[7])
        wait_until(lambda: not held_by_calls(server))
        assert_same_bits(submit(1)[0].result()[0], table[7])


def test_pages_that_held_nans_do_not_affect_their_next_owner(start_server, device):
    server = start_server("--kv-memory", "512KiB", devices=device)
    q, k, v = tokens = random_tokens(0, 19)
    with server.connect() as sw:
        with open_cache(sw) as kv, pytest.raises(sidewarp.Error, match="RESOURCE_EXHAUSTED"):
            for _ in range(100):
                kv.append(0, *[np.full((128, 2, 64), np.nan, k.dtype)] * 2)
        assert pages_used(sw) == 0
        with open_cache(sw) as kv:
            assert_step(kv.attend(0, *span(tokens, 0, 18)), *span(tokens, 0, 18))
            assert_step(kv.attend(0, *span(tokens, 18, 19)), q[18:], k, v)


DOOMED_CLIENT = """
import sys, ml_dtypes, numpy, sidewarp
sw = sidewarp.connect(sys.argv[1], transport=sys.argv[2])
kv = sw.kv_cache(layers=1, kv_heads=1, head_dim=64, dtype="bfloat16", lease=1)
x = numpy.ones((3, 1, 64), ml_dtypes.bfloat16)
kv.attend(0, x, x, x)
"""


def test_a_client_killed_while_its_call_is_on_the_device(start_server, tmp_path, transport):
    gpus = FaultyGpus(tmp_path)
    server = start_server("--host-memory", "16MiB", devices="hip:0", env=gpus.env)
    address = server.unix_address if transport == "shm" else server.address
    gpus.begin("hang")
    with subprocess.Popen(
        [sys.executable, "-c", DOOMED_CLIENT, address, transport], env=python_env()
    ) as client:
        try:
            wait_until(lambda: "pages" in held_by_calls(server), seconds=60)
            wait_until(lambda: "queued" not in held_by_calls(server))
        finally:
            client.kill()
    wait_until(lambda: server.metrics().total("sidewarp_kv_caches") == 0)
    # The kernel has yet to write them.
    assert {"pages", "lane bytes" if transport == "shm" else "call bytes"} <= set(
        held_by_calls(server)
    )
    gpus.end("hang")
    wait_until(lambda: not held_by_calls(server))


def test_lookups_go_on_while_a_large_model_loads(start_server):
    """No lookup waits for the load: the test holds it open until they are answered."""
    server = start_server()
    rows, dim, pieces = 1 << 18, 128, 64
    seen = collections.defaultdict(set)
    with server.connect("shm") as sw, raw_rpc.open_channel(server) as channel:
        old = sw.put_tables("m", {"t0": np.ones((rows, 1), np.float32)}).version
        answered = [0]

        def look():
            out, details = read_rows(sw, "m", "t0", [0, rows - 1], return_details=True)
            seen[details.model_version] |= set(out.flat)
            answered[0] += 1

        def read(ended):
            while not ended.is_set():
                look()

        def messages():
            spec = {"name": "t0", "dtype": "DATA_TYPE_FLOAT32", "rows": rows, "dim": dim}
            yield embedding_pb2.PutTablesRequest(model="m", tables=[spec])
            piece = np.full((rows // pieces, dim), 2, np.float32).tobytes()
            for _ in range(pieces):
                wait_until(lambda before=answered[0]: answered[0] > before + 1)
                yield embedding_pb2.PutTablesRequest(data=piece)

        new, _ = run_together(lambda _: raw_rpc.call(channel, "PutTables", messages()), read)
        look()
    assert seen == {old: {1}, new.model.version: {2}}


def test_memory_and_descriptors_level_off_over_thousands_of_reconnects(start_server):
    server = start_server()
    qkv = random_qkv(0, 1, 4)
    with server.connect() as sw:
        expected = sw.attention(*qkv)

    def reconnect(times):
        for number in range(times):
            with server.connect("shm" if number % 2 else "grpc") as sw:
                assert_same_bits(sw.attention(*qkv), expected)
                if number % 3 == 0:
                    sw.submit_attention(*qkv)  # Cut off by the closing.
        wait_until(lambda: not held_by_calls(server))

    reconnect(400)
    opened, resident = descriptors(server), server.resident_bytes()
    reconnect(1600)
    wait_until(lambda: descriptors(server) <= opened + 2)
    assert_grew_less(server.resident_bytes() - resident, 16 * MIB)
