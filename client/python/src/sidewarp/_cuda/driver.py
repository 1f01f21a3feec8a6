"""The few calls of the CUDA driver that sharing memory needs and PyTorch does not offer."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import NamedTuple

_HANDLE_BYTES = 64
_UUID_BYTES = 16
# CUpointer_attribute
_CONTEXT, _BUFFER_ID, _RANGE_START_ADDR, _RANGE_SIZE = 1, 7, 11, 12
_ALLOCATION_ATTRIBUTES = (ctypes.c_int * 4)(_CONTEXT, _BUFFER_ID, _RANGE_START_ADDR, _RANGE_SIZE)


class DriverError(Exception):
    pass


class Allocation(NamedTuple):
    """A whole cudaMalloc. `id` is never used again in this process, though the address may be."""

    context: int
    id: int
    address: int
    size: int


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise DriverError(str(error)) from None


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_library(), function)(*arguments):
        name = ctypes.c_char_p()
        _library().cuGetErrorName(status, ctypes.byref(name))
        raise DriverError(f"{function} failed: {name.value.decode() if name.value else status}")


@contextlib.contextmanager
def _current(context: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", ctypes.c_void_p(context))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


def allocation_at(address: int) -> Allocation:
    """All zeros if there is none."""
    count = len(_ALLOCATION_ATTRIBUTES)
    values = (ctypes.c_uint64 * count)()
    first = ctypes.addressof(values)
    targets = (ctypes.c_void_p * count)(*range(first, first + ctypes.sizeof(values), 8))
    _call(
        "cuPointerGetAttributes", count, _ALLOCATION_ATTRIBUTES, targets, ctypes.c_uint64(address)
    )
    return Allocation(*values)


def export(allocation: Allocation) -> tuple[bytes, bytes]:
    """Returns the UUID of the allocation's device, and its IPC handle."""
    device = ctypes.c_int()
    uuid = ctypes.create_string_buffer(_UUID_BYTES)
    handle = ctypes.create_string_buffer(_HANDLE_BYTES)
    with _current(allocation.context):
        _call("cuIpcGetMemHandle", handle, ctypes.c_uint64(allocation.address))
        _call("cuCtxGetDevice", ctypes.byref(device))
        _call("cuDeviceGetUuid_v2", uuid, device)
    return uuid.raw, handle.raw
