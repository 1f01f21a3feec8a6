from sidewarp.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Pooling(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    POOLING_SUM: _ClassVar[Pooling]
    POOLING_MEAN: _ClassVar[Pooling]
    POOLING_MAX: _ClassVar[Pooling]

class OnBadId(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ON_BAD_ID_ERROR: _ClassVar[OnBadId]
    ON_BAD_ID_SKIP: _ClassVar[OnBadId]
POOLING_SUM: Pooling
POOLING_MEAN: Pooling
POOLING_MAX: Pooling
ON_BAD_ID_ERROR: OnBadId
ON_BAD_ID_SKIP: OnBadId

class LookupRequest(_message.Message):
    __slots__ = ("model", "features", "feature_lines", "ids", "lengths", "offsets", "weights", "pooling", "padding_id", "on_bad_id", "out_dtype", "return_timing", "out_placement", "max_reply_bytes")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    FEATURE_LINES_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    POOLING_FIELD_NUMBER: _ClassVar[int]
    PADDING_ID_FIELD_NUMBER: _ClassVar[int]
    ON_BAD_ID_FIELD_NUMBER: _ClassVar[int]
    OUT_DTYPE_FIELD_NUMBER: _ClassVar[int]
    RETURN_TIMING_FIELD_NUMBER: _ClassVar[int]
    OUT_PLACEMENT_FIELD_NUMBER: _ClassVar[int]
    MAX_REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    model: str
    features: _containers.RepeatedScalarFieldContainer[str]
    feature_lines: str
    ids: _tensor_pb2.Tensor
    lengths: _tensor_pb2.Tensor
    offsets: _tensor_pb2.Tensor
    weights: _tensor_pb2.Tensor
    pooling: _containers.RepeatedScalarFieldContainer[Pooling]
    padding_id: int
    on_bad_id: OnBadId
    out_dtype: _tensor_pb2.DataType
    return_timing: bool
    out_placement: _tensor_pb2.Placement
    max_reply_bytes: int
    def __init__(self, model: _Optional[str] = ..., features: _Optional[_Iterable[str]] = ..., feature_lines: _Optional[str] = ..., ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., lengths: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., offsets: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., weights: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., pooling: _Optional[_Iterable[_Union[Pooling, str]]] = ..., padding_id: _Optional[int] = ..., on_bad_id: _Optional[_Union[OnBadId, str]] = ..., out_dtype: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., return_timing: _Optional[bool] = ..., out_placement: _Optional[_Union[_tensor_pb2.Placement, _Mapping]] = ..., max_reply_bytes: _Optional[int] = ...) -> None: ...

class LookupResponse(_message.Message):
    __slots__ = ("out", "skipped_ids", "model_version", "timing", "needs_room")
    OUT_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_IDS_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    NEEDS_ROOM_FIELD_NUMBER: _ClassVar[int]
    out: _tensor_pb2.Tensor
    skipped_ids: int
    model_version: int
    timing: _tensor_pb2.Timing
    needs_room: bool
    def __init__(self, out: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., skipped_ids: _Optional[int] = ..., model_version: _Optional[int] = ..., timing: _Optional[_Union[_tensor_pb2.Timing, _Mapping]] = ..., needs_room: _Optional[bool] = ...) -> None: ...

class TableSpec(_message.Message):
    __slots__ = ("name", "dtype", "rows", "dim")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: _tensor_pb2.DataType
    rows: int
    dim: int
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., rows: _Optional[int] = ..., dim: _Optional[int] = ...) -> None: ...

class PutTablesRequest(_message.Message):
    __slots__ = ("model", "tables", "device", "data")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    model: str
    tables: _containers.RepeatedCompositeFieldContainer[TableSpec]
    device: str
    data: bytes
    def __init__(self, model: _Optional[str] = ..., tables: _Optional[_Iterable[_Union[TableSpec, _Mapping]]] = ..., device: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class PutTablesResponse(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: ModelStatus
    def __init__(self, model: _Optional[_Union[ModelStatus, _Mapping]] = ...) -> None: ...

class ModelStatus(_message.Message):
    __slots__ = ("name", "version", "device", "tables", "size_bytes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: int
    device: str
    tables: _containers.RepeatedCompositeFieldContainer[TableSpec]
    size_bytes: int
    def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ..., device: _Optional[str] = ..., tables: _Optional[_Iterable[_Union[TableSpec, _Mapping]]] = ..., size_bytes: _Optional[int] = ...) -> None: ...

class UnloadModelRequest(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: str
    def __init__(self, model: _Optional[str] = ...) -> None: ...

class UnloadModelResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
