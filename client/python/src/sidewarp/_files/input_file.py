"""A file that tables are read from, whose every fault is an Error that names it."""

import contextlib
import math
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import grpc
import numpy as np

from sidewarp import _arrays, _errors
from sidewarp._arrays import Array, DType, Shape
from sidewarp._embedding.rows import Rows


class InputFile:
    """Open until `stack` closes. It is read, not mapped, so that being cut is no fatal signal."""

    def __init__(self, path: Path, stack: contextlib.ExitStack) -> None:
        self.path = path
        with self.translating_errors():
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                raise self.error("is a directory, a pipe or a device; it must be a regular file")
            self.size = status.st_size
            self.stream: BinaryIO = stack.enter_context(path.open("rb"))

    def error(self, complaint: str) -> _errors.Error:
        return _errors.invalid(f"{self.path} {complaint}")

    def truncated(self, evidence: str) -> _errors.Error:
        return self.error(f"is truncated: {evidence}; copy or download it again")

    @contextlib.contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise _errors.Error(grpc.StatusCode.NOT_FOUND, f"{self.path} does not exist") from None
        except OSError as error:
            raise self.error(f"cannot be read: {error.strerror or error}") from None

    def require(self, end: int, what: str) -> None:
        if self.size < end:
            raise self.truncated(f"it has {self.size} bytes, but {what} ends at byte {end}")

    def read(self, offset: int, size: int) -> bytes:
        with self.translating_errors():
            self.stream.seek(offset)
            data = self.stream.read(size)
        if len(data) < size:
            raise self.error("was truncated while it was being read")
        return data

    def array(self, offset: int, dtype: DType, shape: Shape) -> Array:
        data = self.read(offset, math.prod(shape) * dtype.itemsize)
        return np.frombuffer(data, dtype).reshape(shape)

    def matrix(self, offset: int, dtype: DType, shape: Shape, by_column: bool = False) -> Rows:
        """Its rows in this machine's byte order, with floats wider than float32 rounded to it."""
        rows, dim = shape
        served = dtype if dtype.isnative else dtype.newbyteorder("=")
        if dtype.itemsize > 4:
            served = _arrays.FLOAT32

        def block(first: int, count: int) -> Array:
            if not by_column:
                return self.array(offset + first * dim * dtype.itemsize, dtype, (count, dim))
            starts = (offset + (column * rows + first) * dtype.itemsize for column in range(dim))
            return np.stack([self.array(start, dtype, (count,)) for start in starts], axis=1)

        def blocks(step: int) -> Iterator[Array]:
            for first in range(0, rows, step):
                yield self._narrowed(block(first, min(step, rows - first)), served, first)

        return Rows(served, shape, blocks)

    def _narrowed(self, block: Array, dtype: DType, first_row: int) -> Array:
        with np.errstate(all="ignore"):
            narrow = block.astype(dtype, copy=False)
        if block.itemsize > narrow.itemsize:
            for row, column in np.argwhere(np.isinf(narrow) & ~np.isinf(block)):
                raise self.error(
                    f"has {block[row, column]} in row {first_row + row}; it must fit float32"
                )
        return narrow
