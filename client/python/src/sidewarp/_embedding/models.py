"""The calls that load, describe, export and drop models."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, get_args

from sidewarp import _deadlines, _errors, _files, _results, _wire
from sidewarp._embedding.progress import Progress, counting
from sidewarp._embedding.upload import Upload
from sidewarp._files.text_layout import TextFormat
from sidewarp._target import Load, ShardBy, Target
from sidewarp.v1 import embedding_pb2

_T = TypeVar("_T")
PerTable: TypeAlias = _T | Mapping[str, _T] | None


class ModelCalls:
    """A part of `Client`."""

    def __init__(self, target: Target) -> None:
        self._target = target

    def put_tables(
        self,
        model: str,
        tables: Mapping[str, Any],
        *,
        quantize: PerTable[str] = None,
        format: PerTable[str] = None,
        dim: PerTable[int] = None,
        keys: PerTable[Any] = None,
        capacity: PerTable[int] = None,
        in_host_memory: PerTable[bool] = None,
        cache_rows: PerTable[int] = None,
        device: str | None = None,
        keep_previous: bool = True,
        shard_by: ShardBy = "auto",
        progress: Progress = None,
        timeout: float | None = None,
    ) -> _results.ModelStatus:
        """Serves `tables` as `model`, replacing any of that name all at once.

        The options from `quantize` to `cache_rows` take a dictionary by table name, or one value
        for all the tables to which it can apply. One value of `quantize` or `keys` is for all.

        Args:
            tables: By name: [rows, dim] of floats, [rows, bytes] of uint8 that another library has
                packed, the `TableData` of `get_tables`, or `Zeros`.
            quantize: The format that the server converts floats to: "float32", "float16",
                "bfloat16", "float8_e4m3", "int8", "int4", "int2", "fbgemm_int8", "fbgemm_int4" or
                "fbgemm_int2".
            format: Of uint8 rows. "int8", "int4" and "int2" are PyTorch's prepacked rows, and the
                "fbgemm_" ones those of FBGEMM's IntNBit tables.
            dim: Of uint8 rows that are padded. By default as many elements as a row has room for.
            keys: One for each row, which makes the table keyed: 64-bit numbers, or words, which
                are looked up by their `word_keys`.
            capacity: How many keys a keyed table can hold. By default no more than it has.
            in_host_memory: For a table that is too large for the GPU.
            cache_rows: How many hot rows of such a table the GPU keeps. By default a tenth.
            device: A name from `status`. By default the server chooses.
            keep_previous: Whether the version that is replaced stays, for `roll_back_model`.
            shard_by: For a list of servers. "table" puts each table on one of them, "rows" splits
                every table over all, "auto" splits just those that exceed a server's even share,
                and "replicate" gives each server the whole model.
            progress: Whether to show a bar, or a function of the bytes done and the bytes in all.
                By default a terminal gets a bar if the load takes more than a second.
        """
        deadline = _deadlines.after(timeout)
        _errors.choose("shard_by", shard_by, dict.fromkeys(get_args(ShardBy)))
        head = _wire.serialize(
            embedding_pb2.PutTablesRequest,
            model=model,
            device=device,
            drop_previous=not keep_previous,
        )
        options = {
            "quantize": quantize,
            "format": format,
            "dim": dim,
            "keys": keys,
            "capacity": capacity,
            "in_host_memory": in_host_memory,
            "cache_rows": cache_rows,
        }
        upload = Upload(tables, options)
        with counting(progress, model, upload.size) as advance:
            load = Load(model, head, upload, shard_by, keep_previous, advance)
            return self._target.load(load, deadline)

    def load_tables(
        self,
        /,
        model: str,
        path: _files.Paths,
        *,
        tables: Sequence[str] | None = None,
        text: PerTable[TextFormat] = None,
        **options: Any,
    ) -> _results.ModelStatus:
        """Like `put_tables`, whose options it takes, streaming files on the client's side.

        Args:
            path: A safetensors file, the index or folder of a sharded one, a .npy file, or text
                vectors (GloVe, word2vec, CSV, TSV); the last two make a table named after the
                file. Or a dictionary from table names to files of one table each.
            tables: Which of the tables to load. By default all.
            text: What a text file does not show by itself.
        """
        with _files.open_tables(path, _names(tables), text) as found:
            return self.put_tables(model, found, **options)

    def get_tables(
        self,
        model: str,
        tables: Sequence[str] | None = None,
        *,
        progress: Progress = None,
        timeout: float | None = None,
    ) -> dict[str, _results.TableData]:
        """A model's rows, keys and moments as they are at one moment. Its writes wait meanwhile."""
        with self._target.export(model, _names(tables), _deadlines.after(timeout)) as export:
            return export.to_arrays(progress)

    def export_tables(
        self,
        model: str,
        path: str | os.PathLike[str],
        *,
        tables: Sequence[str] | None = None,
        progress: Progress = None,
        timeout: float | None = None,
    ) -> _results.ModelStatus:
        """Like `get_tables`, streaming into a safetensors file that `load_tables` restores."""
        if not isinstance(path, str | os.PathLike):
            raise _errors.invalid(f"path is {path!r:.80}; it must be the path of a file to write")
        with self._target.export(model, _names(tables), _deadlines.after(timeout)) as export:
            export.to_file(Path(path), progress)
            return export.model

    def describe_model(self, model: str, *, timeout: float | None = None) -> _results.ModelStatus:
        """Its versions and its tables."""
        return self._target.describe(model, _deadlines.after(timeout))

    def roll_back_model(
        self, model: str, version: int | None = None, *, timeout: float | None = None
    ) -> _results.ModelStatus:
        """Serves the previous version again, and makes the present one the previous.

        With `version`, nothing changes if that is being served already, so it is safe to repeat.
        """
        return self._target.roll_back(model, version, _deadlines.after(timeout))

    def unload_model(self, model: str, *, timeout: float | None = None) -> None:
        """Stops serving `model`, and deletes its versions from the server's data folder."""
        self._target.unload(model, _deadlines.after(timeout))


def _names(tables: Sequence[str] | None) -> list[str] | None:
    if tables is not None and (isinstance(tables, str) or not tables):
        raise _errors.invalid(f"tables is {tables!r}; it must be a list of one name or more")
    return None if tables is None else list(tables)
