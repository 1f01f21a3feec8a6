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
    POOLING_NONE: _ClassVar[Pooling]
    POOLING_COUNT: _ClassVar[Pooling]

class OnBadId(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ON_BAD_ID_ERROR: _ClassVar[OnBadId]
    ON_BAD_ID_SKIP: _ClassVar[OnBadId]

class RowFormat(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ROW_FORMAT_UNSPECIFIED: _ClassVar[RowFormat]
    ROW_FORMAT_FLOAT32: _ClassVar[RowFormat]
    ROW_FORMAT_FLOAT16: _ClassVar[RowFormat]
    ROW_FORMAT_BFLOAT16: _ClassVar[RowFormat]
    ROW_FORMAT_FLOAT8_E4M3: _ClassVar[RowFormat]
    ROW_FORMAT_INT8: _ClassVar[RowFormat]
    ROW_FORMAT_INT4: _ClassVar[RowFormat]
    ROW_FORMAT_INT2: _ClassVar[RowFormat]
    ROW_FORMAT_FBGEMM_INT8: _ClassVar[RowFormat]
    ROW_FORMAT_FBGEMM_INT4: _ClassVar[RowFormat]
    ROW_FORMAT_FBGEMM_INT2: _ClassVar[RowFormat]

class Optimizer(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OPTIMIZER_ROWWISE_ADAGRAD: _ClassVar[Optimizer]
    OPTIMIZER_SGD: _ClassVar[Optimizer]
POOLING_SUM: Pooling
POOLING_MEAN: Pooling
POOLING_MAX: Pooling
POOLING_NONE: Pooling
POOLING_COUNT: Pooling
ON_BAD_ID_ERROR: OnBadId
ON_BAD_ID_SKIP: OnBadId
ROW_FORMAT_UNSPECIFIED: RowFormat
ROW_FORMAT_FLOAT32: RowFormat
ROW_FORMAT_FLOAT16: RowFormat
ROW_FORMAT_BFLOAT16: RowFormat
ROW_FORMAT_FLOAT8_E4M3: RowFormat
ROW_FORMAT_INT8: RowFormat
ROW_FORMAT_INT4: RowFormat
ROW_FORMAT_INT2: RowFormat
ROW_FORMAT_FBGEMM_INT8: RowFormat
ROW_FORMAT_FBGEMM_INT4: RowFormat
ROW_FORMAT_FBGEMM_INT2: RowFormat
OPTIMIZER_ROWWISE_ADAGRAD: Optimizer
OPTIMIZER_SGD: Optimizer

class LookupRequest(_message.Message):
    __slots__ = ("model", "features", "feature_lines", "ids", "lengths", "offsets", "weights", "pooling", "padding_id", "on_bad_id", "out_dtype", "return_timing", "out_placement", "max_reply_bytes", "once", "keep_ids", "model_version")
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
    ONCE_FIELD_NUMBER: _ClassVar[int]
    KEEP_IDS_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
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
    once: _containers.RepeatedScalarFieldContainer[int]
    keep_ids: bool
    model_version: int
    def __init__(self, model: _Optional[str] = ..., features: _Optional[_Iterable[str]] = ..., feature_lines: _Optional[str] = ..., ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., lengths: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., offsets: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., weights: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., pooling: _Optional[_Iterable[_Union[Pooling, str]]] = ..., padding_id: _Optional[int] = ..., on_bad_id: _Optional[_Union[OnBadId, str]] = ..., out_dtype: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., return_timing: _Optional[bool] = ..., out_placement: _Optional[_Union[_tensor_pb2.Placement, _Mapping]] = ..., max_reply_bytes: _Optional[int] = ..., once: _Optional[_Iterable[int]] = ..., keep_ids: _Optional[bool] = ..., model_version: _Optional[int] = ...) -> None: ...

class LookupResponse(_message.Message):
    __slots__ = ("out", "skipped_ids", "model_version", "timing", "needs_room", "unknown_ids", "kept_ids", "superseded")
    OUT_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_IDS_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    NEEDS_ROOM_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_IDS_FIELD_NUMBER: _ClassVar[int]
    KEPT_IDS_FIELD_NUMBER: _ClassVar[int]
    SUPERSEDED_FIELD_NUMBER: _ClassVar[int]
    out: _tensor_pb2.Tensor
    skipped_ids: int
    model_version: int
    timing: _tensor_pb2.Timing
    needs_room: bool
    unknown_ids: int
    kept_ids: int
    superseded: bool
    def __init__(self, out: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., skipped_ids: _Optional[int] = ..., model_version: _Optional[int] = ..., timing: _Optional[_Union[_tensor_pb2.Timing, _Mapping]] = ..., needs_room: _Optional[bool] = ..., unknown_ids: _Optional[int] = ..., kept_ids: _Optional[int] = ..., superseded: _Optional[bool] = ...) -> None: ...

class UpsertRequest(_message.Message):
    __slots__ = ("model", "table", "ids", "rows", "token", "model_version", "return_timing")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    RETURN_TIMING_FIELD_NUMBER: _ClassVar[int]
    model: str
    table: str
    ids: _tensor_pb2.Tensor
    rows: _tensor_pb2.Tensor
    token: bytes
    model_version: int
    return_timing: bool
    def __init__(self, model: _Optional[str] = ..., table: _Optional[str] = ..., ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., rows: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., token: _Optional[bytes] = ..., model_version: _Optional[int] = ..., return_timing: _Optional[bool] = ...) -> None: ...

class UpsertResponse(_message.Message):
    __slots__ = ("model_version", "repeated", "new_keys", "timing")
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    REPEATED_FIELD_NUMBER: _ClassVar[int]
    NEW_KEYS_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    model_version: int
    repeated: bool
    new_keys: int
    timing: _tensor_pb2.Timing
    def __init__(self, model_version: _Optional[int] = ..., repeated: _Optional[bool] = ..., new_keys: _Optional[int] = ..., timing: _Optional[_Union[_tensor_pb2.Timing, _Mapping]] = ...) -> None: ...

class UpdateRequest(_message.Message):
    __slots__ = ("model", "features", "feature_lines", "ids", "lengths", "offsets", "weights", "pooling", "padding_id", "on_bad_id", "once", "kept_ids", "grads", "optimizer", "lr", "eps", "seed", "token", "model_version", "return_timing")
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
    ONCE_FIELD_NUMBER: _ClassVar[int]
    KEPT_IDS_FIELD_NUMBER: _ClassVar[int]
    GRADS_FIELD_NUMBER: _ClassVar[int]
    OPTIMIZER_FIELD_NUMBER: _ClassVar[int]
    LR_FIELD_NUMBER: _ClassVar[int]
    EPS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    RETURN_TIMING_FIELD_NUMBER: _ClassVar[int]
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
    once: _containers.RepeatedScalarFieldContainer[int]
    kept_ids: int
    grads: _tensor_pb2.Tensor
    optimizer: Optimizer
    lr: float
    eps: float
    seed: int
    token: bytes
    model_version: int
    return_timing: bool
    def __init__(self, model: _Optional[str] = ..., features: _Optional[_Iterable[str]] = ..., feature_lines: _Optional[str] = ..., ids: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., lengths: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., offsets: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., weights: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., pooling: _Optional[_Iterable[_Union[Pooling, str]]] = ..., padding_id: _Optional[int] = ..., on_bad_id: _Optional[_Union[OnBadId, str]] = ..., once: _Optional[_Iterable[int]] = ..., kept_ids: _Optional[int] = ..., grads: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., optimizer: _Optional[_Union[Optimizer, str]] = ..., lr: _Optional[float] = ..., eps: _Optional[float] = ..., seed: _Optional[int] = ..., token: _Optional[bytes] = ..., model_version: _Optional[int] = ..., return_timing: _Optional[bool] = ...) -> None: ...

class UpdateResponse(_message.Message):
    __slots__ = ("model_version", "repeated", "skipped_ids", "unknown_ids", "timing")
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    REPEATED_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_IDS_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_IDS_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    model_version: int
    repeated: bool
    skipped_ids: int
    unknown_ids: int
    timing: _tensor_pb2.Timing
    def __init__(self, model_version: _Optional[int] = ..., repeated: _Optional[bool] = ..., skipped_ids: _Optional[int] = ..., unknown_ids: _Optional[int] = ..., timing: _Optional[_Union[_tensor_pb2.Timing, _Mapping]] = ...) -> None: ...

class TableSpec(_message.Message):
    __slots__ = ("name", "dtype", "rows", "dim", "format", "row_bytes", "store_as", "keyed", "capacity", "in_host_memory", "cache_rows", "has_moments", "zeros")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    ROW_BYTES_FIELD_NUMBER: _ClassVar[int]
    STORE_AS_FIELD_NUMBER: _ClassVar[int]
    KEYED_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_FIELD_NUMBER: _ClassVar[int]
    IN_HOST_MEMORY_FIELD_NUMBER: _ClassVar[int]
    CACHE_ROWS_FIELD_NUMBER: _ClassVar[int]
    HAS_MOMENTS_FIELD_NUMBER: _ClassVar[int]
    ZEROS_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: _tensor_pb2.DataType
    rows: int
    dim: int
    format: RowFormat
    row_bytes: int
    store_as: RowFormat
    keyed: bool
    capacity: int
    in_host_memory: bool
    cache_rows: int
    has_moments: bool
    zeros: bool
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., rows: _Optional[int] = ..., dim: _Optional[int] = ..., format: _Optional[_Union[RowFormat, str]] = ..., row_bytes: _Optional[int] = ..., store_as: _Optional[_Union[RowFormat, str]] = ..., keyed: _Optional[bool] = ..., capacity: _Optional[int] = ..., in_host_memory: _Optional[bool] = ..., cache_rows: _Optional[int] = ..., has_moments: _Optional[bool] = ..., zeros: _Optional[bool] = ...) -> None: ...

class PutTablesRequest(_message.Message):
    __slots__ = ("model", "tables", "device", "drop_previous", "shard", "data")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    DROP_PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    model: str
    tables: _containers.RepeatedCompositeFieldContainer[TableSpec]
    device: str
    drop_previous: bool
    shard: Shard
    data: bytes
    def __init__(self, model: _Optional[str] = ..., tables: _Optional[_Iterable[_Union[TableSpec, _Mapping]]] = ..., device: _Optional[str] = ..., drop_previous: _Optional[bool] = ..., shard: _Optional[_Union[Shard, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class PutTablesResponse(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: ModelStatus
    def __init__(self, model: _Optional[_Union[ModelStatus, _Mapping]] = ...) -> None: ...

class ModelStatus(_message.Message):
    __slots__ = ("name", "version", "device", "tables", "size_bytes", "host_bytes", "previous_version", "writes", "failure", "shard", "previous_shard")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    HOST_BYTES_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_VERSION_FIELD_NUMBER: _ClassVar[int]
    WRITES_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_SHARD_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: int
    device: str
    tables: _containers.RepeatedCompositeFieldContainer[TableSpec]
    size_bytes: int
    host_bytes: int
    previous_version: int
    writes: int
    failure: str
    shard: Shard
    previous_shard: Shard
    def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ..., device: _Optional[str] = ..., tables: _Optional[_Iterable[_Union[TableSpec, _Mapping]]] = ..., size_bytes: _Optional[int] = ..., host_bytes: _Optional[int] = ..., previous_version: _Optional[int] = ..., writes: _Optional[int] = ..., failure: _Optional[str] = ..., shard: _Optional[_Union[Shard, _Mapping]] = ..., previous_shard: _Optional[_Union[Shard, _Mapping]] = ...) -> None: ...

class Shard(_message.Message):
    __slots__ = ("load", "index", "count", "tables")
    LOAD_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    load: int
    index: int
    count: int
    tables: _containers.RepeatedCompositeFieldContainer[ShardedTable]
    def __init__(self, load: _Optional[int] = ..., index: _Optional[int] = ..., count: _Optional[int] = ..., tables: _Optional[_Iterable[_Union[ShardedTable, _Mapping]]] = ...) -> None: ...

class ShardedTable(_message.Message):
    __slots__ = ("name", "rows", "dim", "keyed", "shard")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    KEYED_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    name: str
    rows: int
    dim: int
    keyed: bool
    shard: int
    def __init__(self, name: _Optional[str] = ..., rows: _Optional[int] = ..., dim: _Optional[int] = ..., keyed: _Optional[bool] = ..., shard: _Optional[int] = ...) -> None: ...

class DescribeModelRequest(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: str
    def __init__(self, model: _Optional[str] = ...) -> None: ...

class DescribeModelResponse(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: ModelStatus
    def __init__(self, model: _Optional[_Union[ModelStatus, _Mapping]] = ...) -> None: ...

class RollBackModelRequest(_message.Message):
    __slots__ = ("model", "version")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    model: str
    version: int
    def __init__(self, model: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class RollBackModelResponse(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: ModelStatus
    def __init__(self, model: _Optional[_Union[ModelStatus, _Mapping]] = ...) -> None: ...

class ExportModelRequest(_message.Message):
    __slots__ = ("model", "tables")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    model: str
    tables: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, model: _Optional[str] = ..., tables: _Optional[_Iterable[str]] = ...) -> None: ...

class ExportModelResponse(_message.Message):
    __slots__ = ("model", "data")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    model: ModelStatus
    data: bytes
    def __init__(self, model: _Optional[_Union[ModelStatus, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class UnloadModelRequest(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: str
    def __init__(self, model: _Optional[str] = ...) -> None: ...

class UnloadModelResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
