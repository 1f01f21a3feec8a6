"""Steps of paged KV caches, append included, beside PyTorch on contiguous keys and values."""

import contextlib
import ctypes
from collections.abc import Iterator

import torch
from harness import Harness
from report import Row, Work
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

_HEADS, _KV_HEADS, _DIM = 32, 8, 128
# Sequences and their tokens after the step.
_GPU_DECODES = [(1, 1024), (1, 32768), (64, 1024), (64, 4096), (256, 4096)]
_CPU_DECODES = [(1, 1024), (4, 1024)]
_DTYPES = {torch.bfloat16: 3, torch.float8_e4m3fn: 4}  # As sidewarp::DType numbers them.
_FLOAT8_SCALE = 2**-5
_ROUNDS = 21


class _Step(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("q", "k", "v", "out", "pool", "pages")),
        *((name, ctypes.c_int64) for name in ("sequences", "pages_each", "cached", "tokens")),
        *((name, ctypes.c_int32) for name in ("heads", "kv_heads", "dim", "stored")),
        ("stored_scale", ctypes.c_float),
    )


class _Caches:
    """Caches of one length, on shuffled pages, before a step of one token or of all of them."""

    def __init__(
        self,
        harness: Harness,
        sequences: int,
        length: int,
        stored: torch.dtype = torch.bfloat16,
        prompt: bool = False,
    ) -> None:
        self._harness = harness
        self._prompt = prompt
        tokens = length if prompt else 1
        scale = 1 if stored == torch.bfloat16 else _FLOAT8_SCALE
        like = {"dtype": torch.bfloat16, "device": harness.device}
        self._q = torch.randn(sequences, tokens, _HEADS, _DIM, **like)
        self._out = torch.full_like(self._q, torch.nan)
        kv = torch.randn(2, sequences, _KV_HEADS, length, _DIM, **like)
        self._new = kv[:, :, :, -tokens:].transpose(2, 3).contiguous()
        kv = kv.div_(scale).to(stored)
        self._kv = kv.to(torch.bfloat16) * scale

        # The new tokens' places hold NaNs, so the result is right only if they are appended.
        raw = kv.view(torch.uint8)
        raw[:, :, :, -tokens:] = 0xFF
        page_tokens = ctypes.c_int32()
        harness.call("sw_page_tokens", _DTYPES[stored], _KV_HEADS, _DIM, ctypes.byref(page_tokens))
        pages = raw.view(torch.int64).unflatten(3, (-1, page_tokens.value))
        pages = pages.permute(1, 3, 2, 0, 4, 5).flatten(0, 1)  # [page, head, k or v, token, dim]
        order = torch.randperm(len(pages))
        self._pool = pages[order.to(harness.device)].contiguous()
        self._numbers = order.argsort().to(torch.int32)

        tensors = (self._q, *self._new, self._out, self._pool, self._numbers)
        self._step = _Step(
            *(tensor.data_ptr() for tensor in tensors),
            *(sequences, len(pages) // sequences, length - tokens, tokens),
            *(_HEADS, _KV_HEADS, _DIM, _DTYPES[stored], scale),
        )

    def work(self, seconds: float) -> Work:
        length = self._kv.shape[3]
        flops = (2 if self._prompt else 4) * self._q.numel() * length
        moved = sum(x.nbytes for x in (self._q, self._new, self._out, self._pool))
        return Work(flops, moved, seconds)

    def run(self) -> None:
        self._harness.call("sw_decode", ctypes.byref(self._step))

    def run_pytorch(self) -> torch.Tensor:
        on_gpu = self._harness.on_gpu
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION) if on_gpu else contextlib.nullcontext():
            return scaled_dot_product_attention(
                self._q.transpose(1, 2), *self._kv, is_causal=self._prompt, enable_gqa=True
            )

    def check(self) -> None:
        """Holds all of the output to PyTorch's, and the last row to float64."""
        peer = self.run_pytorch().transpose(1, 2)
        eps = torch.finfo(peer.dtype).eps
        errors = (self._out - peer).norm(dim=3) / peer.norm(dim=3)
        if not errors.max() < 4 * eps:
            raise AssertionError(f"a row differs from PyTorch's by {errors.max():.3g} of its norm")

        def plain(dtype: torch.dtype) -> torch.Tensor:
            k, v = self._kv[:, -1, -1].to(dtype)
            return (k @ self._q[-1, -1, -1].to(dtype) * _DIM**-0.5).softmax(dim=0) @ v

        exact = plain(torch.float64)
        allowed = 2 * (plain(peer.dtype) - exact).abs().max() + eps * exact.abs().max()
        error = (self._out[-1, -1, -1] - exact).abs().max()
        if not error <= allowed:
            raise AssertionError(f"the error is {error:.3g}, and {allowed:.3g} is allowed")


def rows(harness: Harness) -> Iterator[Row]:
    """The decode shapes, float8 pages beside bfloat16 ones, and a whole prompt."""
    torch.manual_seed(0)
    peer = "cuDNN" if harness.on_gpu else "PyTorch"
    for sequences, length in _GPU_DECODES if harness.on_gpu else _CPU_DECODES:
        work, theirs = _beside_pytorch(harness, _Caches(harness, sequences, length))
        gigabytes = sequences * length * _KV_HEADS * _DIM * 4 / 1e9
        case = f"bf16 {sequences} x {length} ({work.seconds * 1e6:.1f} us)"
        yield Row(case, "GB/s", gigabytes / work.seconds, peer, gigabytes / theirs, work)

    yield _float8_row(harness, *((64, 4096) if harness.on_gpu else (4, 1024)))

    length = 8192 if harness.on_gpu else 256
    work, theirs = _beside_pytorch(harness, _Caches(harness, 1, length, prompt=True))
    unit, flops_per_unit = ("TFLOP/s", 1e12) if harness.on_gpu else ("GFLOP/s", 1e9)
    units = work.flops / flops_per_unit
    yield Row(f"bf16 prompt of {length}", unit, units / work.seconds, peer, units / theirs, work)


def _beside_pytorch(harness: Harness, caches: _Caches) -> tuple[Work, float]:
    seconds = harness.median_seconds({"ours": caches.run, "peer": caches.run_pytorch}, _ROUNDS)
    caches.check()
    return caches.work(seconds["ours"]), seconds["peer"]


def _float8_row(harness: Harness, sequences: int, length: int) -> Row:
    narrow = _Caches(harness, sequences, length, torch.float8_e4m3fn)
    wide = _Caches(harness, sequences, length)
    seconds = harness.median_seconds({"fp8": narrow.run, "bf16": wide.run}, _ROUNDS)
    narrow.check()
    wide.check()
    case = f"fp8 {sequences} x {length} ({seconds['fp8'] * 1e6:.1f} us)"
    work = narrow.work(seconds["fp8"])
    return Row(case, "steps/s", 1 / work.seconds, "our bf16 pages", 1 / seconds["bf16"], work)
