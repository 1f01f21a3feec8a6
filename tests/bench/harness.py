"""Loads Sidewarp's kernels into this process and times them beside their peers."""

import ctypes
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch

# Clearing this much evicts the L2 cache, and keeps the GPU busy while the host queues the launch.
_FLUSH_BYTES = 512 << 20
# Several ticks of the kernel's clock, by which it accounts for other threads.
_QUIET_SECONDS = 0.03
_MOST_QUIET_WAITS = 50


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


def _seconds_of_other_threads() -> float:
    return time.process_time() - time.thread_time()


def _wait_for_quiet() -> None:
    """OpenMP's threads spin after their work (LLVM's for 0.2 s), on cores that the next needs."""
    for _ in range(_MOST_QUIET_WAITS):
        before = _seconds_of_other_threads()
        # Not asleep: a scheduler may pack the threads of an idle machine onto one core.
        end = time.perf_counter() + _QUIET_SECONDS
        while time.perf_counter() < end:
            pass
        if _seconds_of_other_threads() - before < _QUIET_SECONDS / 10:
            return
    raise RuntimeError("other threads keep spinning; unset OMP_WAIT_POLICY and KMP_BLOCKTIME")


def _measure_host(run: Callable[[], object]) -> Callable[[], float]:
    _wait_for_quiet()
    start = time.perf_counter()
    run()
    seconds = time.perf_counter() - start
    return lambda: seconds
