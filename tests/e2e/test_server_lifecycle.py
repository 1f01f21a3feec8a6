"""Starting, configuring and stopping the server."""

import json
import queue
import re
import signal
import socket
import subprocess
import sys
import threading
import urllib.error

import grpc
import numpy as np
import pytest
import safetensors.numpy
import sidewarp
from sidewarp.v1 import call_pb2
from support import raw_rpc
from support.calls import assert_same_bits, fails_with, put_random_tables, random_qkv
from support.server import BIN_DIR, ROOT, has_amd_gpu, has_gpu, wait_until
from support.starts import HEEDING_MODES, failed_start


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--devices", "tpu:0"], "must be written like cpu, cuda:0"),
        (["--devices", "cpu/mma"], "must be written like cpu, cuda:0"),
        (["--devices", "cuda:99"], "cuda:99"),
        (["--devices", "hip:99"], "hip:99"),
        (["--devices", "auto,cpu"], "give auto alone"),
        (["--listen", "7410"], "must be host:port"),
        (["--listen", "http://127.0.0.1:0"], "must be host:port or unix:PATH"),
        (["--listen", "unix:"], "must be host:port or unix:PATH"),
        # Before the models, whose load may take minutes.
        (["--listen", "s.sock", "--model", "shop=/no/such/file"], "or unix:PATH"),
        (["--metrics", "none"], "or off"),
        (["--model", "shop="], "NAME=PATH"),
        (["--data-dir", ""], "--data-dir: it must name a folder"),
        (["--host-memory", "512"], "less than 4096 bytes"),
        (["--host-memory", "4iB"], "must be a size, such as"),
        (["--host-memory", "256TiB"], "give a smaller --host-memory"),
        (["--kv-memory=-1GB"], "must be a size, such as"),
        (["--kv-memory", "1e30GB"], "is too much"),
        (["--drain-seconds", "20s"], "without a unit, from 0 to 3600,"),
        (["--metrics", "127.0.0.1:99999"], "--metrics"),
        (["--model", "shop"], "NAME=PATH"),
        (["--model", "shop=/no/such/file"], "/no/such/file"),
        (["--host-memory", "lots"], "--host-memory"),
        (["--max-batch-requests", "0"], "--max-batch-requests"),
        (["--batch-delay-us", "nan"], "--batch-delay-us"),
        (["--no-such-flag"], "--no-such-flag"),
    ],
)
def test_a_bad_flag_is_named(flags, words):
    assert words in failed_start(*flags)


def test_a_bad_value_in_the_environment_is_named(monkeypatch):
    monkeypatch.setenv("SIDEWARP_MAX_BATCH_REQUESTS", "0")
    assert "SIDEWARP_MAX_BATCH_REQUESTS" in failed_start()


def test_the_manual_lists_every_flag():
    usage = subprocess.check_output([BIN_DIR / "sidewarp-server", "--help"], text=True)
    manual = (ROOT / "docs/configuration.md").read_text()
    assert set(re.findall(r"--[a-z-]+", usage)) == set(re.findall(r"`(--[a-z-]+)", manual))


def test_addresses_in_use_are_neither_shared_nor_taken_over(cpu_server):
    taken = "something else listens there"
    one_of_two = failed_start("--listen", f"127.0.0.1:0,{cpu_server.address}")
    assert f"cannot listen on {cpu_server.address}: {taken}" in one_of_two
    assert taken in failed_start("--listen", cpu_server.unix_address)
    assert taken in failed_start("--metrics", cpu_server.metrics_address)
    with cpu_server.connect("shm") as sw:
        assert sw.status().devices


def test_a_file_in_the_sockets_place_is_left_alone(tmp_path):
    (tmp_path / "s").write_text("precious")
    assert "a file is in the way" in failed_start("--listen", f"unix:{tmp_path}/s")
    assert (tmp_path / "s").read_text() == "precious"


def test_a_socket_that_cannot_be_tried_is_left_alone(start_server):
    server = start_server()
    sockets = [path for path in server.folder.iterdir() if path.is_socket()]
    for path in sockets:
        path.chmod(0)
    error = failed_start("--listen", server.unix_address, launcher=HEEDING_MODES)
    assert "closed to this user" in error
    for path in sockets:
        path.chmod(0o600)
    with sidewarp.connect(server.unix_address, transport="shm") as sw:
        assert sw.status().devices


def test_a_socket_needs_a_folder_and_a_name_in_it(tmp_path):
    assert "it is a folder" in failed_start("--listen", f"unix:{tmp_path}")
    assert "its folder must exist" in failed_start("--listen", f"unix:{tmp_path}/no/s")


def test_an_ipv6_address_may_lack_its_brackets(start_server):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    with socket.create_server(("::1", 0), family=socket.AF_INET6) as other:
        port = other.getsockname()[1]
        assert f"[::1]:{port}: something else listens" in failed_start("--listen", f"::1:{port}")
    start_server("--listen", f"::1:{port}")
    with sidewarp.connect(f"[::1]:{port}") as sw:
        assert sw.status().devices


@pytest.mark.parametrize(
    ("size", "expected"), [("1.5MiB", 3 << 19), ("2 mb", 2_000_000), ("3Ki", 3072), ("0", 0)]
)
def test_sizes_have_fractions_and_either_kind_of_unit(start_server, size, expected):
    with start_server("--table-memory", size).connect() as sw:
        assert sw.status().devices[0].table_bytes_limit == expected


def test_a_server_without_kv_memory_refuses_only_kv_steps(start_server):
    q, k, v = random_qkv(0)
    with start_server("--kv-memory", 0).connect() as sw:
        assert sw.attention(q, k, v).shape == q.shape
        shape = {"kv_heads": k.shape[2], "head_dim": k.shape[3], "dtype": k.dtype.name}
        with sw.kv_cache(layers=1, **shape) as kv, fails_with("RESOURCE_EXHAUSTED", "--kv-memory"):
            kv.attend(0, q[0], k[0], v[0])


def test_a_wrong_path_at_the_metrics_port_gets_the_right_ones(cpu_server):
    with pytest.raises(urllib.error.HTTPError, match="404") as error:
        cpu_server.http_get("/")
    with error.value as response:
        assert b"/metrics, /healthz and /readyz" in response.read()


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_a_start_without_waiting_for_it(stop):
    # A blocked signal stays pending through exec, so it comes before any start can finish.
    launcher = (
        f"import os, signal, sys; signal.pthread_sigmask(signal.SIG_BLOCK, [{stop.value}]);"
        "print(flush=True); input(); os.execv(sys.argv[1], sys.argv[1:])"
    )
    flags = ["--devices", "cpu", "--listen", "127.0.0.1:0", "--metrics", "off"]
    command = [sys.executable, "-c", launcher, BIN_DIR / "sidewarp-server", *flags]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        process.stdout.readline()
        process.send_signal(stop)
        output, log = process.communicate("\n", timeout=60)
    assert (process.returncode, output) == (0, "")
    assert "stopping before the server is ready" in log


def test_auto_takes_the_best_device_and_logs_why(start_server):
    server = start_server(devices="auto")
    with server.connect() as sw:
        member = sw.status().devices[0]
    assert member.name == ("cuda:0" if has_gpu() else "hip:0" if has_amd_gpu() else "cpu:0")
    assert f"{member.backend} backend: {member.reason}" in server.log()


def test_flags_come_from_the_environment_too(start_server, tmp_path):
    table = np.arange(6, dtype=np.float32).reshape(3, 2)
    safetensors.numpy.save_file({"embedding_bags.item.weight": table}, tmp_path / "m.safetensors")
    models = ",".join(f"{name}={tmp_path}/m.safetensors" for name in ("a", "b"))
    server = start_server(env={"SIDEWARP_MODEL": models, "SIDEWARP_TABLE_MEMORY": "1MiB"})
    with server.connect() as sw:
        assert sw.status().devices[0].table_bytes_limit == 1 << 20
        for model in "ab":
            assert sw.lookup(model, ["item"], ids=[0, 2], lengths=[2]).tolist() == [[4, 6]]


def test_an_idle_server_holds_under_100_mb(start_server):
    assert start_server().resident_bytes() < 100e6


def test_grpcurl_finds_and_calls_the_services(cpu_server):
    def grpcurl(*words, data=None):
        body = ["-d", json.dumps(data)] if data is not None else []
        command = ["grpcurl", "-plaintext", *body, cpu_server.address, *words]
        return subprocess.check_output(command, text=True, timeout=60)

    service = "sidewarp.v1.SidewarpService"
    assert {service, "grpc.health.v1.Health"} <= set(grpcurl("list").split())
    assert json.loads(grpcurl(f"{service}/GetStatus"))["devices"][0]["backend"] == "cpu"
    for name in ("", service):
        health = grpcurl("grpc.health.v1.Health/Check", data={"service": name})
        assert json.loads(health) == {"status": "SERVING"}


def test_sigterm_turns_unready_and_answers_what_was_taken_on(start_server, transport):
    server = start_server("--batch-delay-us", 2_000_000)
    assert server.http_get("/readyz") == "ready\n"
    qkv = random_qkv(0)
    idle_requests = queue.Queue()
    with server.connect(transport) as sw, raw_rpc.open_channel(server) as channel:
        idle = raw_rpc.call(channel, "Call", iter(idle_requests.get, None))
        idle_requests.put(call_pb2.CallRequest(ping={}))
        next(idle)
        futures = [sw.submit_attention(*qkv) for _ in range(5)]
        wait_until(lambda: server.metrics().total("sidewarp_queue_depth") == 5)
        server.process.send_signal(signal.SIGTERM)

        with pytest.raises(grpc.RpcError, match="stopping"):
            next(idle)
        idle_requests.put(None)
        with pytest.raises(urllib.error.HTTPError, match="503"):
            server.http_get("/readyz")
        assert server.http_get("/healthz") == "ok\n"
        for future in futures:
            assert_same_bits(future.result(), futures[0].result())
        assert server.stop() == 0
    assert [path.name for path in server.folder.iterdir()] == ["log"]


def test_sigterm_under_load_gives_right_answers_or_unavailable(start_server, transport):
    server = start_server()
    with server.connect(transport) as sw:
        table = put_random_tables(sw, "m")["t0"]
        outcomes = queue.Queue()

        def load(row):
            try:
                for _ in range(100_000):
                    assert_same_bits(sw.lookup("m", ["t0"], [row], lengths=[1])[0], table[row])
            except (sidewarp.Error, AssertionError) as error:
                outcomes.put(error)

        threads = [threading.Thread(target=load, args=(row,)) for row in range(8)]
        for thread in threads:
            thread.start()
        wait_until(lambda: server.metrics().total("sidewarp_requests_total") > 200)
        assert server.stop() == 0
        for _ in threads:
            assert outcomes.get(timeout=30).code == grpc.StatusCode.UNAVAILABLE


def test_the_drain_gives_up_at_its_deadline(start_server, transport):
    server = start_server("--batch-delay-us", 600_000_000, "--drain-seconds", 0.2)
    with server.connect(transport) as sw:
        future = sw.submit_attention(*random_qkv(0))
        wait_until(lambda: server.metrics().total("sidewarp_queue_depth") == 1)
        assert server.stop() == 0
        with pytest.raises(sidewarp.Error):
            future.result()


def test_a_full_server_refuses_and_recovers(start_server):
    server = start_server("--host-memory", "1MiB", "--batch-delay-us", 500_000)
    qkv = random_qkv(0, 512, 512)  # 768 KiB with its result.
    with server.connect() as sw:
        first = sw.submit_attention(*qkv)
        with fails_with("RESOURCE_EXHAUSTED", "--host-memory", "try again"):
            sw.submit_attention(*qkv).result()
        expected = first.result()
        wait_until(lambda: server.metrics().total("sidewarp_memory_bytes", use="calls") == 0)
        assert_same_bits(sw.attention(*qkv), expected)
        with fails_with("RESOURCE_EXHAUSTED", "waiting will not help"):
            sw.attention(*random_qkv(0, 1024, 1024))
