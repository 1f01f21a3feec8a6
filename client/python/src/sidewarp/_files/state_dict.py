"""Finds the tables among a model's tensors, by TorchRec's names and by those of an export."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from sidewarp import _arrays
from sidewarp._arrays import Array
from sidewarp._embedding.rows import Rows
from sidewarp._files.input_file import InputFile
from sidewarp._files.safetensors import KEYS, MOMENTS, Tensor

_TORCHREC_NAME = re.compile(r"(?:.*\.)?embedding_bags\.(.+)\.weight", re.DOTALL)
_SCALE, _BIAS = "_qscale", "_qbias"
_TABLE_TYPES = ("F64", "F32", "F16", "BF16", "F8_E4M3", "U8")
_RULE = f"a table has two axes, and one of the types {', '.join(_TABLE_TYPES)}"
_SAMPLE_ROWS = 256


def tables(
    file: InputFile, tensors: Mapping[str, Tensor], only: Sequence[str] | None
) -> dict[str, Rows]:
    found: dict[str, Tensor] = {}
    for tensor in tensors.values():
        torchrec = _TORCHREC_NAME.fullmatch(tensor.name)
        if not torchrec and not _could_be_a_table(tensor, tensors):
            continue
        name = torchrec[1] if torchrec else tensor.name
        if name in found and (only is None or name in only):
            raise file.error(
                f"has {found[name].name!r} and {tensor.name!r}, which both name the table {name!r}"
            )
        found[name] = tensor
    if not found:
        raise file.error(f"holds no table; {_RULE}")
    for name in only or ():
        if name not in found:
            raise file.error(f"has no table {name!r}, only {list(found)}")
    return {name: _table(found[name], tensors) for name in only or found}


def _could_be_a_table(tensor: Tensor, tensors: Mapping[str, Tensor]) -> bool:
    """Biases, counters, positions and masks are passed over."""
    owner = tensor.name.removesuffix(_SCALE).removesuffix(_BIAS)
    if owner != tensor.name and owner in tensors:
        return False
    return len(tensor.shape) == 2 and tensor.word not in ("I32", "I64", "U64", "BOOL")


def _table(tensor: Tensor, tensors: Mapping[str, Tensor]) -> Rows:
    if len(tensor.shape) != 2 or tensor.word not in _TABLE_TYPES:
        raise tensor.refuse(f"{_RULE}. To leave it out, name the others in tables=")
    rows = tensor.matrix()
    scale, bias = tensors.get(tensor.name + _SCALE), tensors.get(tensor.name + _BIAS)
    if scale or bias:
        if tensor.word != "U8" or not (scale and bias and tensor.shape[1]):
            raise tensor.refuse(f"quantised rows are U8, and have both a {_SCALE} and a {_BIAS}")
        rows = _joined(rows, _factor(scale, rows), _factor(bias, rows))
    keys = _column(tensors.get(tensor.name + KEYS), rows, ("I64", "U64", "I32"))
    return dataclasses.replace(
        rows,
        keys=None if keys is None else keys.astype(_arrays.INT64, copy=False),
        moments=_column(tensors.get(tensor.name + MOMENTS), rows, ("F32",)),
        options={**rows.options, **tensor.options},
    )


def _column(tensor: Tensor | None, rows: Rows, words: Sequence[str]) -> Array | None:
    if tensor is None:
        return None
    if tensor.word not in words or tensor.shape != rows.shape[:1]:
        raise tensor.refuse(f"it must be {words[0]} [{rows.shape[0]}], one for each row")
    return tensor.array()


def _factor(tensor: Tensor, data: Rows) -> Rows:
    count = data.shape[0]
    if (tensor.word, tensor.shape) == ("U8", (count, 2)):
        return tensor.matrix()
    if tensor.word == "F16" and tensor.shape in ((count,), (count, 1)):
        return tensor.matrix((count, 1))
    raise tensor.refuse(f"it must be F16 [{count}] or [{count}, 1], or U8 [{count}, 2]")


def _joined(data: Rows, scale: Rows, bias: Rows) -> Rows:
    """FBGEMM's rows, which TorchRec has taken apart."""

    def blocks(step: int) -> Iterator[Array]:
        for parts in zip(scale.blocks(step), bias.blocks(step), data.blocks(step), strict=True):
            yield np.hstack([part.view(np.uint8) for part in parts])

    count, width = data.shape
    options = {"format": "fbgemm_int8"} if count and _is_int8(data) else {}
    return Rows(_arrays.UINT8, (count, width + 4), blocks, options=options)


def _is_int8(data: Rows) -> bool:
    """The file does not say how many bits an element has, and a wrong guess would load well.

    Each row's range is spread over all codes, so an int8 row has a byte 0 and a byte 255. A row of
    narrower codes has those only where its extremes happen to stand side by side.
    """
    block = next(data.blocks(_SAMPLE_ROWS))
    low, high = block.min(axis=1), block.max(axis=1)
    varied = low != high
    return bool(varied.any() and ((low == 0) & (high == 255))[varied].mean() > 0.9)
