from sidewarp.v1 import call_pb2 as _call_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class LaneHello(_message.Message):
    __slots__ = ("version", "size", "lane", "token")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    LANE_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    version: int
    size: int
    lane: int
    token: str
    def __init__(self, version: _Optional[int] = ..., size: _Optional[int] = ..., lane: _Optional[int] = ..., token: _Optional[str] = ...) -> None: ...

class LaneWelcome(_message.Message):
    __slots__ = ("error", "version", "buffer", "size", "space_offset")
    ERROR_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    BUFFER_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    SPACE_OFFSET_FIELD_NUMBER: _ClassVar[int]
    error: _call_pb2.Error
    version: int
    buffer: int
    size: int
    space_offset: int
    def __init__(self, error: _Optional[_Union[_call_pb2.Error, _Mapping]] = ..., version: _Optional[int] = ..., buffer: _Optional[int] = ..., size: _Optional[int] = ..., space_offset: _Optional[int] = ...) -> None: ...
