"""The small decode, served: alone beside PyTorch in process, and while prefills run."""

import contextlib
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import sidewarp
import torch
from report import Row

_HEADS, _KV_HEADS, _DIM, _LENGTH = 32, 8, 128, 1024
_TURNS = 3
# A cache grows by this many steps and is then cut back, outside the timing.
_DRIFT = 32
_PEER = "PyTorch in process"
_P99_LIMIT_MICROS = 3000
# Low enough that calls do not queue behind each other while they keep to the limit.
_DECODES_PER_SECOND = 250

# Runs `sidewarp bench decode` on the lane, for some seconds and with more flags.
Decodes = Callable[..., dict[str, float]]


def _random(device: str, tokens: int, heads: int) -> torch.Tensor:
    return torch.randn(tokens, heads, _DIM, dtype=torch.bfloat16, device=device)


def _new_cache(sw: sidewarp.Client) -> sidewarp.KvCache:
    return sw.kv_cache(layers=1, kv_heads=_KV_HEADS, head_dim=_DIM)


def _heads_first(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.transpose(0, 1)[None].contiguous()


def _sdpa(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)


def _check_last_query(out: torch.Tensor, *qkv: torch.Tensor, device: str) -> None:
    q, k, v = (_heads_first(tensor.to(device).float()) for tensor in (qkv[0][-1:], *qkv[1:]))
    expected = _sdpa(q, k, v)[0, :, 0].cpu()
    torch.testing.assert_close(out[-1].float(), expected, rtol=2e-2, atol=3e-3)


def _median_micros(
    calls: list[Callable[[], object]], seconds: float, reset: Callable[[], object]
) -> list[float]:
    """They take short turns, since a shared host's speed can change by a third within a second."""
    samples: list[list[float]] = [[] for _ in calls]
    end = time.perf_counter() + seconds
    while not samples[0] or time.perf_counter() < end:
        for call, times in zip(calls, samples, strict=True):
            reset()
            for _ in range(_DRIFT):
                start = time.perf_counter()
                call()
                times.append(time.perf_counter() - start)
    return [statistics.median(times) * 1e6 for times in samples]


def alone_rows(address: str, device: str, seconds: float, decodes: Decodes) -> Iterator[Row]:
    """From a query in host memory to the result there. Only ours also appends a token."""
    keys, values = (_random("cpu", _LENGTH + 1, _KV_HEADS) for _ in "kv")
    tensors = _random("cpu", 1, _HEADS), keys[-1:].clone(), values[-1:].clone()
    arrays = [tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16) for tensor in tensors]
    peer_q = _heads_first(tensors[0])
    peer_k, peer_v = (_heads_first(cached[:-1]).to(device) for cached in (keys, values))

    def peer() -> torch.Tensor:
        return _sdpa(peer_q.to(device), peer_k, peer_v).cpu()

    peer()
    with sidewarp.connect(address, transport="shm") as sw, _new_cache(sw) as kv:
        kv.append(0, keys[:-1], values[:-1])
        first = kv.attend(0, *tensors)
        _check_last_query(first, tensors[0], keys, values, device=device)
        kv.truncate(_LENGTH)
        assert np.array_equal(kv.attend(0, *arrays).view(np.int16), first.view(torch.int16).numpy())

        calls = [lambda: kv.attend(0, *arrays), lambda: kv.attend(0, *tensors), peer]
        turns = [
            (decodes(seconds / 2), *_median_micros(calls, seconds, lambda: kv.truncate(_LENGTH)))
            for _ in range(_TURNS)
        ]
    reports, *others = zip(*turns, strict=True)
    report = sorted(reports, key=lambda r: r["p50_us"])[_TURNS // 2]
    with_numpy, with_torch, local = map(statistics.median, others)
    yield Row("small decode from C++, lane", "us, p50", report["p50_us"], _PEER, local)
    yield Row("the same", "us, p99", report["p99_us"], "its p50", report["p50_us"])
    yield Row("small decode from Python, lane, NumPy", "us, p50", with_numpy, _PEER, local)
    yield Row("small decode from Python, lane, torch", "us, p50", with_torch, _PEER, local)


class _Prefills(contextlib.AbstractContextManager):
    """Makes each of `calls` again and again, on a thread of its own."""

    def __init__(self, calls: list[Callable[[], object]]) -> None:
        self._ends: list[list[float]] = [[] for _ in calls]
        self._stop = threading.Event()
        self._threads = ThreadPoolExecutor(len(calls))
        self._loops = list(map(self._threads.submit, [self._loop] * len(calls), calls, self._ends))
        while not all(self._ends) and not any(loop.done() for loop in self._loops):
            time.sleep(0.01)

    def _loop(self, call: Callable[[], object], ends: list[float]) -> None:
        stopping = False
        while not stopping:
            stopping = self._stop.is_set()
            call()
            ends.append(time.perf_counter())

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._threads.shutdown()
        for loop in self._loops:
            loop.result()

    def per_second(self, start: float, end: float) -> float:
        """A call that straddles either instant counts in part."""
        counts = sum(np.interp([start, end], ends, range(len(ends))) for ends in self._ends)
        return float(counts[1] - counts[0]) / (end - start)


def _beside(
    name: str, calls: list[Callable[[], object]], tokens: int, seconds: float, decodes: Decodes
) -> Iterator[Row]:
    loads = {
        f"{_DECODES_PER_SECOND}/s": (3 * seconds, "--rate", _DECODES_PER_SECOND),
        "back to back": (seconds,),
    }
    with _Prefills(calls) as prefills:
        start = time.perf_counter()
        time.sleep(seconds)
        quiet = start, time.perf_counter()
        runs = {load: (decodes(*flags), time.perf_counter()) for load, flags in loads.items()}
    alone = prefills.per_second(*quiet) * tokens / 1e3
    for load, (report, end) in runs.items():
        case = f"small decode, {load}, beside {name}"
        yield Row(case, "us, p99", report["p99_us"], "its limit", _P99_LIMIT_MICROS)
        disturbed = prefills.per_second(end - report["seconds"], end) * tokens / 1e3
        yield Row(f"those prefills of {tokens:,} tokens", "ktokens/s", disturbed, "alone", alone)


def prefill_rows(
    address: str, device: str, seconds: float, decodes: Decodes, tokens: int
) -> Iterator[Row]:
    """Another client keeps two causal prefills in flight, so that the device is never idle."""
    with sidewarp.connect(address, transport="shm") as sw:
        q, k, v, *outs = (
            sw.empty((tokens, heads, _DIM), torch.bfloat16)
            for heads in (_HEADS, _KV_HEADS, _KV_HEADS, _HEADS, _HEADS)
        )
        for tensor in (q, k, v):
            tensor.copy_(_random(device, *tensor.shape[:2]))

        def into_cache(out: torch.Tensor) -> Callable[[], object]:
            kv = _new_cache(sw)
            return lambda: (kv.attend(0, q, k, v, out=out), kv.truncate(0))

        def plain(out: torch.Tensor) -> Callable[[], object]:
            return lambda: sw.attention(q[None], k[None], v[None], causal=True, out=out[None])

        for name, make_call in (("KV prefills", into_cache), ("plain prefills", plain)):
            outs[0][-1] = torch.nan
            rows = list(_beside(name, list(map(make_call, outs)), tokens, seconds, decodes))
            _check_last_query(outs[0], q, k, v, device=device)
            yield from rows
