"""Random embedding tables, and Sidewarp's kernel on them."""

import contextlib
import ctypes
import mmap
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from harness import Harness

TABLES = 26
DIM = 128


@dataclass(frozen=True)
class Format:
    """A `RowFormat` of common/sidewarp/row_format.h."""

    name: str
    number: int
    bits: int
    scale_dtype: torch.dtype | None = None
    scale_first: bool = False

    @property
    def row_bytes(self) -> int:
        return DIM * self.bits // 8 + (2 * self.scale_dtype.itemsize if self.scale_dtype else 0)

    def fill(self, table: torch.Tensor) -> None:
        """Gives uint8 [rows, row_bytes] random values of about -1 to 1."""
        if self.scale_dtype is None:
            table.view(torch.float16).uniform_(-1, 1)
            return
        codes, scales = self._split(table)
        codes.random_()
        size = torch.empty(len(table), 1, device=table.device).uniform_(0.5, 1)
        pairs = torch.cat([2 * size / (2**self.bits - 1), -size], dim=1)
        scales.copy_(pairs.to(self.scale_dtype).view(torch.uint8))

    def decode(self, rows: torch.Tensor) -> torch.Tensor:
        if self.scale_dtype is None:
            return rows.view(torch.float16).float()
        codes, scales = self._split(rows)
        scale, bias = scales.contiguous().view(self.scale_dtype).float().chunk(2, dim=-1)
        parts = [codes >> shift & 2**self.bits - 1 for shift in range(0, 8, self.bits)]
        return torch.stack(parts, dim=-1).flatten(-2) * scale + bias

    def _split(self, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        size = DIM * self.bits // 8
        if self.scale_first:
            return rows[..., -size:], rows[..., :-size]
        return rows[..., :size], rows[..., size:]


FLOAT16 = Format("float16", 2, bits=16)
INT8 = Format("int8", 5, bits=8, scale_dtype=torch.float32)
INT4 = Format("int4", 6, bits=4, scale_dtype=torch.float16)
FBGEMM_INT8 = Format("fbgemm_int8", 8, bits=8, scale_dtype=torch.float16, scale_first=True)
FBGEMM_INT4 = Format("fbgemm_int4", 9, bits=4, scale_dtype=torch.float16, scale_first=True)


class _Spec(ctypes.Structure):
    """`TablesSpec` of native/lookup.cc."""

    _fields_ = (
        ("rows", ctypes.c_void_p),
        *((name, ctypes.c_int64) for name in ("table_count", "row_count", "dim", "format", "pin")),
    )


class _Call(ctypes.Structure):
    """`LookupCall` of native/lookup.cc."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("batch", "use_caches", "bags_alike")),
        *((name, ctypes.c_void_p) for name in ("offsets", "host_offsets", "ids", "out", "report")),
    )


@dataclass(frozen=True)
class Tables:
    harness: Harness
    handle: ctypes.c_void_p
    format: Format
    rows: torch.Tensor  # uint8 [TABLES, rows, bytes of a row]

    def add_caches(self, cached_rows: int) -> None:
        self.harness.call("sw_add_caches", self.handle, ctypes.c_int64(cached_rows))

    def check(self, ids: torch.Tensor, out: torch.Tensor) -> None:
        """Raises unless `out`, [batch, TABLES, DIM], has the sums of `ids`."""
        for index, (table, own_ids) in enumerate(zip(self.rows, ids, strict=True)):
            rows = table.index_select(0, own_ids.flatten().to(table.device)).to(out.device)
            sums = self.format.decode(rows).unflatten(0, own_ids.shape).sum(dim=1)
            torch.testing.assert_close(out[:, index], sums.half())


@contextlib.contextmanager
def random_tables(
    harness: Harness, row_format: Format, row_count: int, in_host_memory: bool = False
) -> Iterator[Tables]:
    shape = torch.Size((TABLES, row_count, row_format.row_bytes))
    if in_host_memory or not harness.on_gpu:
        # As the server maps it.
        memory = mmap.mmap(-1, shape.numel(), flags=mmap.MAP_PRIVATE)
        memory.madvise(mmap.MADV_HUGEPAGE)
        rows = torch.frombuffer(memory, dtype=torch.uint8).view(shape).zero_()
    else:
        rows = torch.empty(shape, dtype=torch.uint8, device=harness.device)
    handle = ctypes.c_void_p()
    spec = _Spec(rows.data_ptr(), TABLES, row_count, DIM, row_format.number, in_host_memory)
    harness.call("sw_open_tables", ctypes.byref(spec), ctypes.byref(handle))
    try:
        first = torch.empty_like(rows[0], device=harness.device)
        row_format.fill(first)
        for index, table in enumerate(rows):
            table.copy_(first.roll(index, dims=0))
        yield Tables(harness, handle, row_format, rows)
    finally:
        harness.call("sw_close_tables", handle)


class Lookup:
    """Sums bags of one shape into `out`. It takes int32 ids, [TABLES, batch, ids of a bag]."""

    def __init__(self, tables: Tables, batch: int, bag_ids: int, use_caches: bool = False) -> None:
        device = tables.harness.device
        self.out = torch.full((batch, TABLES, DIM), torch.nan, dtype=torch.float16, device=device)
        self._tables = tables
        self._use_caches = use_caches
        self._host_offsets = torch.arange(TABLES * batch + 1) * bag_ids
        self._offsets = self._host_offsets.to(device)
        self._report = torch.tensor([-1, 0, 0, 0, 0], pin_memory=tables.harness.on_gpu)

    def __call__(self, ids: torch.Tensor) -> None:
        tensors = (self._offsets, self._host_offsets, ids, self.out, self._report)
        call = _Call(
            len(self.out), self._use_caches, True, *(tensor.data_ptr() for tensor in tensors)
        )
        self._tables.harness.call("sw_lookup", self._tables.handle, ctypes.byref(call))

    def take_hit_rate(self) -> float:
        """Of the lookups since the last call."""
        torch.cuda.synchronize()
        hits, misses = self._report[-2:].tolist()
        self._report[-2:] = 0
        return hits / (hits + misses)
