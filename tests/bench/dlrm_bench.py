"""The tables of MLPerf's DLRM-DCNv2, 52 GB in float16, served to Python threads.

The tables start as zeros. Upserts then put random data in every row that a timed call reads.
"""

import concurrent.futures
import contextlib
import itertools
import time

import numpy as np
import sidewarp
import torch
from report import Row
from support.server import Server

# fmt: off
_ROWS = (
    40000000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 40000000, 3067956, 405282, 10, 2209,
    11938, 155, 4, 976, 14, 40000000, 40000000, 40000000, 590152, 12973, 108, 36,
)
# fmt: on
_BAGS = (3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1)
_DIM = 128
_FEATURES = [f"t{index}" for index in range(len(_ROWS))]
_MODEL = "dlrm"
# 512 samples give 3.4 MB, which still fits in one gRPC message.
_BATCH = 512
_CLIENTS = 4
_DISTINCT_ROWS = 4093  # A row holds the vector of its id modulo this.


def rows(programs, device, seconds):
    on_gpu = device != "cpu"
    sizes = [count if on_gpu else min(count, 100_000) for count in _ROWS]
    # On a GPU the batches read 1.3 GB of rows, so that none is found in the L2 cache again.
    batches = 48 if on_gpu else 4
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((_DISTINCT_ROWS, _DIM), np.float32).astype(np.float16)
    ids = [
        rng.integers(0, size, (batches, _BATCH * bag), np.int32)
        for size, bag in zip(sizes, _BAGS, strict=True)
    ]
    flags = ("--kv-memory", "1MiB", "--table-memory", "56GB", "--host-memory", "1GiB")
    with Server(*flags, devices=device, programs=programs) as server:
        with server.connect("shm") as sw:
            _fill(sw, sizes, ids, vectors)
        peer = "copies of the results alone", _copied_samples_per_second(device) / 1e3
        for transport, way in (("shm", "on the lane"), ("grpc", "over gRPC")):
            with contextlib.ExitStack() as stack:
                clients = [stack.enter_context(server.connect(transport)) for _ in range(_CLIENTS)]
                calls = [_checked_call(sw, ids, vectors) for sw in clients]
                rate = _calls_per_second(calls, seconds)
                p50, p99 = _open_loop_micros(calls, rate / 2, 2 * seconds)
            yield Row(
                f"samples {way}, {_CLIENTS} threads, {_BATCH} a call",
                "1000/s",
                rate * _BATCH / 1e3,
                *peer,
            )
            yield Row("the same at half that rate, open loop", "us, p99", p99, "its p50", p50)


def _fill(sw, sizes, ids, vectors):
    tables = (sidewarp.Zeros(size, _DIM, "float16") for size in sizes)
    sw.put_tables(_MODEL, dict(zip(_FEATURES, tables, strict=True)))
    room = sw.empty((1 << 17, _DIM), np.float16)
    for name, of_table in zip(_FEATURES, ids, strict=True):
        read = np.unique(of_table)
        for first in range(0, len(read), len(room)):
            some = read[first : first + len(room)]
            new_rows = vectors.take(some % len(vectors), 0, room[: len(some)], "clip")
            sw.upsert(_MODEL, name, some, new_rows)


def _checked_call(sw, ids, vectors):
    """A function that looks up the batch of a number."""
    batches = sw.empty((len(ids[0]), _BATCH * sum(_BAGS)), np.int32)
    np.concatenate(ids, axis=1, out=batches)
    lengths = np.repeat(np.int32(_BAGS), _BATCH)
    out = sw.empty((_BATCH, len(_FEATURES) * _DIM), np.float16)

    def call(number):
        return sw.lookup(
            _MODEL, _FEATURES, batches[number % len(batches)], lengths=lengths, out=out
        )

    last_bags = (of_table[-1, -bag:] for of_table, bag in zip(ids, _BAGS, strict=True))
    expected = [vectors[bag % _DISTINCT_ROWS].sum(0, np.float32) for bag in last_bags]
    np.testing.assert_allclose(call(-1)[-1], np.concatenate(expected), rtol=1e-3, atol=1e-3)
    return call


def _on_threads(work, calls):
    with concurrent.futures.ThreadPoolExecutor(len(calls)) as threads:
        return list(itertools.chain.from_iterable(threads.map(work, calls)))


def _calls_per_second(calls, seconds):
    numbers, began = itertools.count(), time.perf_counter()

    def work(call):
        ends = [began]
        while ends[-1] < began + seconds:
            call(next(numbers))
            ends.append(time.perf_counter())
        return ends[1:]

    ends = _on_threads(work, calls)
    return len(ends) / (max(ends) - began)


def _open_loop_micros(calls, rate, seconds):
    """A call is timed from when it was due, so a stall counts against all that it holds up."""
    numbers, began = itertools.count(), time.perf_counter() + 0.01

    def work(call):
        latencies = []
        while (number := next(numbers)) < max(rate * seconds, 1):
            due = began + number / rate
            time.sleep(max(due - time.perf_counter(), 0))
            call(number)
            latencies.append(time.perf_counter() - due)
        return latencies

    return np.percentile(_on_threads(work, calls), [50, 99]) * 1e6


def _copied_samples_per_second(device, copies=100):
    source = torch.ones(_BATCH, len(_FEATURES) * _DIM, dtype=torch.float16, device=device)
    target = torch.empty(source.shape, dtype=source.dtype, pin_memory=source.is_cuda).copy_(source)
    began = time.perf_counter()
    for number in range(copies):
        target.copy_(source, non_blocking=number + 1 < copies)
    return copies * _BATCH / (time.perf_counter() - began)
