"""The tables of MLPerf's DLRM-DCNv2, 52 GB in float16, served to Python processes.

The tables start as zeros. Upserts then put random data in every row that a timed call reads.
"""

import contextlib
import json
import subprocess
import sys
import time

import dlrm_client
import numpy as np
import sidewarp
import torch
from dlrm_client import BATCH, CLIENTS, DIM, FEATURES, MODEL
from report import Row
from support.server import Server, python_env


def rows(programs, device, seconds):
    # Lean, so that it fits on a card of 80 GB beside the other parts' server.
    flags = ["--kv-memory", "1MiB", "--device-memory", "1GiB", "--host-memory", "1GiB"]
    flags += ["--table-memory", "56GB"]
    with Server(*flags, devices=device, programs=programs) as server:
        with server.connect("shm") as sw:
            _fill(sw, dlrm_client.Workload(device))
        peer = "copies of the results alone", _copied_samples_per_second(device) / 1e3
        for transport, address, way in (
            ("shm", server.unix_address, "on the lane"),
            ("grpc", server.address, "over gRPC"),
        ):
            with _clients(address, transport, device) as clients:
                due, ended = _run(clients, seconds)
                rate = len(due) / (ended.max() - due.min())
                due, ended = _run(clients, 2 * seconds, rate / 2)
            p50, p99 = np.percentile(ended - due, [50, 99]) * 1e6
            case = f"samples {way}, {CLIENTS} clients, {BATCH} a call"
            yield Row(case, "1000/s", rate * BATCH / 1e3, *peer)
            yield Row("the same at half that rate, open loop", "us, p99", p99, "its p50", p50)


def _fill(sw, workload):
    tables = (sidewarp.Zeros(size, DIM, "float16") for size in workload.sizes)
    sw.put_tables(MODEL, dict(zip(FEATURES, tables, strict=True)))
    room = sw.empty((1 << 17, DIM), np.float16)
    for name, ids in zip(FEATURES, workload.ids, strict=True):
        read = np.unique(ids)
        for first in range(0, len(read), len(room)):
            some = read[first : first + len(room)]
            sw.upsert(MODEL, name, some, workload.rows(some, room[: len(some)]))


@contextlib.contextmanager
def _clients(address, transport, device):
    command = [sys.executable, dlrm_client.__file__, address, transport, device]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        clients = [
            stack.enter_context(subprocess.Popen([*command, str(n)], **pipes, env=python_env()))
            for n in range(CLIENTS)
        ]
        _answers(clients)
        yield clients


def _answers(clients):
    return [times for client in clients for times in json.loads(client.stdout.readline())]


def _run(clients, seconds, rate=None):
    """When each call was due, and when it ended. At a given rate the clients take turns."""
    start, gap = time.monotonic() + 0.02, 1 / rate if rate else 0
    for index, client in enumerate(clients):
        run = {"start": start + index * gap, "end": start + seconds, "interval": CLIENTS * gap}
        print(json.dumps(run), file=client.stdin, flush=True)
    return np.array(_answers(clients)).T


def _copied_samples_per_second(device, copies=100):
    source = torch.ones(BATCH, len(FEATURES) * DIM, dtype=torch.float16, device=device)
    target = torch.empty(source.shape, dtype=source.dtype, pin_memory=source.is_cuda).copy_(source)
    began = time.perf_counter()
    for number in range(copies):
        target.copy_(source, non_blocking=number + 1 < copies)
    return copies * BATCH / (time.perf_counter() - began)
