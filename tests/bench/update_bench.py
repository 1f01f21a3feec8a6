"""Updates beside PyTorch's sparse backward pass and Adagrad step, and beside a plain copy.

The bytes of an update are its distinct rows, each read and written once. Its sort is timed too.
"""

import ctypes
from collections.abc import Callable, Iterator

import torch
from harness import Harness
from lookup_bench import SKEWED, UNIFORM, Shape, id_source, table_rows
from lookup_tables import FLOAT16, random_tables
from report import Row, Work

_SHAPES = (UNIFORM, SKEWED, Shape(batch=64, bag_ids=20))
_LEARNING_RATE = 0.05
_EPSILON = 1e-3  # PyTorch keeps its sums in float16, where a smaller one would vanish.
_COPY_BYTES = 1 << 30
_OURS, _KEPT, _TORCH, _COPY = "ours", "kept ids", "PyTorch sparse Adagrad", "copy"
_POINTERS = "tables moments offsets host_offsets ids grads report sorted scratch"
_SIZES = "table_count row_count dim batch seed sorted_bytes scratch_bytes"


class _Call(ctypes.Structure):
    """`UpdateCall` of native/update.cc."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in _POINTERS.split()),
        *((name, ctypes.c_int64) for name in _SIZES.split()),
        *((name, ctypes.c_float) for name in ("learning_rate", "epsilon")),
    )


class _Updater:
    """Steps `tables` by `grads`, which is [batch, tables, dim]."""

    def __init__(self, harness: Harness, tables: torch.Tensor, grads: torch.Tensor, bag_ids: int):
        count, batch, device = len(tables), len(grads), tables.device
        self.moments = torch.zeros(tables.shape[:2], device=device)
        host_offsets = torch.arange(count * batch + 1) * bag_ids
        self._harness = harness
        self._tensors = {
            "tables": tables,
            "moments": self.moments,
            "offsets": host_offsets.to(device),
            "host_offsets": host_offsets,
            "grads": grads,
            "report": torch.zeros(5, dtype=torch.int64, pin_memory=harness.on_gpu),
        }
        self._call = _Call(learning_rate=_LEARNING_RATE, epsilon=_EPSILON, batch=batch)
        self._call.table_count, self._call.row_count, self._call.dim = tables.shape
        self.step(None)
        for name in ("sorted", "scratch"):
            size = getattr(self._call, f"{name}_bytes")
            self._tensors[name] = torch.empty(size, dtype=torch.uint8, device=device)

    def step(self, ids: torch.Tensor | None) -> None:
        """Without `ids`, it uses those that it sorted last."""
        for name, tensor in self._tensors.items():
            setattr(self._call, name, tensor.data_ptr())
        self._call.ids = None if ids is None else ids.data_ptr()
        self._call.seed += 1
        self._harness.call("sw_update", ctypes.byref(self._call))


def rows(harness: Harness) -> Iterator[Row]:
    torch.manual_seed(0)
    row_count = table_rows(harness, copies=2)  # PyTorch's sums are as large as the tables.
    with random_tables(harness, FLOAT16, row_count) as source:
        tables = source.rows.view(torch.float16)
        # As one table, which saves PyTorch many launches.
        weight = torch.nn.Parameter(tables.flatten(0, 1))
        optimizer = torch.optim.Adagrad([weight], lr=_LEARNING_RATE, eps=_EPSILON)
        for shape in _SHAPES:
            yield from _measure(harness, tables, optimizer, shape, id_source(source, shape))


def _measure(
    harness: Harness,
    tables: torch.Tensor,
    optimizer: torch.optim.Adagrad,
    shape: Shape,
    draw: Callable[[int], torch.Tensor],
) -> Iterator[Row]:
    rounds = 11 if harness.on_gpu else 1
    count, row_count, dim = tables.shape
    our_ids, peer_ids = draw(rounds + 1), draw(rounds + 1)
    first_rows = torch.arange(count, device=tables.device).view(-1, 1, 1) * row_count
    grads = torch.randn(shape.batch, count, dim, dtype=tables.dtype, device=tables.device) / 16
    updater = _Updater(harness, tables, grads, shape.bag_ids)
    unused = iter(our_ids)
    contenders = {
        _OURS: lambda: updater.step(next(unused)),
        _KEPT: lambda: updater.step(None),
        _TORCH: _torch_update(optimizer, peer_ids + first_rows, grads),
    }
    if harness.on_gpu and shape == UNIFORM:
        source = tables.view(torch.uint8).flatten()[:_COPY_BYTES]
        copy = torch.empty_like(source)
        contenders[_COPY] = lambda: copy.copy_(source)

    seconds = harness.median_seconds(contenders, rounds)
    _check(updater, tables, our_ids[0], grads)
    moved = 2 * (our_ids[0] + first_rows).unique().numel() * tables[0, 0].nbytes
    speeds = {name: moved / seconds[name] / 1e9 for name in contenders}
    work = Work(shape.flops, moved + grads.nbytes + our_ids[0].nbytes, seconds[_OURS])
    yield Row(str(shape), "GB/s", speeds[_OURS], _TORCH, speeds[_TORCH], work)
    if _COPY in contenders:
        ceiling = 2 * copy.nbytes / seconds[_COPY] / 1e9
        yield Row(str(shape), "GB/s", speeds[_OURS], _COPY, ceiling)
        yield Row(f"{shape}, {_KEPT}", "GB/s", speeds[_KEPT], _COPY, ceiling)


def _torch_update(
    optimizer: torch.optim.Adagrad, id_sets: torch.Tensor, grads: torch.Tensor
) -> Callable[[], object]:
    (weight,) = optimizer.param_groups[0]["params"]
    by_bag = grads.transpose(0, 1).flatten(0, 1)
    # The forward passes are not timed.
    unused = [
        torch.nn.functional.embedding_bag(ids.flatten(0, 1), weight, mode="sum", sparse=True)
        for ids in id_sets
    ]

    def run() -> None:
        unused.pop().backward(by_bag)
        with torch.sparse.check_sparse_tensor_invariants(enable=False):
            optimizer.step()
        optimizer.zero_grad()

    return run


def _check(updater: _Updater, tables: torch.Tensor, ids: torch.Tensor, grads: torch.Tensor) -> None:
    """Takes one more step, and compares every row that it touches."""
    expected = []
    for index, table in enumerate(tables):
        touched, places = ids[index].flatten().unique(return_inverse=True)
        terms = grads[:, index].double().repeat_interleave(ids.shape[-1], dim=0)
        sums = terms.new_zeros(len(touched), terms.shape[1]).index_add_(0, places, terms)
        moments = updater.moments[index, touched] + sums.square().mean(dim=1)
        values = table[touched] - _LEARNING_RATE * sums / (moments.sqrt() + _EPSILON)[:, None]
        expected.append((touched, moments.float(), values.float()))
    updater.step(ids)
    for index, (touched, moments, values) in enumerate(expected):
        torch.testing.assert_close(updater.moments[index, touched], moments, rtol=1e-5, atol=0)
        torch.testing.assert_close(tables[index, touched].float(), values, rtol=1e-3, atol=1e-6)
