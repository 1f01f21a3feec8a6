"""Devices that fail or hang under the real server, and its way out."""

import signal
import subprocess
import time

import numpy as np
import pytest
import sidewarp
from support import reference
from support.calls import fails_with, random_qkv
from support.faults import FaultyGpus, await_exit, held_by_calls, probe
from support.kv import open_cache, random_tokens
from support.server import wait_until

SMALL = ("--host-memory", "16MiB", "--device-memory", "16MiB", "--kv-memory", "4MiB")
WATCHDOG = ("--watchdog-seconds", 2)


@pytest.fixture
def gpus(tmp_path):
    return FaultyGpus(tmp_path)


def load(sw, model, device=None):
    sw.put_tables(model, {"t": np.eye(3, dtype=np.float32)}, device=device)


def start_lookup(sw, model, **options):
    return sw.submit_lookup(model, ["t"], ids=[0, 2, 2], lengths=[3], **options)


def assert_serves(sw, model):
    assert start_lookup(sw, model).result().tolist() == [[1, 0, 2]]


def is_up(server, device):
    return server.metrics().total("sidewarp_device_up", device=device)


def test_a_failed_device_fails_its_calls_and_the_others_carry_on(start_server, gpus, transport):
    server = start_server(*SMALL, devices="hip:0,hip:1", env=gpus.env)
    with server.connect(transport) as sw:
        load(sw, "lost", "hip:0")
        load(sw, "safe", "hip:1")
        kv = open_cache(sw, device="hip:0")
        gpus.begin("hang")
        futures = [start_lookup(sw, "lost") for _ in range(20)]
        gpus.begin("fail")
        gpus.end("hang")
        for call in (
            *(future.result for future in futures),
            lambda: start_lookup(sw, "lost").result(),
            lambda: kv.attend(0, *random_tokens(0, 1)),
            lambda: load(sw, "new", "hip:0"),
        ):
            with fails_with("UNAVAILABLE", "hip:0 has failed"):
                call()

        assert_serves(sw, "safe")
        qkv = random_qkv(0, 2, 3)
        reference.assert_attention(sw.attention(*qkv), None, *qkv)
        load(sw, "lost")
        assert_serves(sw, "lost")
        kv.close()
        assert [bool(member.failure) for member in sw.status().devices] == [True, False]
    assert (is_up(server, "hip:0"), is_up(server, "hip:1")) == (0, 1)
    assert (probe(server, "/healthz"), probe(server, "/readyz")) == (200, 200)
    wait_until(lambda: not held_by_calls(server))


def test_with_no_device_left_the_server_exits_with_1(start_server, gpus, transport):
    server = start_server(*SMALL, "--drain-delay-seconds", 600, devices="hip:0", env=gpus.env)
    with server.connect(transport) as sw:
        load(sw, "m")
        gpus.begin("fail")
        with fails_with("UNAVAILABLE"):
            start_lookup(sw, "m").result()
        assert await_exit(server) == 1
    assert "device hip:0 has failed" in server.log()
    assert "time to stop is up" not in server.log()


@pytest.mark.parametrize(
    ("fault", "transport", "flags"),
    [("hang", "shm", ()), ("block", "grpc", ()), ("hang", "grpc", ("--max-batch-us", 0))],
    ids=["kernel", "driver", "long-call"],
)
def test_a_hung_device_fails_liveness_and_the_others_carry_on(
    start_server, gpus, fault, transport, flags
):
    server = start_server(*SMALL, *WATCHDOG, *flags, devices="hip:0,cpu", env=gpus.env)
    with server.connect(transport) as sw:
        load(sw, "stuck", "hip:0")
        load(sw, "safe", "cpu:0")
        gpus.begin(fault)
        launched = start_lookup(sw, "stuck")
        with fails_with("DEADLINE_EXCEEDED"):
            start_lookup(sw, "stuck", timeout=0.05).result()
        wait_until(lambda: probe(server, "/healthz") == 503 and not is_up(server, "hip:0"))

        with fails_with("UNAVAILABLE", "hip:0 has failed", "--watchdog-seconds"):
            start_lookup(sw, "stuck").result()
        assert_serves(sw, "safe")
        assert probe(server, "/readyz") == 200
        # The device could still write its result, so its memory must not be used again yet.
        assert not launched.done()
        gpus.end(fault)
        with fails_with("UNAVAILABLE", "hip:0 has failed"):
            launched.result()
    wait_until(lambda: not held_by_calls(server))
    assert probe(server, "/healthz") == 503


def test_when_the_last_device_hangs_queued_calls_fail_and_the_server_exits(start_server, gpus):
    server = start_server(
        *SMALL, *WATCHDOG, "--max-batch-requests", 1, devices="hip:0", env=gpus.env
    )
    with server.connect("shm") as sw:
        load(sw, "m")
        gpus.begin("hang")
        launched, *_, queued = (start_lookup(sw, "m") for _ in range(5))
        with fails_with("UNAVAILABLE", "--watchdog-seconds"):
            queued.result()
        wait_until(lambda: (probe(server, "/healthz"), probe(server, "/readyz")) == (503, 503))
        assert await_exit(server) == 1
        with fails_with("UNAVAILABLE"):
            launched.result()


def test_sigterm_ends_a_server_that_is_stuck_in_the_driver(start_server, gpus):
    flags = ("--watchdog-seconds", 0, "--drain-seconds", 0.1)
    server = start_server(*SMALL, *flags, devices="hip:0", env=gpus.env)
    with server.connect() as sw:
        load(sw, "m")
        gpus.begin("block")
        stuck = start_lookup(sw, "m")
        wait_until(lambda: "call bytes" in held_by_calls(server))
        wait_until(lambda: "queued" not in held_by_calls(server))
        assert server.stop() == 1
        with pytest.raises(sidewarp.Error):
            stuck.result()
    assert "time to stop is up" in server.log()


def test_the_watchdog_blames_no_device_for_a_delay_or_a_frozen_process(start_server, gpus):
    flags = (*WATCHDOG, "--batch-delay-us", 2_300_000)
    server = start_server(*SMALL, *flags, devices="hip:0", env=gpus.env)
    with server.connect() as sw:
        qkv = random_qkv(0, 1, 1)
        gpus.begin("hang")
        future = sw.submit_attention(*qkv)
        wait_until(lambda: "queued" in held_by_calls(server))
        wait_until(lambda: "queued" not in held_by_calls(server))
        with server.stalled():
            time.sleep(2.3)
            gpus.end("hang")
        reference.assert_attention(future.result(), None, *qkv)
    assert probe(server, "/healthz") == 200


def test_during_the_drain_delay_the_server_is_unready_but_serves(start_server):
    server = start_server("--drain-delay-seconds", 600)
    server.process.send_signal(signal.SIGTERM)
    wait_until(lambda: probe(server, "/readyz") == 503)
    check = ["grpcurl", "-plaintext", server.address, "grpc.health.v1.Health/Check"]
    wait_until(lambda: b"NOT_SERVING" in subprocess.check_output(check, timeout=60))
    for transport in ("grpc", "shm"):
        with server.connect(transport) as sw:
            load(sw, "m")
            assert_serves(sw, "m")
    assert probe(server, "/healthz") == 200
    assert server.stop() == 0  # The second signal ends the delay.


def test_the_drain_follows_its_delay(start_server):
    server = start_server("--drain-delay-seconds", 0.3)
    start = time.monotonic()
    server.process.send_signal(signal.SIGTERM)
    assert await_exit(server) == 0
    assert time.monotonic() - start >= 0.3
