"""The most that the device does at all, measured with PyTorch's simplest kernels."""

from dataclasses import dataclass

import torch
from harness import Harness
from report import Work

_ROUNDS = 11


@dataclass(frozen=True)
class Ceilings:
    flops_per_second: float
    bytes_per_second: float
    launch_seconds: float
    float8_flops_per_second: float | None = None  # If the device multiplies in that type.

    def least_seconds(self, work: Work) -> dict[str, float]:
        """How long each ceiling alone would let `work` take."""
        rate = (work.float8 and self.float8_flops_per_second) or self.flops_per_second
        return {
            "compute": work.flops / rate,
            "memory": work.bytes / self.bytes_per_second,
            "overhead": self.launch_seconds,
        }

    def bound(self, work: Work) -> str:
        least = self.least_seconds(work)
        return max(least, key=least.__getitem__)

    def share(self, work: Work) -> float:
        """Of the speed that its bound allows."""
        return max(self.least_seconds(work).values()) / work.seconds


def measure(harness: Harness) -> Ceilings:
    # Random numbers, as in the kernels' benchmarks: a GPU multiplies zeros at a higher clock.
    side, dtype = (8192, torch.bfloat16) if harness.on_gpu else (2048, torch.float32)
    a, b, product = torch.randn(3, side, side, dtype=dtype, device=harness.device)
    source, target = torch.randn(2, 1 << (29 if harness.on_gpu else 26), device=harness.device)
    one = source[:1].clone()
    contenders = {
        "product": lambda: torch.matmul(a, b, out=product),
        "copy": lambda: target.copy_(source),
        "read": source.sum,
        "launch": one.zero_,
    }
    if harness.on_gpu and torch.cuda.get_device_capability(harness.device) >= (8, 9):
        a8, b8 = (x.to(torch.float8_e4m3fn) for x in (a, b))
        scale = torch.ones((), device=harness.device)
        contenders["float8"] = lambda: torch._scaled_mm(
            a8, b8.T, scale, scale, out_dtype=dtype, use_fast_accum=True
        )
    seconds = harness.median_seconds(contenders, _ROUNDS)
    return Ceilings(
        flops_per_second=2 * side**3 / seconds["product"],
        bytes_per_second=max(2 * source.nbytes / seconds["copy"], source.nbytes / seconds["read"]),
        launch_seconds=seconds["launch"],
        float8_flops_per_second=2 * side**3 / seconds["float8"] if "float8" in seconds else None,
    )
