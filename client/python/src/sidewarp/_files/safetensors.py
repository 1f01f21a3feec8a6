"""The safetensors format, alone or sharded with an index.

The safetensors package maps the file and hands out whole copies, needs torch for bfloat16, and
cannot write a tensor a piece at a time.
"""

import contextlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from sidewarp import _arrays, _errors
from sidewarp._arrays import Array, DType, Shape
from sidewarp._embedding.rows import Rows
from sidewarp._files.input_file import InputFile

_SIZE_BYTES = 8
# Beside a table T, an exported file has T.keys, T.moments, and T's options in its metadata.
KEYS, MOMENTS = ".keys", ".moments"
_METADATA, _OPTIONS = "__metadata__", "sidewarp.tables"
_OPTION_TYPES = {
    "format": str,
    "dim": int,
    "capacity": int,
    "in_host_memory": bool,
    "cache_rows": int,
}
_MAX_HEADER_BYTES = 100_000_000  # The format's own limit.
_TYPES: dict[str, DType] = {
    "F64": np.dtype(np.float64),
    "F32": _arrays.FLOAT32,
    "F16": _arrays.FLOAT16,
    "BF16": _arrays.BFLOAT16,
    "F8_E4M3": _arrays.FLOAT8,
    "U8": _arrays.UINT8,
    "I32": _arrays.INT32,
    "I64": _arrays.INT64,
    "U64": np.dtype(np.uint64),
}


@dataclass(frozen=True)
class Tensor:
    file: InputFile
    name: str
    word: str  # Its type, as the format spells it.
    shape: Shape
    start: int
    options: Mapping[str, Any]

    def matrix(self, shape: Shape | None = None) -> Rows:
        return self.file.matrix(self.start, _TYPES[self.word], shape or self.shape)

    def array(self) -> Array:
        return self.file.array(self.start, _TYPES[self.word], self.shape)

    def refuse(self, rule: str) -> _errors.Error:
        return self.file.error(f"has {self.name!r} as {self.word} {list(self.shape)}; {rule}")


def starts_one(start: bytes) -> bool:
    size = int.from_bytes(start[:_SIZE_BYTES], "little")
    return start[_SIZE_BYTES : _SIZE_BYTES + 1] == b"{" and size <= _MAX_HEADER_BYTES


def model_in(folder: Path) -> Path:
    """The folder's index, or else its only safetensors file."""
    found = list(folder.glob("*.safetensors.index.json")) or list(folder.glob("*.safetensors"))
    if len(found) != 1:
        raise _errors.invalid(
            f"{folder} is a directory with {sorted(path.name for path in found)}; it must hold "
            "one *.safetensors.index.json or one *.safetensors, or else name the file itself"
        )
    return found[0]


def read(file: InputFile) -> dict[str, Tensor]:
    file.require(_SIZE_BYTES + 1, "the start of its header")
    start = file.read(0, _SIZE_BYTES + 1)
    if not starts_one(start):
        raise file.error("is not a safetensors file, which starts with a length and a JSON header")
    size = int.from_bytes(start[:_SIZE_BYTES], "little")
    file.require(_SIZE_BYTES + size, "its header")
    header = _json_object(file, file.read(_SIZE_BYTES, size))
    options = _options(file, header.pop(_METADATA, None))
    return {
        name: _tensor(file, _SIZE_BYTES + size, name, entry, options.get(name, {}))
        for name, entry in header.items()
    }


def read_shards(index: InputFile, stack: contextlib.ExitStack) -> dict[str, Tensor]:
    homes = _json_object(index, index.read(0, index.size)).get("weight_map")
    if not isinstance(homes, dict):
        raise index.error("is JSON but no safetensors index, which has a weight_map")
    shards: dict[str, dict[str, Tensor]] = {}
    for name, home in homes.items():
        if not isinstance(home, str) or "\0" in home or PurePath(home).name != home:
            raise index.error(f"puts {name!r} in {home!r}; a shard must be a file beside the index")
        if home not in shards:
            shards[home] = read(InputFile(index.path.parent / home, stack))
        if name not in shards[home]:
            raise index.error(f"puts {name!r} in {home}, which does not hold it")
    return {name: shards[home][name] for name, home in homes.items()}


def lay_out(
    tensors: Sequence[tuple[str, DType, Shape]], options: Mapping[str, Mapping[str, Any]]
) -> tuple[bytes, dict[str, int]]:
    """The start of a file, and where each tensor's data belongs in it."""
    words = {dtype: word for word, dtype in _TYPES.items()}
    header: dict[str, Any] = {_METADATA: {_OPTIONS: json.dumps(options)}}
    begins, end = {}, 0
    # The widest elements first, which aligns them all: the format allows no gaps.
    for name, dtype, shape in sorted(tensors, key=lambda tensor: -tensor[1].itemsize):
        if name in header:
            raise _errors.invalid(f"the file would have {name!r} twice; export its tables apart")
        begins[name] = end
        end += math.prod(shape) * dtype.itemsize
        header[name] = {"dtype": words[dtype], "shape": shape, "data_offsets": [begins[name], end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % _SIZE_BYTES)
    start = len(text).to_bytes(_SIZE_BYTES, "little") + text
    return start, {name: len(start) + begin for name, begin in begins.items()}


def _json_object(file: InputFile, text: str | bytes) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise file.error(f"has a damaged header: {error}") from None
    if not isinstance(value, dict):
        raise file.error(f"has a damaged header: {value!r:.200} is no JSON object")
    return value


def _options(file: InputFile, metadata: object) -> dict[str, dict[str, Any]]:
    text = metadata.get(_OPTIONS) if isinstance(metadata, dict) else None
    result = {}
    for name, stated in _json_object(file, "{}" if text is None else str(text)).items():
        if not isinstance(stated, dict) or any(
            type(stated[key]) is not kind for key, kind in _OPTION_TYPES.items() if key in stated
        ):
            raise file.error(f"has a damaged header: {_OPTIONS} gives {name!r} {stated!r:.200}")
        result[name] = {key: stated[key] for key in _OPTION_TYPES if key in stated}
    return result


def _tensor(
    file: InputFile, data_start: int, name: str, entry: object, options: Mapping[str, Any]
) -> Tensor:
    match entry:
        case {"dtype": str(word), "shape": [*shape], "data_offsets": [int(begin), int(end)]} if all(
            type(number) is int and 0 <= number < 2**63 for number in (*shape, begin)
        ):
            pass
        case _:
            raise file.error(f"has a damaged header: {name!r} is {entry!r:.200}")
    if word in _TYPES and end - begin != (size := math.prod(shape) * _TYPES[word].itemsize):
        raise file.error(
            f"has a damaged header: {name!r} has {end - begin} bytes, "
            f"but its shape {shape} needs {size}"
        )
    file.require(data_start + end, f"tensor {name!r}")
    return Tensor(file, name, word, tuple(shape), data_start + begin, options)
