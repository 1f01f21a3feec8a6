"""Reads tables from a safetensors file without holding more than a piece of it.

The safetensors package maps the file and hands out copies, and needs torch for bfloat16.
"""

import contextlib
import json
import math
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import grpc

from sidewarp import _arrays, _errors
from sidewarp._tables import PIECE_BYTES, Table

_SIZE_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # The format's own limit.
_TYPES = {"F32": _arrays.FLOAT32, "F16": _arrays.FLOAT16, "BF16": _arrays.BFLOAT16}
_LOOKALIKES = {
    b"PK\x03\x04": "a zip file, as torch.save writes; convert it with safetensors.torch.save_file",
    b"\x80": "a pickle; convert it with safetensors.torch.save_file",
    b"\x93NUMPY": "a .npy file; pass numpy.load(path, mmap_mode='r') to put_tables",
    b"version https://git-lfs": "a Git LFS pointer; fetch the file itself with git lfs pull",
}


@contextlib.contextmanager
def open_tables(path: str | os.PathLike[str]) -> Iterator[list[Table]]:
    """Yields every tensor of the file as a table, whose pieces can be read until the exit."""
    try:
        with open(path, "rb") as file:
            header = _read_header(file)
            header.pop("__metadata__", None)
            data_start = file.tell()
            yield [_table(file, data_start, name, entry) for name, entry in header.items()]
    except FileNotFoundError:
        raise _errors.Error(grpc.StatusCode.NOT_FOUND, f"{path} does not exist") from None
    except OSError as error:
        raise _errors.invalid(f"{path} cannot be read: {error.strerror}") from None


def _read_header(file: BinaryIO) -> dict[str, Any]:
    start = file.read(32)
    size = int.from_bytes(start[:_SIZE_BYTES], "little")
    if start[_SIZE_BYTES : _SIZE_BYTES + 1] != b"{" or size > _MAX_HEADER_BYTES:
        for magic, advice in _LOOKALIKES.items():
            if start.startswith(magic):
                raise _errors.invalid(f"{file.name} is not a safetensors file but {advice}")
        if len(start) > _SIZE_BYTES:
            raise _errors.invalid(f"{file.name} is not a safetensors file: it has no JSON header")
    _require_size(file, _SIZE_BYTES + size, "its header")
    file.seek(_SIZE_BYTES)
    try:
        header: dict[str, Any] = json.loads(file.read(size))
    except (ValueError, RecursionError) as error:
        raise _errors.invalid(f"{file.name} has a damaged header: {error}") from None
    return header


def _require_size(file: BinaryIO, end: int, what: str) -> None:
    size = os.fstat(file.fileno()).st_size
    if size < end:
        raise _errors.invalid(
            f"{file.name} is truncated: it has {size} bytes, but {what} ends at byte {end}"
        )


def _table(file: BinaryIO, data_start: int, name: str, entry: object) -> Table:
    match entry:
        case {"dtype": str(word), "shape": [*shape], "data_offsets": [int(begin), int(end)]} if all(
            type(number) is int and 0 <= number < 2**63 for number in (*shape, begin)
        ):
            pass
        case _:
            raise _errors.invalid(f"{file.name} has a damaged header: {name!r} is {entry!r:.200}")
    if word not in _TYPES:
        raise _errors.invalid(
            f"table {name!r} of {file.name} has type {word}; it must be one of {', '.join(_TYPES)}"
        )
    size = math.prod(shape) * _TYPES[word].itemsize
    if end - begin != size:
        raise _errors.invalid(
            f"{file.name} has a damaged header: {name!r} has {end - begin} bytes, "
            f"but its shape {shape} needs {size}"
        )
    _require_size(file, data_start + end, f"table {name!r}")
    return Table(name, _TYPES[word], tuple(shape), _pieces(file, data_start + begin, size))


def _pieces(file: BinaryIO, start: int, size: int) -> Iterator[bytes]:
    file.seek(start)
    while size:
        piece = file.read(min(size, PIECE_BYTES))
        if not piece:
            raise _errors.invalid(f"{file.name} was truncated while it was being read")
        size -= len(piece)
        yield piece
