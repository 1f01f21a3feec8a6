"""Reads one table from a .npy file."""

import io
import math
import warnings

import numpy as np

from sidewarp import _arrays
from sidewarp._arrays import DType, Shape
from sidewarp._embedding.rows import Rows
from sidewarp._files.input_file import InputFile

MAGIC = b"\x93NUMPY"
_VERSION_END = len(MAGIC) + 2
# The format has no name for bfloat16, so ml_dtypes' is saved as two bytes of no type.
_SAVED_BFLOAT16 = np.dtype("V2")


def read(file: InputFile) -> Rows:
    shape, by_column, dtype, start = _header(file)
    if dtype.hasobject:
        raise file.error(
            "holds Python objects as a pickle, which is never loaded, since it can run code; if "
            "you trust it, save numpy.stack(numpy.load(path, allow_pickle=True)) instead"
        )
    if dtype == _SAVED_BFLOAT16:
        dtype = _arrays.BFLOAT16
    elif dtype.kind != "f" and dtype != np.uint8:
        raise file.error(f"has type {dtype}; it must hold floats, or packed rows as uint8")
    if len(shape) != 2 or min(shape) < 1:
        raise file.error(f"has shape {shape}; it must be (rows, dim), both from 1 up")
    file.require(start + math.prod(shape) * dtype.itemsize, "its array")
    return file.matrix(start, dtype, shape, by_column)


def _header(file: InputFile) -> tuple[Shape, bool, DType, int]:
    """The shape, whether the order is Fortran's, the type, and where the data starts."""
    file.require(_VERSION_END, "its header")
    major = file.read(len(MAGIC), 1)[0]
    if major not in (1, 2, 3):
        raise file.error(f"is in version {major} of the .npy format; 1, 2 and 3 are known")
    length_bytes = 2 if major == 1 else 4
    file.require(_VERSION_END + length_bytes, "its header")
    size = length_bytes + int.from_bytes(file.read(_VERSION_END, length_bytes), "little")
    file.require(_VERSION_END + size, "its header")
    formats = np.lib.format
    parse = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
    header = io.BytesIO(file.read(_VERSION_END, size))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return (*parse(header), _VERSION_END + size)
    except Exception as error:  # It is parsed as Python, which fails in many ways.
        raise file.error(f"has a damaged header: {error!s:.200}") from None
