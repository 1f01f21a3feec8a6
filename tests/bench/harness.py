"""Loads Sidewarp's kernels into this process and times them beside their peers."""

import ctypes
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch

# Clearing this much evicts the L2 cache, and keeps the GPU busy while the host queues the launch.
_FLUSH_BYTES = 512 << 20
# PyTorch's threads spin for some milliseconds after its work, on the cores that the next one needs.
_QUIET_SECONDS = 0.03


class Harness:
    """One device, opened by `lib/libsidewarp_bench_kernels.so` under `build`.

    On a GPU it makes its own stream PyTorch's current one, so both sides share a timeline.
    """

    def __init__(self, build: Path, device: str) -> None:
        self.device = torch.device(device.removesuffix("/mma"))
        self.on_gpu = self.device.type == "cuda"
        self._library = ctypes.CDLL(str(build / "lib" / "libsidewarp_bench_kernels.so"))
        self._handle = ctypes.c_void_p()
        stream = ctypes.c_void_p()
        self._invoke(
            "sw_open",
            device.encode(),
            torch.get_num_threads(),
            ctypes.byref(self._handle),
            ctypes.byref(stream),
        )
        if self.on_gpu:
            torch.cuda.set_stream(torch.cuda.ExternalStream(stream.value, self.device))
            self._flush = torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device=self.device)

    def call(self, function: str, *arguments: object) -> None:
        """Calls `const char* function(Harness*, arguments...)` and raises its error, if any."""
        self._invoke(function, self._handle, *arguments)

    def median_seconds(
        self, contenders: Mapping[str, Callable[[], object]], rounds: int
    ) -> dict[str, float]:
        """Runs the contenders in turn, `rounds` times after a warm-up, each on a cold L2 cache."""
        for run in contenders.values():
            run()
        measure = self._measure_gpu if self.on_gpu else _measure_host
        readers = [[measure(run) for run in contenders.values()] for _ in range(rounds)]
        if self.on_gpu:
            torch.cuda.synchronize()
        return {
            name: statistics.median(row[column]() for row in readers)
            for column, name in enumerate(contenders)
        }

    def _measure_gpu(self, run: Callable[[], object]) -> Callable[[], float]:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._flush.zero_()
        start.record()
        run()
        end.record()
        return lambda: start.elapsed_time(end) / 1e3

    def _invoke(self, name: str, *arguments: object) -> None:
        function = getattr(self._library, name)
        function.restype = ctypes.c_char_p
        if error := function(*arguments):
            raise RuntimeError(f"{name}: {error.decode()}")


def _measure_host(run: Callable[[], object]) -> Callable[[], float]:
    # Not asleep: a scheduler may pack the threads of an idle machine onto one core.
    quiet = time.perf_counter() + _QUIET_SECONDS
    while time.perf_counter() < quiet:
        pass
    start = time.perf_counter()
    run()
    seconds = time.perf_counter() - start
    return lambda: seconds
