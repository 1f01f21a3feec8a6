"""A table's rows on their way to the server, wherever they come from, and their formats."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from sidewarp import _arrays, _errors
from sidewarp._arrays import Array, DType, Shape, TensorLike
from sidewarp.v1 import embedding_pb2

FORMATS = {
    name.removeprefix("ROW_FORMAT_").lower(): number
    for name, number in embedding_pb2.RowFormat.items()
    if number
}
FLOAT_FORMATS = {
    "float32": _arrays.FLOAT32,
    "float16": _arrays.FLOAT16,
    "bfloat16": _arrays.BFLOAT16,
    "float8_e4m3": _arrays.FLOAT8,
}
# What a table can be sent as. uint8 stands for the bytes of any format.
STORED = _arrays.Role(
    (*FLOAT_FORMATS.values(), _arrays.UINT8),
    converted_in_lists=_arrays.ROWS.converted_in_lists,
    for_strings="it must hold rows of numbers, and a file's path is for load_tables",
)


def chosen_format(argument: str, word: object) -> str:
    """The key of FORMATS that `word` means. Float8 may be spelled as its type is."""
    if isinstance(word, str) and word == _arrays.FLOAT8.name:
        return "float8_e4m3"
    _errors.choose(argument, word, FORMATS)
    return str(word)


def bits_of(row_format: str) -> int:
    """Of an element."""
    is_float = row_format in FLOAT_FORMATS
    return 8 * FLOAT_FORMATS[row_format].itemsize if is_float else int(row_format[-1])


def elements_in(row_bytes: int, row_format: str) -> int:
    """How many elements a row of that size has room for."""
    if row_format in FLOAT_FORMATS:
        return row_bytes // FLOAT_FORMATS[row_format].itemsize
    scale_and_bias = 8 if row_format == "int8" else 4
    return (row_bytes - scale_and_bias) * 8 // bits_of(row_format)


@dataclass(frozen=True)
class Rows:
    """Nothing is read until `blocks(n)` is iterated over. It yields n rows at a time.

    `options` are those of `put_tables` that the source itself states.
    """

    dtype: DType
    shape: Shape
    blocks: Callable[[int], Iterator[Array]]
    keys: Array | None = None
    moments: Array | None = None
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Zeros:
    """For `put_tables`: a table that the server fills with zeros, so that no row is sent.

    With `keys=[]` and a `capacity`, `Zeros(0, dim)` is a keyed table for upserts to fill.
    """

    rows: int
    dim: int
    format: str = "float32"


def in_memory(label: str, value: TensorLike) -> Rows:
    table = value if _arrays.is_torch(value) else _arrays.to_host(label, value, STORED)
    dtype = _arrays.numpy_dtype(label, table.dtype)
    if dtype not in STORED.native:
        raise STORED.refuse(label, dtype)
    if table.ndim != 2:
        raise _errors.invalid(f"{label} has shape {tuple(table.shape)}; it must be (rows, dim)")

    def blocks(step: int) -> Iterator[Array]:
        # A few rows at a time, so that a strided table or one on a GPU is never copied whole.
        for first in range(0, len(table), step):
            yield _arrays.to_host(label, table[first : first + step], STORED)

    return Rows(dtype, tuple(table.shape), blocks)
