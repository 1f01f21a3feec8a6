"""Takes an ExportModel stream apart, into arrays or into a safetensors file."""

import math
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import grpc
import numpy as np

from sidewarp import _arrays, _errors, _results, _wire
from sidewarp._arrays import DType, Shape
from sidewarp._embedding import progress as counter
from sidewarp._embedding.upload import stated_options
from sidewarp._files import safetensors
from sidewarp._grpc.connection import Connection
from sidewarp.v1 import embedding_pb2


@dataclass(frozen=True)
class Part:
    """A table's keys, rows or moments."""

    table: str
    suffix: str
    dtype: DType
    shape: Shape

    @property
    def size(self) -> int:
        return self.shape[0] * self.row_bytes

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


def parts_of(spec: _results.TableSpec) -> Iterator[Part]:
    if spec.keyed:
        yield Part(spec.name, safetensors.KEYS, _arrays.INT64, (spec.rows,))
    dtype = np.dtype(spec.dtype)
    yield Part(spec.name, "", dtype, (spec.rows, spec.row_bytes // dtype.itemsize))
    if spec.has_moments:
        yield Part(spec.name, safetensors.MOMENTS, _arrays.FLOAT32, (spec.rows,))


# Some of a part's bytes, with their offset in it.
Piece: TypeAlias = tuple[Part, int, memoryview]


class ExportStream:
    """A context manager, whose exit ends the RPC and so lets the model's writes go on."""

    def __init__(
        self, connection: Connection, model: str, tables: list[str] | None, deadline: float | None
    ) -> None:
        request = _wire.serialize(embedding_pb2.ExportModelRequest, model=model, tables=tables)
        self._connection = connection
        self._rpc = connection.invoke("ExportModel", request, deadline)
        first = self._next()
        self.message: embedding_pb2.ModelStatus = first.model
        self.model = _results.model_status(first.model)
        self._first_data: bytes = first.data

    def __enter__(self) -> "ExportStream":
        return self

    def __exit__(self, *_: object) -> None:
        self._rpc.cancel()

    def pieces(self) -> Iterator[Piece]:
        data = memoryview(self._first_data)
        for part in (part for spec in self.model.tables for part in parts_of(spec)):
            offset = 0
            while offset < part.size:
                data = data or memoryview(self._next().data)
                piece, data = data[: part.size - offset], data[part.size - offset :]
                yield part, offset, piece
                offset += len(piece)

    def _next(self) -> Any:
        with self._connection.translating_errors():
            message = next(self._rpc, None)
        if message is None:
            raise _errors.Error(grpc.StatusCode.DATA_LOSS, "the server ended the export early")
        return message


class Export:
    """`pieces` cover all parts of the model's tables, in any order."""

    def __init__(self, model: _results.ModelStatus, pieces: Iterator[Piece]) -> None:
        self.model = model
        self._pieces = pieces
        self._parts = [part for spec in model.tables for part in parts_of(spec)]

    def to_arrays(self, progress: counter.Progress) -> dict[str, _results.TableData]:
        arrays = {(p.table, p.suffix): np.empty(p.shape, p.dtype) for p in self._parts}
        for part, offset, piece in self._counted(progress):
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

    def to_file(self, path: Path, progress: counter.Progress) -> None:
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
                    for part, offset, piece in self._counted(progress):
                        file.seek(starts[part.table + part.suffix] + offset)
                        file.write(piece)
                    file.flush()
                    os.fsync(file.fileno())
                unfinished.replace(path)
        except OSError as error:
            raise _errors.invalid(f"{path} cannot be written: {error.strerror}") from None

    def _counted(self, progress: counter.Progress) -> Iterator[Piece]:
        total = sum(part.size for part in self._parts)
        with counter.counting(progress, self.model.name, total) as advance:
            for part, offset, piece in self._pieces:
                yield part, offset, piece
                advance(len(piece))
