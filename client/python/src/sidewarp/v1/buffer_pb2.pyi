from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class HoldBufferRequest(_message.Message):
    __slots__ = ("size", "cuda_ipc")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    CUDA_IPC_FIELD_NUMBER: _ClassVar[int]
    size: int
    cuda_ipc: CudaIpcMemory
    def __init__(self, size: _Optional[int] = ..., cuda_ipc: _Optional[_Union[CudaIpcMemory, _Mapping]] = ...) -> None: ...

class CudaIpcMemory(_message.Message):
    __slots__ = ("device_uuid", "memory_handle", "event_handle")
    DEVICE_UUID_FIELD_NUMBER: _ClassVar[int]
    MEMORY_HANDLE_FIELD_NUMBER: _ClassVar[int]
    EVENT_HANDLE_FIELD_NUMBER: _ClassVar[int]
    device_uuid: bytes
    memory_handle: bytes
    event_handle: bytes
    def __init__(self, device_uuid: _Optional[bytes] = ..., memory_handle: _Optional[bytes] = ..., event_handle: _Optional[bytes] = ...) -> None: ...

class HoldBufferResponse(_message.Message):
    __slots__ = ("buffer", "size")
    BUFFER_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    buffer: int
    size: int
    def __init__(self, buffer: _Optional[int] = ..., size: _Optional[int] = ...) -> None: ...

class WriteBufferRequest(_message.Message):
    __slots__ = ("buffer", "offset", "data")
    BUFFER_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    buffer: int
    offset: int
    data: bytes
    def __init__(self, buffer: _Optional[int] = ..., offset: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class WriteBufferResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ReadBufferRequest(_message.Message):
    __slots__ = ("buffer", "offset", "size")
    BUFFER_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    buffer: int
    offset: int
    size: int
    def __init__(self, buffer: _Optional[int] = ..., offset: _Optional[int] = ..., size: _Optional[int] = ...) -> None: ...

class ReadBufferResponse(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...
