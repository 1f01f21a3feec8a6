"""Times calls from the Python client to a server in another process, by the client's clock.

python tests/bench/python_served_bench.py unix:PATH
"""

import argparse
import functools
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import sidewarp
import torch
from report import Row, print_table

_FEATURES, _BAG, _DIM = 26, 20, 128
_MODEL = "python-bench"
_TURNS = 5
_IPC_TOKENS = (1, 64, 1024, 8192)


def _median_micros(contenders: Sequence[Callable[[int], object]], calls: int) -> list[float]:
    """The contenders take turns, each a run of calls, and are passed the number of the call."""
    samples: list[list[float]] = [[] for _ in contenders]
    run = calls // _TURNS
    for first in range(0, run * _TURNS, run):
        for contender, times in zip(contenders, samples, strict=True):
            contender(first)
            for number in range(first, first + run):
                start = time.perf_counter()
                contender(number)
                times.append(time.perf_counter() - start)
    return [statistics.median(times) * 1e6 for times in samples]


def small_lookup_rows(
    address: str, device: str, table_rows: int = 100_000, calls: int = 5000
) -> Iterator[Row]:
    """26 features, batch 1, 20 fresh int32 ids a bag, from host memory to host memory.

    The peer runs on `device`, and is given all tables as one, so that it needs a single kernel.
    """
    tables = torch.randn(_FEATURES, table_rows, _DIM, dtype=torch.float16, device=device)
    features = [f"t{index}" for index in range(_FEATURES)]
    ids = np.random.default_rng(0).integers(0, table_rows, (calls, _FEATURES * _BAG), np.int32)
    lengths = np.full(_FEATURES, _BAG, np.int32)
    first_rows = np.arange(_FEATURES, dtype=np.int32).repeat(_BAG) * table_rows
    array_ids, tensor_ids = list(ids), list(torch.from_numpy(ids))
    peer_ids = list(torch.from_numpy(ids + first_rows).view(calls, _FEATURES, _BAG))
    all_rows = tables.flatten(0, 1)

    def peer(number: int) -> torch.Tensor:
        bags = peer_ids[number].to(device)
        return torch.nn.functional.embedding_bag(bags, all_rows, mode="sum").cpu()

    with sidewarp.connect(address, transport="shm") as sw:
        sw.put_tables(_MODEL, dict(zip(features, tables, strict=True)))
        out = sw.empty((1, _FEATURES * _DIM), np.float16)
        cases: dict[str, Callable[[int], object]] = {
            "NumPy": lambda n: sw.lookup(
                _MODEL, features, array_ids[n], lengths=lengths, out_dtype=np.float16
            ),
            "NumPy, out=": lambda n: sw.lookup(
                _MODEL, features, array_ids[n], lengths=lengths, out=out
            ),
            "torch": lambda n: sw.lookup(
                _MODEL, features, tensor_ids[n], lengths=lengths, out_dtype=torch.float16
            ),
        }
        for name, ours in cases.items():
            result = torch.as_tensor(ours(0)).view(_FEATURES, _DIM)
            torch.testing.assert_close(result, peer(0), rtol=1e-2, atol=2e-2)
            served, local = _median_micros([ours, peer], calls)
            case = f"small lookup from Python, lane, {name}"
            yield Row(case, "us, p50", served, "PyTorch in process", local)
        sw.unload_model(_MODEL)


def _attend(sw: sidewarp.Client, qkv: torch.Tensor, with_kernel: bool, _: int) -> torch.Tensor:
    if with_kernel:
        qkv[0, 0, 0].neg_()
    out: torch.Tensor = sw.attention(*qkv.unbind(), causal=True)
    return out


def cuda_ipc_rows(address: str, calls: int = 100) -> Iterator[Row]:
    """Causal attention, 8 heads of dim 128, from GPU memory to GPU memory.

    The server needs --allow-cuda-ipc. A kernel between calls makes the two processes take turns.
    """
    with (
        sidewarp.connect(address, transport="shm", cuda_ipc=True) as by_ipc,
        sidewarp.connect(address, transport="shm") as by_host,
    ):
        for tokens in _IPC_TOKENS:
            qkv = torch.randn(3, 1, tokens, 8, 128, dtype=torch.bfloat16, device="cuda")
            with warnings.catch_warnings():
                warnings.filterwarnings("error", ".*CUDA IPC")
                results = [_attend(sw, qkv, False, 0) for sw in (by_ipc, by_host)]
            torch.testing.assert_close(*results, rtol=0, atol=0)
            size = f"{(qkv.nbytes + results[0].nbytes) >> 10:,} KiB"
            for with_kernel in (False, True):
                contenders = [
                    functools.partial(_attend, sw, qkv, with_kernel) for sw in (by_ipc, by_host)
                ]
                ipc, host = _median_micros(contenders, calls)
                case = f"CUDA IPC, {size}, " + ("kernels between" if with_kernel else "idle client")
                yield Row(case, "us, p50", ipc, "copied through the host", host)


def rows(address: str, device: str) -> Iterator[Row]:
    """`address` is a unix one. `device` is the server's; on a GPU it must allow CUDA IPC."""
    yield from small_lookup_rows(address, device)
    if torch.device(device).type == "cuda":
        yield from cuda_ipc_rows(address)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("address", help="unix:PATH")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()
    print_table("Served to Python", rows(args.address, args.device))
