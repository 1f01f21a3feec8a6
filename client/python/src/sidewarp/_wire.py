"""Builds requests as bytes.

Serialised messages merge when they are concatenated. So constant parts can be cached, and a
tensor's data is copied once, where a message object would copy it three times.
"""

import functools
from typing import Any

from sidewarp import _arrays, _deadlines, _errors
from sidewarp._arrays import Array, DType, Shape
from sidewarp.v1 import call_pb2, tensor_pb2

_CACHED_PARTS = 4096
_LENGTH_DELIMITED = 2
_ID_TAG = bytes([call_pb2.CallRequest.ID_FIELD_NUMBER << 3])
_TIMEOUT_TAG = bytes([call_pb2.CallRequest.TIMEOUT_NANOS_FIELD_NUMBER << 3])


def varint(number: int) -> bytes:
    """REQUIRES: `number` is at least 0."""
    groups = []
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)


@functools.lru_cache(_CACHED_PARTS)
def prefix(field: int, size: int) -> bytes:
    """What stands before the `size` bytes of a message or bytes field."""
    return varint(field << 3 | _LENGTH_DELIMITED) + varint(size)


def serialize(message_type: Any, **fields: object) -> bytes:
    """Serialises a message of callers' values, and names any that its field cannot hold."""
    try:
        data: bytes = message_type(**fields).SerializeToString()
    except (TypeError, ValueError) as error:
        if len(fields) > 1:
            return b"".join(serialize(message_type, **{name: fields[name]}) for name in fields)
        [(name, value)] = fields.items()
        raise _errors.invalid(f"{name} is {value!r}: {error}") from None
    return data


def nest(field: int, message: bytes) -> bytes:
    """A field that holds the serialised `message`."""
    return prefix(field, len(message)) + message


def _field(field: int, message: Any) -> bytes:
    return nest(field, message.SerializeToString())


@functools.lru_cache(_CACHED_PARTS)
def placement(field: int, buffer: int, offset: int, size: int) -> bytes:
    return _field(field, tensor_pb2.Placement(buffer=buffer, offset=offset, size=size))


@functools.lru_cache(_CACHED_PARTS)
def placed_tensor(
    field: int, dtype: DType, shape: Shape, buffer: int, offset: int, size: int
) -> bytes:
    where = tensor_pb2.Placement(buffer=buffer, offset=offset, size=size)
    tensor = tensor_pb2.Tensor(dtype=_arrays.WIRE_TYPES[dtype], shape=shape, placement=where)
    return _field(field, tensor)


def inline_tensor(field: int, array: Array) -> tuple[bytes, memoryview]:
    """Two parts to be joined."""
    tensor = tensor_pb2.Tensor(dtype=_arrays.WIRE_TYPES[array.dtype], shape=array.shape)
    head = tensor.SerializeToString() + prefix(tensor_pb2.Tensor.DATA_FIELD_NUMBER, array.nbytes)
    return prefix(field, len(head) + array.nbytes) + head, _arrays.as_bytes(array)


def call_request(call_id: int, deadline: float | None, field: int, body: bytes) -> bytes:
    """A CallRequest whose `field` is the serialised message `body`."""
    head = _ID_TAG + varint(call_id) if call_id else b""
    if deadline is not None and (left := _deadlines.seconds_left(deadline)):
        head += _TIMEOUT_TAG + varint(int(left * 1e9) + 1)
    return head + prefix(field, len(body)) + body
