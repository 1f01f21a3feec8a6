"""Turns what callers pass into NumPy arrays of the API's types, and results back."""

import ctypes
import functools
import math
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import ml_dtypes
import numpy as np
import numpy.typing as npt

from sidewarp import _errors
from sidewarp.v1 import tensor_pb2

if TYPE_CHECKING:
    import torch

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Tensor: TypeAlias = "Array | torch.Tensor"
TensorLike: TypeAlias = "npt.ArrayLike | torch.Tensor"
DTypeLike: TypeAlias = "str | type | DType | torch.dtype"

FLOAT32: DType = np.dtype(np.float32)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT8: DType = np.dtype(ml_dtypes.float8_e4m3fn)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
BOOL: DType = np.dtype(np.bool_)
_FLOAT64: DType = np.dtype(np.float64)

WIRE_TYPES = {
    FLOAT32: tensor_pb2.DATA_TYPE_FLOAT32,
    FLOAT16: tensor_pb2.DATA_TYPE_FLOAT16,
    BFLOAT16: tensor_pb2.DATA_TYPE_BFLOAT16,
    FLOAT8: tensor_pb2.DATA_TYPE_FLOAT8_E4M3,
    INT32: tensor_pb2.DATA_TYPE_INT32,
    INT64: tensor_pb2.DATA_TYPE_INT64,
    BOOL: tensor_pb2.DATA_TYPE_BOOL,
    UINT8: tensor_pb2.DATA_TYPE_UINT8,
}

# torch cannot hand these to NumPy, so they cross as integers of their size.
_CARRIERS: dict[DType, DType] = {BFLOAT16: np.dtype(np.int16), FLOAT8: np.dtype(np.int8)}
_NARROW_INTEGERS = tuple(map(np.dtype, ("int8", "uint8", "int16", "uint16", "uint32")))


@dataclass(frozen=True)
class Role:
    """The types that an argument may have."""

    native: tuple[DType, ...]  # Sent as they are.
    converted: tuple[DType, ...] = ()  # Sent as the first native type.
    converted_in_lists: tuple[DType, ...] = ()  # Likewise, where NumPy chose the type.
    for_strings: str = ""  # What to do instead of passing strings.

    @functools.cached_property
    def native_set(self) -> frozenset[DType]:
        """Comparing types that differ is slow, and hashing is not."""
        return frozenset(self.native)

    def refuse(self, name: str, dtype: object) -> _errors.Error:
        allowed = ", ".join(native.name for native in self.native)
        return _errors.invalid(f"{name} has type {dtype}; it must be one of {allowed}")


ACTIVATIONS = Role((FLOAT32, FLOAT16, BFLOAT16, FLOAT8), converted_in_lists=(_FLOAT64, INT64))
ROWS = Role((FLOAT32, FLOAT16, BFLOAT16), converted_in_lists=(_FLOAT64, INT64))
INTEGERS = Role((INT64, INT32), _NARROW_INTEGERS)
FACTORS = Role((FLOAT32,), (_FLOAT64, FLOAT16, BFLOAT16, INT32, INT64))
MASK = Role((FLOAT32, FLOAT16, BFLOAT16, BOOL), (_FLOAT64,))


def is_torch(value: object) -> TypeGuard["torch.Tensor"]:
    # Whoever has a tensor has imported torch, so we never need to.
    module = sys.modules.get("torch")
    return module is not None and isinstance(value, module.Tensor)


def is_torch_dtype(dtype: object) -> bool:
    module = sys.modules.get("torch")
    return module is not None and isinstance(dtype, module.dtype)


def plain(value: Any) -> Any:
    """The number in a tensor of one element. Anything else is left as it is."""
    is_tensor = isinstance(value, np.ndarray) or is_torch(value)
    return value.item() if is_tensor and math.prod(value.shape) == 1 else value


def refuse_as_keys(*values: object) -> None:
    """For a cached function. A torch tensor hashes by identity, though `+=` changes its value."""
    if any(map(is_torch, values)):
        raise TypeError("a tensor is not a number")


@functools.cache
def numpy_dtype(name: str, dtype: DTypeLike) -> DType:
    """The NumPy type that `dtype`, of the argument `name`, stands for."""
    spelling: Any = str(dtype).removeprefix("torch.") if is_torch_dtype(dtype) else dtype
    # The name of the tables' format. To ml_dtypes it means another type, which no op takes.
    if isinstance(dtype, str) and dtype == "float8_e4m3":
        return FLOAT8
    try:
        result: DType = np.dtype(spelling)
    except TypeError:
        raise _errors.invalid(
            f"{name} has type {dtype}, which NumPy does not know; the floats are float32, float16, "
            "bfloat16 and float8_e4m3fn"
        ) from None
    return result


@functools.cache
def torch_dtype(dtype: DType) -> "torch.dtype":
    result: torch.dtype = getattr(sys.modules["torch"], dtype.name)
    return result


def from_torch(name: str, tensor: "torch.Tensor") -> Array:
    """A view of a tensor in host memory, or a copy of any other."""
    dtype = numpy_dtype(name, tensor.dtype)
    carrier = _CARRIERS.get(dtype)
    if carrier is not None:
        tensor = tensor.view(torch_dtype(carrier))
    try:
        array = tensor.numpy()  # Several times cheaper than forcing.
    except (RuntimeError, TypeError):
        array = tensor.numpy(force=True)
    return array if carrier is None else array.view(dtype)


class _Borrowed(ctypes.c_char * (1 << 48)):  # type: ignore[misc]
    """Memory from some address on, and whoever keeps it alive."""

    __slots__ = ("owner",)


_borrow = _Borrowed.from_address


def _read_plain_torch(name: str, tensor: Any) -> Array:
    """As `from_torch`, but past torch's dispatcher, in half the time."""
    try:
        is_plain = tensor.is_cpu and tensor.is_contiguous() and not tensor.is_neg()
        address = is_plain and tensor.data_ptr()
    except RuntimeError:  # It has no storage of its own.
        address = 0
    if not address:
        return from_torch(name, tensor)
    memory = _borrow(address)
    memory.owner = tensor
    return np.ndarray(tensor.shape, numpy_dtype(name, tensor.dtype), memory)


def host_view(name: str, value: Any) -> Array | None:
    """A plain array or tensor in host memory, as an array. None for anything else."""
    if type(value) is np.ndarray:
        return value
    module = sys.modules.get("torch")
    if module is not None and type(value) is module.Tensor and value.is_cpu:
        return _read_plain_torch(name, value)
    return None


def to_torch(array: Array) -> "torch.Tensor":
    carrier = _CARRIERS.get(array.dtype)
    tensor: torch.Tensor = sys.modules["torch"].from_numpy(
        array if carrier is None else array.view(carrier)
    )
    return tensor if carrier is None else tensor.view(torch_dtype(array.dtype))


def to_host(name: str, value: TensorLike, role: Role) -> Array:
    """The argument `name` in host memory, in a native type of `role`, with any strides."""
    converted = role.converted
    module = sys.modules.get("torch")
    if module is not None and type(value) is module.Tensor:
        array = _read_plain_torch(name, value)
    elif isinstance(value, np.ndarray):
        array = value
    elif is_torch(value):
        array = from_torch(name, value)
    else:
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise _errors.invalid(f"{name} is not a rectangular array: {error}") from None
        converted += role.converted_in_lists if array.size else (array.dtype,)
    if array.dtype in role.native_set:
        return array
    dtype = array.dtype.newbyteorder("=")
    if dtype in role.native:
        return array.astype(dtype)
    if dtype not in converted:
        if value is None:
            raise _errors.invalid(f"{name} is None; it must be an array, a tensor or a list")
        if dtype.kind == "U" and role.for_strings:
            raise _errors.invalid(f"{name} holds text; {role.for_strings}")
        raise role.refuse(name, dtype)
    with np.errstate(over="ignore"):
        return array.astype(role.native[0])


def as_bytes(array: Array) -> memoryview:
    """The elements in row-major order: a view if `array` is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
