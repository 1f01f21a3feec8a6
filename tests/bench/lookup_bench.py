"""Embedding lookups beside PyTorch's `embedding_bag` and, on a GPU, the random-row ceiling.

The bytes of a lookup are the rows that it reads plus the output that it writes.
"""

import ctypes
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from harness import Harness
from report import Row

_TABLES = 26
_DIM = 128
_ROW_BYTES = _DIM * torch.float16.itemsize
_GPU_TABLE_ROWS = 4 << 20
_CPU_TABLE_ROWS = 150_000
_CEILING_DRAWS = 16 << 20
_OURS, _TORCH, _CEILING = "ours", "PyTorch embedding_bag", "random 256-byte rows"


@dataclass(frozen=True)
class _Shape:
    batch: int
    bag_ids: int
    zipf: float | None = None
    beside_ceiling: bool = False

    def __str__(self) -> str:
        spread = "uniform" if self.zipf is None else f"Zipf {self.zipf}"
        return f"{_TABLES} tables, batch {self.batch}, bags of {self.bag_ids}, {spread}"


_SHAPES = (
    _Shape(batch=8192, bag_ids=20, beside_ceiling=True),
    _Shape(batch=8192, bag_ids=20, zipf=1.05),
    _Shape(batch=64, bag_ids=20),
    _Shape(batch=8192, bag_ids=1),
)


class _Call(ctypes.Structure):
    """`LookupCall` of native/lookup.cc."""

    _fields_ = (
        ("tables", ctypes.c_void_p),
        *((name, ctypes.c_int64) for name in ("table_count", "row_count", "dim", "batch")),
        *((name, ctypes.c_void_p) for name in ("offsets", "host_offsets", "ids", "out", "report")),
    )


def rows(harness: Harness) -> Iterator[Row]:
    torch.manual_seed(0)
    table_rows = _CPU_TABLE_ROWS
    if harness.on_gpu:
        free_bytes, _ = torch.cuda.mem_get_info(harness.device)
        table_rows = min(_GPU_TABLE_ROWS, free_bytes // 2 // (_TABLES * _ROW_BYTES))
    tables = torch.empty(_TABLES, table_rows, _DIM, dtype=torch.float16, device=harness.device)
    for table in tables:
        table.uniform_(-1, 1)
    for shape in _SHAPES:
        yield from _measure(harness, tables, shape)


def _measure(harness: Harness, tables: torch.Tensor, shape: _Shape) -> Iterator[Row]:
    rounds = 21 if harness.on_gpu else 5
    # A set for each launch and its warm-up. The peer has its own: neither warms the other.
    our_ids, peer_ids = _draw_ids(tables, shape, sets=2 * (rounds + 1)).chunk(2)
    out = torch.full(
        (shape.batch, _TABLES, _DIM), torch.nan, dtype=tables.dtype, device=tables.device
    )
    contenders = {
        _OURS: _our_lookup(harness, tables, our_ids, out),
        _TORCH: _torch_lookup(tables, peer_ids),
    }
    moved = dict.fromkeys(contenders, _TABLES * shape.batch * (shape.bag_ids + 1) * _ROW_BYTES)
    if harness.on_gpu and shape.beside_ceiling:
        contenders[_CEILING] = _ceiling(harness, tables)
        moved[_CEILING] = _CEILING_DRAWS * _ROW_BYTES

    seconds = harness.median_seconds(contenders, rounds)
    for index, (table, ids) in enumerate(zip(tables, our_ids[-1], strict=True)):
        torch.testing.assert_close(out[:, index], table[ids].float().sum(dim=1).half())

    speeds = {name: moved[name] / seconds[name] / 1e9 for name in contenders}
    ours = speeds.pop(_OURS)
    for name, speed in speeds.items():
        yield Row(str(shape), "GB/s", ours, name, speed)


def _draw_ids(tables: torch.Tensor, shape: _Shape, sets: int) -> torch.Tensor:
    """Returns int32 [sets, tables, batch, ids of a bag]."""
    size = (sets, _TABLES, shape.batch, shape.bag_ids)
    table_rows, device = tables.shape[1], tables.device
    if shape.zipf is None:
        return torch.randint(table_rows, size, dtype=torch.int32, device=device)
    mass = torch.arange(1, table_rows + 1, dtype=torch.float64, device=device).pow(-shape.zipf)
    bounds = (mass.cumsum(0) / mass.sum())[:-1].float()
    ranks = torch.bucketize(torch.rand(size, device=device), bounds, out_int32=True)
    # Popular rows are scattered over a real table.
    return torch.randperm(table_rows, dtype=torch.int32, device=device)[ranks]


def _our_lookup(
    harness: Harness, tables: torch.Tensor, id_sets: torch.Tensor, out: torch.Tensor
) -> Callable[[], object]:
    _, _, batch, bag_ids = id_sets.shape
    host_offsets = torch.arange(_TABLES * batch + 1) * bag_ids
    offsets = host_offsets.to(tables.device)
    report = torch.tensor([-1, 0, 0, 0, 0], pin_memory=harness.on_gpu)
    unused = iter(id_sets)

    def run() -> None:
        pointers = (t.data_ptr() for t in (offsets, host_offsets, next(unused), out, report))
        call = _Call(tables.data_ptr(), *tables.shape, batch, *pointers)
        harness.call("sw_lookup", ctypes.byref(call))

    return run


def _torch_lookup(tables: torch.Tensor, id_sets: torch.Tensor) -> Callable[[], object]:
    _, _, batch, bag_ids = id_sets.shape
    offsets = torch.arange(batch, dtype=torch.int32, device=tables.device) * bag_ids
    unused = iter([list(zip(tables, ids.flatten(1), strict=True)) for ids in id_sets])
    return lambda: [
        torch.nn.functional.embedding_bag(ids, table, offsets, mode="sum")
        for table, ids in next(unused)
    ]


def _ceiling(harness: Harness, tables: torch.Tensor) -> Callable[[], object]:
    arguments = (
        ctypes.c_void_p(tables.data_ptr()),
        ctypes.c_int64(tables.nbytes // _ROW_BYTES),
        ctypes.c_int64(_CEILING_DRAWS),
    )
    return lambda: harness.call("sw_read_random_rows", *arguments)
