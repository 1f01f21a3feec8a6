"""What loading a model costs the lookups that go on meanwhile, the host and the device."""

import contextlib
import json
import subprocess
import threading
import time

import numpy as np
import sidewarp
import torch
from report import Row
from support.server import Server, wait_until

_DIM = 128
_TABLES = 40
_CALLS_A_SECOND = 5000


class _Enough(Exception):
    pass


def rows(programs, device, seconds):
    with Server("--kv-memory", "1MiB", devices=device, programs=programs) as server:
        with server.connect() as sw:
            yield from _size_rows(sw, device)
        yield from _load_rows(server, programs, device, seconds)


def _size_rows(sw, device):
    """The driver's figure counts where it is the larger, as the server's own might flatter."""

    def free_bytes():
        return 0 if device == "cpu" else torch.cuda.mem_get_info(device)[0]

    for row_format, dim in (("float16", 128), ("int8", 128), ("int4", 64), ("fbgemm_int2", 100)):
        table = sidewarp.Zeros(100_000 if device == "cpu" else 10_000_000, dim, row_format)
        before = free_bytes()
        model = sw.put_tables(row_format, {"t": table})
        taken = max(model.size_bytes, before - free_bytes())
        packed = table.rows * model.tables[0].row_bytes
        yield Row(
            f"a table of {row_format}, dim {dim}",
            "MB",
            taken / 1e6,
            "its packed rows",
            packed / 1e6,
        )
    for model in sw.list_models():
        sw.unload_model(model.name)


def _load_rows(server, programs, device, seconds):
    size = 400e6 if device == "cpu" else 10e9
    block = torch.randn(int(size / _TABLES / _DIM / 2), _DIM, device=device).half().cpu().numpy()
    tables = {f"t{index}": block for index in range(_TABLES)}

    def start_lookups(duration):
        command = [programs / "sidewarp", "bench", "lookup", "--rows", 20_000, "--keep", "--json"]
        command += ["--address", server.unix_address, "--transport", "lane"]
        command += ["--rate", _CALLS_A_SECOND, "--seconds", duration, "--warmup", 0.2]
        return subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE)

    def p99_of(lookups):
        return json.loads(lookups.communicate()[0])["p99_us"]

    at_rest = p99_of(start_lookups(2 * seconds))
    with server.connect() as sw, _watching_memory(server) as rise:
        began = time.perf_counter()
        sw.put_tables("large", dict(list(tables.items())[:2]))
        expected = (time.perf_counter() - began) * _TABLES / 2

        # Loads fill all the time that is measured, and the last is given up when that ends.
        lookups, loads = start_lookups(1.1 * expected + seconds), []

        def go_on(*_):
            if loads and lookups.poll() is not None:
                raise _Enough

        _await_calls(sw)
        with contextlib.suppress(_Enough):
            while True:
                began = time.perf_counter()
                sw.put_tables("large", tables, keep_previous=False, progress=go_on)
                loads.append((time.perf_counter() - began, lookups.poll() is None))
        last = sw.lookup("large", [f"t{_TABLES - 1}"], [len(block) - 1], lengths=[1])
        assert np.array_equal(last[0], block[-1])

    load_seconds, was_covered = loads[0]
    case = f"while {size / 1e9:g} GB load in {load_seconds:.1f} s"
    if not was_covered:
        print("The load outlasted the lookups, so the next row leaves out its end.")
    yield Row(f"small lookups {case}", "us, p99", p99_of(lookups), "at rest", at_rest)
    if device != "cpu":  # There the tables themselves are in host memory.
        yield Row(
            "rise of the server's host memory meanwhile", "MB", max(rise) / 1e6, "its limit", 1000
        )


def _await_calls(sw):
    """Returns when the lookups' warm-up is over."""

    def launched():
        return sw.status().devices[0].launched_requests

    enough = launched() + 0.2 * _CALLS_A_SECOND
    wait_until(lambda: launched() >= enough)


@contextlib.contextmanager
def _watching_memory(server):
    """Yields a list that is filled with how far the memory has risen."""
    before, rises, ended = server.resident_bytes(), [0], threading.Event()

    def watch():
        while not ended.wait(0.05):
            rises.append(server.resident_bytes() - before)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield rises
    finally:
        ended.set()
        watcher.join()
