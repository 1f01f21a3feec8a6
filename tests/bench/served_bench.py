"""Calls from `sidewarp bench` to a server in another process, beside the transport's own limits."""

import contextlib
import functools
import itertools
import json
import os
import statistics
import subprocess
import time

import decode_served_bench
import python_served_bench
import torch
from report import TURNS, Row, alternate
from results import Curve
from support.server import Server

# What the small lookup sends and gets back: int32 ids and lengths, and fp16 sums.
_SMALL_LOOKUP_BYTES = ("--request-bytes", 26 * 21 * 4, "--reply-bytes", 26 * 128 * 2)
# 192 MiB in and 64 MiB out, with little arithmetic.
_LARGE_CALL = ("attention", "--batch", 256, "--heads", 8, "--queries", 128, "--dim", 128)
_LARGE_CALL_BYTES = (192 << 20, 64 << 20)
# Of the rate that a server keeps up in a closed loop.
_OFFERED_SHARES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1)


class Served(contextlib.ExitStack):
    def __init__(self, programs, device, seconds, table_rows):
        super().__init__()
        self._programs = programs
        self._device = device
        self._seconds = seconds
        self._on_gpu = device != "cpu"
        self._small_lookup = ("lookup", "--rows", table_rows, "--keep")

    def grpc_rows(self):
        for transport in ("unary", "stream"):
            many = functools.partial(self._run, self._server, transport, "--clients", 64)
            ours, empty, same_bytes = alternate(
                lambda many=many: many(workload=self._small_lookup)["calls_per_second"],
                lambda many=many: many(workload=("ping",))["calls_per_second"],
                lambda many=many: many(workload=("ping", *_SMALL_LOOKUP_BYTES))["calls_per_second"],
            )
            case = f"small lookups, 64 {transport} clients"
            yield Row(case, "calls/s", ours, "empty calls", empty)
            yield Row(case, "calls/s", ours, "calls that only carry the same bytes", same_bytes)
        ours, pieces = alternate(
            lambda: self._run(self._server, "stream", workload=_LARGE_CALL)["gb_per_second"],
            lambda: self._run(
                self._server,
                "stream",
                *("--clients", 8),
                workload=("ping", "--request-bytes", 512 << 10, "--reply-bytes", 512 << 10),
            )["gb_per_second"],
        )
        yield Row("one call of 256 MiB, both ways added", "GB/s", ours, "8 echo streams", pieces)

    def lane_rows(self):
        lookups = functools.partial(self._run, transport="lane", workload=self._small_lookup)
        alone = sorted((lookups(self._server) for _ in range(TURNS)), key=lambda r: r["p50_us"])
        p50, p99 = alone[TURNS // 2]["p50_us"], alone[TURNS // 2]["p99_us"]
        if self._on_gpu:
            floor = "two processes and one kernel", self._floor_micros()
        else:
            floor = "empty calls", self._run(self._server, "lane", workload=("ping",))["p50_us"]
        yield Row("small lookup, one at a time", "us, p50", p50, *floor)
        yield Row("the same", "us, p99", p99, "its p50", p50)

        def pipelined(server):
            flags = ("--clients", 8, "--depth", 32)
            return self._run(server, "lane", *flags, workload=self._small_lookup)[
                "calls_per_second"
            ]

        with self._start_unfused() as unfused:
            rates = alternate(lambda: pipelined(self._server), lambda: pipelined(unfused))
        yield Row(
            "small lookups, 8 clients with 32 in flight", "calls/s", rates[0], "unfused", rates[1]
        )
        if self._on_gpu:
            ours, copies = alternate(
                lambda: self._run(self._server, "lane", workload=_LARGE_CALL)["gb_per_second"],
                self._pinned_gb_per_second,
            )
            yield Row("one call of 256 MiB, both ways added", "GB/s", ours, "pinned copies", copies)

    def curves(self):
        """Latency against offered load, each up to the most that its server can take."""
        clients = ("--clients", min(8, max(1, len(os.sched_getaffinity(0)) // 2)), "--depth", 32)
        with self._start_unfused() as unfused:
            for transport, server in itertools.product(("lane", "stream"), (self._server, unfused)):
                run = functools.partial(
                    self._run, server, transport, *clients, workload=self._small_lookup
                )
                most = run()["calls_per_second"]
                rates = ",".join(f"{max(1, most * share):.0f}" for share in _OFFERED_SHARES)
                yield Curve(transport, server is not unfused, run("--offered", rates)["points"])

    def decode_rows(self):
        def decodes(seconds, *flags):
            return self._run(self._server, "lane", *flags, workload=("decode",), seconds=seconds)

        common = self._server.unix_address, self._device, self._seconds, decodes
        yield from decode_served_bench.alone_rows(*common)
        yield from decode_served_bench.prefill_rows(*common, 32768 if self._on_gpu else 256)

    def idle_rows(self):
        """A server on the CPU, whatever the device, against the limits that it promises."""
        began = time.perf_counter()
        with Server(programs=self._programs) as server, contextlib.ExitStack() as clients:
            millis = (time.perf_counter() - began) * 1e3
            yield Row("from start to ready", "ms", millis, "its limit", 1000)
            yield Row("resident memory", "MB", server.resident_bytes() / 1e6, "its limit", 100)
            for _ in range(8):
                clients.enter_context(server.connect("shm")).ping()
            before, seconds = server.cpu_seconds(), 3 * self._seconds
            time.sleep(seconds)
            percent = 100 * (server.cpu_seconds() - before) / seconds
            yield Row("use of a core, with 8 idle lanes", "%", percent, "its limit", 1)

    def python_rows(self):
        return python_served_bench.rows(self._server.unix_address, self._device)

    @functools.cached_property
    def _server(self):
        return self.enter_context(self._start("--allow-cuda-ipc", "--host-memory", "1GiB"))

    def _start_unfused(self):
        return self._start("--max-batch-requests", 1, "--host-memory", "256MiB")

    def _start(self, *flags):
        return Server("--kv-memory", "1GiB", *flags, devices=self._device, programs=self._programs)

    def _run(self, server, transport, *flags, workload, seconds=None):
        seconds = seconds or self._seconds
        address = server.unix_address if transport == "lane" else server.address
        command = [self._programs / "sidewarp", "bench", *workload, *flags, "--json"]
        command += ["--address", address, "--transport", transport]
        command += ["--seconds", seconds, "--warmup", min(seconds, self._seconds) / 3]
        return json.loads(subprocess.check_output(list(map(str, command)), timeout=600))

    def _floor_micros(self):
        return float(subprocess.check_output([self._programs / "sidewarp-floor"], timeout=120))

    def _pinned_gb_per_second(self):
        """The large call's bytes up, and then its bytes down."""
        up, down = (torch.ones(n, dtype=torch.uint8, pin_memory=True) for n in _LARGE_CALL_BYTES)
        on_gpu = up.to(self._device)
        seconds = []
        for _ in range(5):
            torch.cuda.synchronize()
            start = time.perf_counter()
            on_gpu.copy_(up, non_blocking=True)
            down.copy_(on_gpu[: len(down)], non_blocking=True)
            torch.cuda.synchronize()
            seconds.append(time.perf_counter() - start)
        return sum(_LARGE_CALL_BYTES) / statistics.median(seconds) / 1e9
