"""Embedding lookups beside their peers and, on a GPU, the random-row ceiling.

The bytes of a lookup are the rows that it reads plus the output that it writes.
"""

import ctypes
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from harness import Harness
from lookup_peers import peers_for
from lookup_tables import (
    DIM,
    FBGEMM_INT4,
    FBGEMM_INT8,
    FLOAT16,
    INT4,
    INT8,
    TABLES,
    Lookup,
    Tables,
    random_tables,
)
from report import Row, Work

_GPU_TABLE_ROWS = 4 << 20
_CPU_TABLE_ROWS = 1 << 18
_CEILING_DRAWS = 16 << 20
_LEARNING_LOOKUPS = 300


@dataclass(frozen=True)
class Shape:
    batch: int
    bag_ids: int
    zipf: float | None = None

    def __str__(self) -> str:
        spread = "uniform" if self.zipf is None else f"Zipf {self.zipf}"
        return f"batch {self.batch}, bags of {self.bag_ids}, {spread}"

    def gigabytes(self, tables: Tables) -> float:
        bag_bytes = self.bag_ids * tables.format.row_bytes + DIM * torch.float16.itemsize
        return TABLES * self.batch * bag_bytes / 1e9

    @property
    def flops(self) -> int:
        """One for each element of a row that is added up."""
        return TABLES * self.batch * self.bag_ids * DIM


UNIFORM = Shape(batch=8192, bag_ids=20)
SKEWED = Shape(batch=8192, bag_ids=20, zipf=1.05)
_SHAPES = (UNIFORM, SKEWED, Shape(batch=64, bag_ids=20), Shape(batch=8192, bag_ids=1))


def table_rows(harness: Harness, copies: int = 1) -> int:
    """As many as the shapes call for, if the GPU has room for `copies` and one more."""
    if not harness.on_gpu:
        return _CPU_TABLE_ROWS
    free_bytes, _ = torch.cuda.mem_get_info(harness.device)
    return min(_GPU_TABLE_ROWS, free_bytes // (copies + 1) // (TABLES * FLOAT16.row_bytes))


def rows(harness: Harness) -> Iterator[Row]:
    torch.manual_seed(0)
    row_count = table_rows(harness)
    with random_tables(harness, FLOAT16, row_count) as tables:
        for shape in _SHAPES:
            yield from _measure(tables, shape)
    del tables
    for row_format in (INT8, INT4) if harness.on_gpu else (FBGEMM_INT8, FBGEMM_INT4):
        with random_tables(harness, row_format, row_count) as tables:
            yield from _measure(tables, UNIFORM)
        del tables


def host_rows(harness: Harness, row_count: int | None) -> Iterator[Row]:
    """Tables in host memory, with a cache of a tenth of their rows and without one."""
    if not harness.on_gpu:
        print("skipped: only a GPU has a cache of rows")
        return
    torch.manual_seed(0)
    shape, rounds, row_count = SKEWED, 7, row_count or _GPU_TABLE_ROWS
    with random_tables(harness, FLOAT16, row_count, in_host_memory=True) as tables:
        tables.add_caches(row_count // 10)
        draw = id_source(tables, shape)
        cached = Lookup(tables, shape.batch, shape.bag_ids, use_caches=True)
        plain = Lookup(tables, shape.batch, shape.bag_ids)
        for _ in range(_LEARNING_LOOKUPS):
            cached(draw(1))
        cached.take_hit_rate()
        id_sets = {lookup: draw(rounds + 1) for lookup in (cached, plain)}
        contenders = {"ours": _each(cached, id_sets[cached]), "none": _each(plain, id_sets[plain])}
        seconds = harness.median_seconds(contenders, rounds)
        for lookup, ids in id_sets.items():
            tables.check(ids[-1], lookup.out)
        speeds = {name: shape.gigabytes(tables) / time for name, time in seconds.items()}
        case = f"{shape}, {cached.take_hit_rate():.1%} hits"
        yield Row(case, "GB/s", speeds["ours"], "the same without a cache", speeds["none"])


def _measure(tables: Tables, shape: Shape) -> Iterator[Row]:
    harness = tables.harness
    rounds = 21 if harness.on_gpu else 9
    # A set for each launch and its warm-up. Each peer has its own: none warms another.
    draw = functools.partial(id_source(tables, shape), rounds + 1)
    lookup, our_ids = Lookup(tables, shape.batch, shape.bag_ids), draw()
    contenders = {"ours": _each(lookup, our_ids)}
    results = [(our_ids[-1], lambda: lookup.out)]
    for name, peer in peers_for(tables).items():
        id_sets = draw()
        contenders[name], result = peer(tables, id_sets)
        results.append((id_sets[-1], result))
    moved = dict.fromkeys(contenders, shape.gigabytes(tables))
    if harness.on_gpu and shape == UNIFORM:
        name = f"random {tables.format.row_bytes}-byte rows"
        contenders[name] = _ceiling(tables)
        moved[name] = _CEILING_DRAWS * tables.format.row_bytes / 1e9

    seconds = harness.median_seconds(contenders, rounds)
    for ids, result in results:
        tables.check(ids, result())

    speeds = {name: moved[name] / seconds[name] for name in contenders}
    ours = speeds.pop("ours")
    # A cache can serve all but the first read of a row, so no more counts against the ceiling.
    rows_read = sum(ids.unique().numel() for ids in our_ids[-1])
    least_bytes = rows_read * tables.format.row_bytes + lookup.out.nbytes + our_ids[-1].nbytes
    work = Work(shape.flops, least_bytes, seconds["ours"])
    for name, speed in speeds.items():
        yield Row(f"{tables.format.name}, {shape}", "GB/s", ours, name, speed, work)


def id_source(tables: Tables, shape: Shape) -> Callable[[int], torch.Tensor]:
    """Returns a function that draws int32 [sets, tables, batch, ids of a bag]."""
    size = (TABLES, shape.batch, shape.bag_ids)
    row_count, device = tables.rows.shape[1], tables.harness.device
    if shape.zipf is None:
        return lambda sets: torch.randint(
            row_count, (sets, *size), dtype=torch.int32, device=device
        )
    mass = torch.arange(1, row_count + 1, dtype=torch.float64, device=device).pow(-shape.zipf)
    bounds = (mass.cumsum(0) / mass.sum())[:-1].float()
    # Popular rows are scattered over a real table.
    row_of_rank = torch.randperm(row_count, dtype=torch.int32, device=device)
    return lambda sets: row_of_rank[
        torch.bucketize(torch.rand((sets, *size), device=device), bounds, out_int32=True)
    ]


def _each(lookup: Lookup, id_sets: torch.Tensor) -> Callable[[], object]:
    unused = iter(id_sets)
    return lambda: lookup(next(unused))


def _ceiling(tables: Tables) -> Callable[[], object]:
    sizes = (TABLES * tables.rows.shape[1], tables.format.row_bytes, _CEILING_DRAWS)
    arguments = (ctypes.c_void_p(tables.rows.data_ptr()), *map(ctypes.c_int64, sizes))
    return lambda: tables.harness.call("sw_read_random_rows", *arguments)
