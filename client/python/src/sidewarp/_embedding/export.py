"""Takes an ExportModel stream apart, into arrays or into a safetensors file."""

import math
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from sidewarp import _arrays, _errors, _results
from sidewarp._arrays import DType, Shape
from sidewarp._embedding import progress as counter
from sidewarp._embedding.upload import stated_options
from sidewarp._files import safetensors
from sidewarp._grpc.connection import Connection


@dataclass(frozen=True)
class _Part:
    """A table's keys, rows or moments."""

    table: str
    suffix: str
    dtype: DType
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def _parts(spec: _results.TableSpec) -> Iterator[_Part]:
    if spec.keyed:
        yield _Part(spec.name, safetensors.KEYS, _arrays.INT64, (spec.rows,))
    dtype = np.dtype(spec.dtype)
    yield _Part(spec.name, "", dtype, (spec.rows, spec.row_bytes // dtype.itemsize))
    if spec.has_moments:
        yield _Part(spec.name, safetensors.MOMENTS, _arrays.FLOAT32, (spec.rows,))


class Export:
    """A context manager, whose exit ends the RPC and so lets the model's writes go on."""

    def __init__(
        self,
        connection: Connection,
        request: bytes,
        progress: counter.Progress,
        deadline: float | None,
    ) -> None:
        self._connection = connection
        self._progress = progress
        self._rpc = connection.invoke("ExportModel", request, deadline)
        first = self._next()
        self.model = _results.model_status(first.model)
        self._first_data: bytes = first.data
        self._parts = [part for spec in self.model.tables for part in _parts(spec)]

    def __enter__(self) -> "Export":
        return self

    def __exit__(self, *_: object) -> None:
        self._rpc.cancel()

    def to_arrays(self) -> dict[str, _results.TableData]:
        arrays = {(p.table, p.suffix): np.empty(p.shape, p.dtype) for p in self._parts}
        for part, offset, piece in self._pieces():
            _arrays.as_bytes(arrays[part.table, part.suffix])[offset : offset + len(piece)] = piece
        return {
            spec.name: _results.TableData(
                spec,
                arrays[spec.name, ""],
                arrays.get((spec.name, safetensors.KEYS)),
                arrays.get((spec.name, safetensors.MOMENTS)),
            )
            for spec in self.model.tables
        }

    def to_file(self, path: Path) -> None:
        """`path` is replaced only once the new file is whole."""
        header, starts = safetensors.lay_out(
            [(part.table + part.suffix, part.dtype, part.shape) for part in self._parts],
            {spec.name: stated_options(spec) for spec in self.model.tables},
        )
        try:
            with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
                unfinished = Path(folder) / path.name
                with unfinished.open("wb") as file:
                    file.write(header)
                    for part, offset, piece in self._pieces():
                        file.seek(starts[part.table + part.suffix] + offset)
                        file.write(piece)
                    file.flush()
                    os.fsync(file.fileno())
                unfinished.replace(path)
        except OSError as error:
            raise _errors.invalid(f"{path} cannot be written: {error.strerror}") from None

    def _next(self) -> Any:
        with self._connection.translating_errors():
            message = next(self._rpc, None)
        if message is None:
            raise _errors.Error(grpc.StatusCode.DATA_LOSS, "the server ended the export early")
        return message

    def _pieces(self) -> Iterator[tuple[_Part, int, memoryview]]:
        """Each with its offset in its part."""
        total = sum(part.size for part in self._parts)
        data = memoryview(self._first_data)
        with counter.counting(self._progress, self.model.name, total) as advance:
            for part in self._parts:
                offset = 0
                while offset < part.size:
                    data = data or memoryview(self._next().data)
                    piece, data = data[: part.size - offset], data[part.size - offset :]
                    yield part, offset, piece
                    offset += len(piece)
                    advance(len(piece))
