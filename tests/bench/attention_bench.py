"""Attention beside the best that PyTorch offers on the same device."""

import ctypes
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from harness import Harness
from report import Row, Work
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

# Batch, heads, tokens and dim, and whether it is also timed with a causal mask.
_PREFILLS = [
    (4, 32, 1024, 64, True),
    (4, 32, 8192, 64, True),
    (4, 32, 1024, 128, True),
    (4, 32, 4096, 128, True),
    (4, 32, 16384, 128, True),
    (2, 24, 8192, 128, False),
    (2, 24, 32768, 128, False),
    (2, 8, 8192, 256, True),
]
# Lone prompts, whose tiles fill the GPU less than twice.
_SMALL_PREFILLS = [
    (1, 12, 1024, 64, True),
    (1, 32, 1024, 128, True),
    (1, 2, 4096, 128, True),
    (1, 8, 4096, 128, True),
]
_FLOAT8_PREFILLS = [
    (4, 32, 8192, 64, False),
    (4, 32, 1024, 128, False),
    (2, 24, 8192, 128, True),
    (4, 32, 16384, 128, True),
    (2, 24, 32768, 128, False),
    (2, 8, 8192, 256, False),
]
_FLOAT8 = torch.float8_e4m3fn
_FLOAT8_DESCALE = 2**-5
_DTYPES = {torch.float32: 1, torch.bfloat16: 3, _FLOAT8: 4}  # As sidewarp::DType numbers them.
_ROUNDS = 11
_CHECKED_QUERIES = 64


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int64) for name in ("batch_stride", "token_stride", "head_stride")),
    )


class _Request(ctypes.Structure):
    _fields_ = (
        *((name, _Tensor) for name in ("q", "k", "v", "out")),
        *((name, ctypes.c_int64) for name in ("batch", "queries", "keys")),
        *((name, ctypes.c_int32) for name in ("heads", "kv_heads", "dim", "dtype")),
        ("descale", ctypes.c_float),
        ("causal", ctypes.c_bool),
    )


@dataclass
class _Problem:
    """Tensors are [batch, heads, tokens, dim]. If causal, there are as many queries as keys."""

    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    causal: bool
    descale: float = 1

    def __post_init__(self) -> None:
        dtype = torch.bfloat16 if self.q.dtype == _FLOAT8 else self.q.dtype
        self.out = torch.full_like(self.q, torch.nan, dtype=dtype)

    @property
    def flops(self) -> int:
        return (2 if self.causal else 4) * self.q.numel() * self.k.shape[2]

    @property
    def bytes(self) -> int:
        return sum(x.nbytes for x in (self.q, self.k, self.v, self.out))

    def request(self) -> _Request:
        tensors = (
            _Tensor(x.data_ptr(), x.stride(0), x.stride(2), x.stride(1))
            for x in (self.q, self.k, self.v, self.out)
        )
        batch, heads, queries, dim = self.q.shape
        _, kv_heads, keys, _ = self.k.shape
        sizes = (batch, queries, keys, heads, kv_heads, dim)
        return _Request(*tensors, *sizes, _DTYPES[self.q.dtype], self.descale, self.causal)

    def widened(self) -> "_Problem":
        """The same numbers in the type of the output."""
        if self.q.dtype != _FLOAT8:
            return self
        qkv = (x.to(self.out.dtype) * self.descale for x in (self.q, self.k, self.v))
        return _Problem(*qkv, self.causal)

    def run_pytorch(self) -> torch.Tensor:
        grouped = self.q.shape[1] != self.k.shape[1]
        return scaled_dot_product_attention(
            self.q, self.k, self.v, is_causal=self.causal, enable_gqa=grouped
        )

    def check(self) -> None:
        """Holds all of `out` to PyTorch's, and some rows of the last head to float64."""
        peer = self.widened().run_pytorch()
        # In float8 the weights have four bits, which moves a row by about 3% of its norm.
        tolerance = 0.2 if self.q.dtype == _FLOAT8 else 16 * torch.finfo(peer.dtype).eps
        errors = (self.out - peer).norm(dim=3) / peer.norm(dim=3)
        if not errors.max() < max(tolerance, 1e-4):
            raise AssertionError(f"a row differs from PyTorch's by {errors.max():.3g} of its norm")

        queries = torch.randperm(self.q.shape[2], device=peer.device)[:_CHECKED_QUERIES]
        exact = self._plain(queries, torch.float64)
        allowed = 2 * (self._plain(queries, peer.dtype) - exact).abs().max()
        allowed += torch.finfo(peer.dtype).eps * exact.abs().max()
        error = (self.out[-1, -1, queries] - exact).abs().max()
        if not error <= allowed:
            raise AssertionError(f"the error is {error:.3g}, and {allowed:.3g} is allowed")

    def _plain(self, queries: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        q, k, v = (x[-1, -1].to(dtype) * self.descale for x in (self.q, self.k, self.v))
        scores = q[queries] @ k.T * q.shape[1] ** -0.5
        if self.causal:
            scores[torch.arange(len(k), device=k.device) > queries[:, None]] = -torch.inf
        weights = scores.softmax(dim=1)
        if self.q.dtype == _FLOAT8 and dtype != torch.float64:
            unit = weights.amax(dim=1, keepdim=True) / 256
            weights = (weights / unit).to(_FLOAT8).to(dtype) * unit
        return weights @ v


def rows(harness: Harness) -> Iterator[Row]:
    """On a GPU, prefills, the mixed batch and memory. On the CPU, a prefill and a decode."""
    torch.manual_seed(0)
    if not harness.on_gpu:
        yield from _cpu_rows(harness)
        return
    yield from _prefill_rows(
        harness, _PREFILLS + _SMALL_PREFILLS, SDPBackend.CUDNN_ATTENTION, "cuDNN"
    )
    yield _mixed_batch(harness)
    yield from _float8_rows(harness)
    yield _memory_row(harness)


def _prefills(harness: Harness, shapes: Sequence[tuple]) -> Iterator[tuple[str, _Problem]]:
    for *shape, also_causal in shapes:
        qkv = torch.randn(3, *shape, dtype=torch.bfloat16, device=harness.device)
        for causal in (False, True) if also_causal else (False,):
            name = f"{' x '.join(map(str, shape))}{', causal' if causal else ''}"
            yield name, _Problem(*qkv, causal)


def _prefill_rows(
    harness: Harness, shapes: Sequence[tuple], peer: SDPBackend, peer_name: str
) -> Iterator[Row]:
    for name, problem in _prefills(harness, shapes):
        with sdpa_kernel(peer):
            row = _compare(harness, f"bf16 {name}", [problem], {peer_name: problem.run_pytorch})
        yield row


def _float8_rows(harness: Harness) -> Iterator[Row]:
    def row(name: str, wide: _Problem) -> Row:
        qkv = ((x / _FLOAT8_DESCALE).to(_FLOAT8) for x in (wide.q, wide.k, wide.v))
        narrow = _Problem(*qkv, wide.causal, _FLOAT8_DESCALE)
        return _compare(harness, f"fp8 {name}", [narrow], {"our bf16": _launcher(harness, [wide])})

    for name, wide in _prefills(harness, _FLOAT8_PREFILLS):
        yield row(name, wide)
    # The wider the logits spread, the more often the float8 softmax moves its reference.
    for name, wide in _prefills(harness, [(2, 24, 8192, 128, False)]):
        q, k = (x * 3**0.5 for x in (wide.q, wide.k))
        yield row(f"{name}, logits of deviation 3", _Problem(q, k, wide.v, False))


def _memory_row(harness: Harness) -> Row:
    """All that the card holds during a launch but PyTorch's tensors, the driver's share too."""
    mebibytes = []
    for _, problem in _prefills(harness, [(1, 8, n, 128, False) for n in (1024, 131072)]):
        _launcher(harness, [problem])()
        free, total = torch.cuda.mem_get_info(harness.device)
        mebibytes.append((total - free - torch.cuda.memory_reserved(harness.device)) / 2**20)
    problem.check()
    short, long = mebibytes
    return Row("memory beyond tensors, 131072 tokens", "MiB", long, "at 1024 tokens", short)


def mma_rows(harness: Harness) -> Iterator[Row]:
    if harness.on_gpu:
        yield from _prefill_rows(harness, _PREFILLS, SDPBackend.FLASH_ATTENTION, "FlashAttention-2")


def _cpu_rows(harness: Harness) -> Iterator[Row]:
    prefill = torch.randn(3, 1, 8, 2048, 128)
    decode = (torch.randn(1, 32, 1, 128), *torch.randn(2, 1, 8, 1024, 128))
    for case, problem in {
        "fp32 1 x 8 x 2048 x 128": _Problem(*prefill, False),
        "fp32 1 x 8 x 2048 x 128, causal": _Problem(*prefill, True),
        "fp32 decode over 1024 keys, 32 heads on 8": _Problem(*decode, False),
    }.items():
        yield _compare(harness, case, [problem], {"PyTorch": problem.run_pytorch})


def _mixed_batch(harness: Harness) -> Row:
    lengths = torch.randint(64, 2049, (64,), generator=torch.Generator().manual_seed(0)).tolist()
    packed = torch.randn(3, sum(lengths), 32, 128, dtype=torch.bfloat16, device=harness.device)
    problems = [_Problem(*part[:, None].transpose(2, 3), True) for part in packed.split(lengths, 1)]
    starts = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)
    starts = starts.to(harness.device)

    def call_each() -> object:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return [problem.run_pytorch() for problem in problems]

    def call_packed() -> object:
        return varlen_attn(*packed, starts, starts, max(lengths), max(lengths), window_size=(-1, 0))

    peers = {"cuDNN, a call each": call_each, "varlen_attn": call_packed}
    return _compare(harness, "bf16 64 causal requests of 64 to 2048 tokens", problems, peers)


def _launcher(harness: Harness, problems: Sequence[_Problem]) -> Callable[[], None]:
    requests = (_Request * len(problems))(*(problem.request() for problem in problems))
    return lambda: harness.call("sw_attention", requests, len(requests))


def _compare(
    harness: Harness,
    case: str,
    problems: Sequence[_Problem],
    peers: dict[str, Callable[[], object]],
) -> Row:
    """Times one launch of all `problems` beside the fastest of `peers`, and checks its output."""
    seconds = harness.median_seconds({"ours": _launcher(harness, problems), **peers}, _ROUNDS)
    for problem in problems:
        problem.check()
    best = min(peers, key=seconds.__getitem__)
    unit, flops_per_unit = ("TFLOP/s", 1e12) if harness.on_gpu else ("GFLOP/s", 1e9)
    flops, moved = sum(p.flops for p in problems), sum(p.bytes for p in problems)
    work = Work(flops, moved, seconds["ours"], float8=problems[0].q.dtype == _FLOAT8)
    units = work.flops / flops_per_unit
    return Row(case, unit, units / work.seconds, best, units / seconds[best], work)
