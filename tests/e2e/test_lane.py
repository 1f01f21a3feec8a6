"""What is the lane's own: negotiation, tensors in place, and memory that grows and comes back."""

import gc
import multiprocessing
import signal
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import sidewarp
import torch
from support.calls import assert_same_bits, fails_with, random_qkv
from support.server import python_env, wait_until

MIB = 1 << 20


def lane_bytes(server):
    return server.metrics().total("sidewarp_lane_bytes")


def copy_into_lane(sw, array):
    tensor = sw.empty(array.shape, array.dtype)
    tensor[...] = array
    return tensor


def test_auto_takes_the_lane_where_there_is_one(cpu_server):
    for address, expected in ((cpu_server.unix_address, "shm"), (cpu_server.address, "grpc")):
        with sidewarp.connect(address) as sw:
            assert sw.ping() > 0
            assert sw.transport == expected


def test_without_a_lane_auto_falls_back_and_shm_fails(start_server):
    server = start_server()
    (server.folder / "s.lane").unlink()
    with server.connect("auto") as sw:
        assert sw.submit_attention(*random_qkv(0)).result().shape == (1, 33, 4, 64)
        assert sw.transport == "grpc"
        assert sw.empty((2, 3)).shape == (2, 3)
    with fails_with("UNAVAILABLE", "s.lane"):
        server.connect("shm")


def test_past_the_limit_auto_falls_back_and_shm_fails(start_server):
    server = start_server("--lane-client-memory", "12MiB")
    qkv = random_qkv(0, batch=400)
    with server.connect("auto") as sw, server.connect("grpc") as remote:
        assert_same_bits(sw.attention(*qkv), remote.attention(*qkv))
        assert sw.transport == "shm"
    with server.connect("shm") as sw:
        with fails_with("RESOURCE_EXHAUSTED", "lane"):
            sw.attention(*qkv)
        with fails_with("RESOURCE_EXHAUSTED", "lane"):
            sw.empty(12 * MIB)


def test_calls_take_turns_at_the_limit(start_server):
    qkv = random_qkv(0, batch=100)
    with start_server("--lane-client-memory", "12MiB").connect("shm") as sw:
        expected = sw.attention(*qkv)
        for future in [sw.submit_attention(*qkv) for _ in range(8)]:
            assert_same_bits(future.result(), expected)


def test_tensors_in_the_lane_are_not_copied(start_server, device):
    server = start_server(devices=device)
    qkv = random_qkv(0, batch=400)
    with server.connect("grpc") as remote:
        expected = remote.attention(*qkv)
    with server.connect("shm") as sw:
        placed = [copy_into_lane(sw, array) for array in qkv]
        out = sw.empty(expected.shape, expected.dtype)
        before = lane_bytes(server)
        tracemalloc.start()
        try:
            assert sw.attention(*placed, out=out) is out
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert peak < MIB
        assert lane_bytes(server) == before
    assert_same_bits(out, expected)


def test_views_of_lane_tensors_work_wherever_they_start(sw):
    size, count = 40_000, 4000
    sw.put_tables("views", {"t": np.arange(size, dtype=np.float32)[:, None]})
    ids, out = sw.empty(size, torch.int32), sw.empty((size, 1), torch.float32)
    ids.copy_(torch.arange(size))
    for start, step in ((0, 1), (10_000, 1), (20_001, 1), (30_000, 2)):
        rows = slice(start, start + count * step, step)
        sw.lookup("views", ["t"], ids[rows], lengths=[1] * count, out=out[rows])
        assert out[rows, 0].tolist() == ids[rows].tolist()


def test_space_lasts_as_long_as_any_view_and_then_comes_back(start_server):
    server = start_server()
    with server.connect("shm") as sw:
        at_rest = lane_bytes(server)
        view = sw.empty(8 * MIB, torch.int32)[-4:]
        view.fill_(7)
        sw.empty(8 * MIB, np.int32).fill(0)
        sw.attention(*random_qkv(0, batch=400))
        assert view.tolist() == [7] * 4
        assert lane_bytes(server) >= at_rest + 32 * MIB
        del view
        wait_until(lambda: lane_bytes(server) == at_rest)
    wait_until(lambda: lane_bytes(server) == 0)


def test_a_timed_out_calls_memory_is_kept_until_its_completion(start_server):
    server = start_server()
    qkv = random_qkv(0)
    with server.connect("shm") as sw:
        out = sw.empty(qkv[0].shape, qkv[0].dtype)
        size, address = out.shape, out.ctypes.data
        with server.stalled():
            with fails_with("DEADLINE_EXCEEDED"):
                sw.attention(*qkv, out=out, timeout=0.01)
            del out
            gc.collect()  # The error's traceback refers to it too.
            other = sw.empty(size, qkv[0].dtype)
            assert other.ctypes.data >= address + other.nbytes
        wait_until(lambda: sw.empty(size, qkv[0].dtype).ctypes.data == address)


def test_lane_tensors_outlive_the_server(start_server):
    server = start_server()
    qkv = random_qkv(0)
    with server.connect("auto") as sw:
        placed = [copy_into_lane(sw, array) for array in qkv]
        expected = sw.attention(*placed)
        server.stop(signal.SIGKILL)
        wait_until(lambda: sw.transport == "grpc")
        server.start()
        assert_same_bits(sw.attention(*placed), expected)
        assert sw.transport == "shm"


BUSY_CLIENT = """
import sys, sidewarp
sw = sidewarp.connect(sys.argv[1], transport="shm")
q = sw.empty((64, 512, 4, 64))
print(flush=True)
while True:
    sw.attention(q[:1], q[:1], q[:1])
"""


def test_a_killed_clients_memory_comes_back(start_server):
    server = start_server()
    command = [sys.executable, "-c", BUSY_CLIENT, server.unix_address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=python_env()) as client:
        try:
            client.stdout.readline()
            assert lane_bytes(server) > 32 * MIB
        finally:
            client.kill()
    wait_until(lambda: lane_bytes(server) == 0)


def test_a_dropped_clients_memory_comes_back(start_server):
    server = start_server()
    sw = server.connect("shm")
    assert lane_bytes(server) > 0
    del sw
    wait_until(lambda: lane_bytes(server) == 0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_lane_alone(cpu_server):
    qkv = random_qkv(0)
    with cpu_server.connect("shm") as sw:
        expected = sw.attention(*qkv)
        child = multiprocessing.get_context("fork").Process(
            target=lambda: assert_same_bits(sw.attention(*qkv, timeout=20), expected)
        )
        child.start()
        child.join()
        assert child.exitcode == 0
        assert_same_bits(sw.attention(*qkv, timeout=20), expected)


def test_the_lanes_thread_sleeps_when_idle(cpu_server):
    others = set(threading.enumerate())
    with cpu_server.connect("shm") as sw:
        [watcher] = set(threading.enumerate()) - others
        sw.submit_attention(*random_qkv(0)).result()
        stat = Path(f"/proc/self/task/{watcher.native_id}/stat")
        # Reading releases the interpreter, so a polling thread would be seen running.
        wait_until(lambda: all(stat.read_text().rpartition(") ")[2][0] == "S" for _ in range(200)))
    watcher.join(timeout=20)
    assert not watcher.is_alive()
