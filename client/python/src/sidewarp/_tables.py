"""Turns tables into the messages of a PutTables stream, a piece at a time."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from sidewarp import _arrays, _errors, _wire
from sidewarp._arrays import DType, Shape, Tensor, TensorLike
from sidewarp.v1 import embedding_pb2

PIECE_BYTES = 1 << 20


@dataclass(frozen=True)
class Table:
    """`pieces` yields the rows' bytes, and is not touched until they are to be sent."""

    name: str
    dtype: DType
    shape: Shape
    pieces: Iterable[bytes | memoryview]

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise _errors.invalid(f"a table's name is {self.name!r}; it must be a string")
        if self.dtype not in _arrays.ROWS.native:
            raise _arrays.ROWS.refuse(f"table {self.name!r}", self.dtype)
        if len(self.shape) != 2:
            raise _errors.invalid(
                f"table {self.name!r} has shape {self.shape}; it must be (rows, dim)"
            )


def _pieces(label: str, rows: Tensor) -> Iterator[memoryview]:
    # A few rows at a time, so that a strided table or one on a GPU is never copied whole.
    step = max(1, PIECE_BYTES // max(1, rows.shape[1] * rows.itemsize))
    for first in range(0, len(rows), step):
        data = _arrays.as_bytes(_arrays.to_host(label, rows[first : first + step], _arrays.ROWS))
        for start in range(0, len(data), PIECE_BYTES):
            yield data[start : start + PIECE_BYTES]


def in_memory(tables: Mapping[str, TensorLike]) -> list[Table]:
    result = []
    for name, value in tables.items():
        label = f"table {name!r}"
        rows = value if _arrays.is_torch(value) else _arrays.to_host(label, value, _arrays.ROWS)
        dtype = _arrays.numpy_dtype(label, rows.dtype)
        result.append(Table(name, dtype, tuple(rows.shape), _pieces(label, rows)))
    return result


def messages(model: str, tables: list[Table], device: str | None) -> Iterator[bytes]:
    specs = [
        {
            "name": t.name,
            "dtype": _arrays.WIRE_TYPES[t.dtype],
            "rows": t.shape[0],
            "dim": t.shape[1],
        }
        for t in tables
    ]
    request = embedding_pb2.PutTablesRequest
    yield _wire.serialize(request, model=model, tables=specs, device=device)
    for table in tables:
        for piece in table.pieces:
            yield _wire.prefix(request.DATA_FIELD_NUMBER, len(piece)) + piece
