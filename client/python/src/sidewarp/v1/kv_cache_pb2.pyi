from sidewarp.v1 import attention_pb2 as _attention_pb2
from sidewarp.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class KvCacheSpec(_message.Message):
    __slots__ = ("layers", "kv_heads", "head_dim", "value_dim", "dtype", "k_scale", "v_scale", "window", "lease_millis")
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    KV_HEADS_FIELD_NUMBER: _ClassVar[int]
    HEAD_DIM_FIELD_NUMBER: _ClassVar[int]
    VALUE_DIM_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    K_SCALE_FIELD_NUMBER: _ClassVar[int]
    V_SCALE_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    LEASE_MILLIS_FIELD_NUMBER: _ClassVar[int]
    layers: int
    kv_heads: int
    head_dim: int
    value_dim: int
    dtype: _tensor_pb2.DataType
    k_scale: float
    v_scale: float
    window: int
    lease_millis: int
    def __init__(self, layers: _Optional[int] = ..., kv_heads: _Optional[int] = ..., head_dim: _Optional[int] = ..., value_dim: _Optional[int] = ..., dtype: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., k_scale: _Optional[float] = ..., v_scale: _Optional[float] = ..., window: _Optional[int] = ..., lease_millis: _Optional[int] = ...) -> None: ...

class KvCacheInfo(_message.Message):
    __slots__ = ("id", "spec", "device", "lengths", "first_tokens", "pages")
    ID_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    FIRST_TOKENS_FIELD_NUMBER: _ClassVar[int]
    PAGES_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    spec: KvCacheSpec
    device: str
    lengths: _containers.RepeatedScalarFieldContainer[int]
    first_tokens: _containers.RepeatedScalarFieldContainer[int]
    pages: int
    def __init__(self, id: _Optional[bytes] = ..., spec: _Optional[_Union[KvCacheSpec, _Mapping]] = ..., device: _Optional[str] = ..., lengths: _Optional[_Iterable[int]] = ..., first_tokens: _Optional[_Iterable[int]] = ..., pages: _Optional[int] = ...) -> None: ...

class CreateKvCacheRequest(_message.Message):
    __slots__ = ("spec", "device", "beside")
    SPEC_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    BESIDE_FIELD_NUMBER: _ClassVar[int]
    spec: KvCacheSpec
    device: str
    beside: bytes
    def __init__(self, spec: _Optional[_Union[KvCacheSpec, _Mapping]] = ..., device: _Optional[str] = ..., beside: _Optional[bytes] = ...) -> None: ...

class CreateKvCacheResponse(_message.Message):
    __slots__ = ("cache",)
    CACHE_FIELD_NUMBER: _ClassVar[int]
    cache: KvCacheInfo
    def __init__(self, cache: _Optional[_Union[KvCacheInfo, _Mapping]] = ...) -> None: ...

class KvStep(_message.Message):
    __slots__ = ("id", "length", "queries", "new_tokens")
    ID_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    QUERIES_FIELD_NUMBER: _ClassVar[int]
    NEW_TOKENS_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    length: int
    queries: int
    new_tokens: int
    def __init__(self, id: _Optional[bytes] = ..., length: _Optional[int] = ..., queries: _Optional[int] = ..., new_tokens: _Optional[int] = ...) -> None: ...

class AttendKvCacheRequest(_message.Message):
    __slots__ = ("layer", "steps", "attention")
    LAYER_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    ATTENTION_FIELD_NUMBER: _ClassVar[int]
    layer: int
    steps: _containers.RepeatedCompositeFieldContainer[KvStep]
    attention: _attention_pb2.AttentionRequest
    def __init__(self, layer: _Optional[int] = ..., steps: _Optional[_Iterable[_Union[KvStep, _Mapping]]] = ..., attention: _Optional[_Union[_attention_pb2.AttentionRequest, _Mapping]] = ...) -> None: ...

class AttendKvCacheResponse(_message.Message):
    __slots__ = ("attention",)
    ATTENTION_FIELD_NUMBER: _ClassVar[int]
    attention: _attention_pb2.AttentionResponse
    def __init__(self, attention: _Optional[_Union[_attention_pb2.AttentionResponse, _Mapping]] = ...) -> None: ...

class ExportKvCacheRequest(_message.Message):
    __slots__ = ("id", "layer", "start", "end", "k_placement", "v_placement")
    ID_FIELD_NUMBER: _ClassVar[int]
    LAYER_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    K_PLACEMENT_FIELD_NUMBER: _ClassVar[int]
    V_PLACEMENT_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    layer: int
    start: int
    end: int
    k_placement: _tensor_pb2.Placement
    v_placement: _tensor_pb2.Placement
    def __init__(self, id: _Optional[bytes] = ..., layer: _Optional[int] = ..., start: _Optional[int] = ..., end: _Optional[int] = ..., k_placement: _Optional[_Union[_tensor_pb2.Placement, _Mapping]] = ..., v_placement: _Optional[_Union[_tensor_pb2.Placement, _Mapping]] = ...) -> None: ...

class ExportKvCacheResponse(_message.Message):
    __slots__ = ("k", "v", "start")
    K_FIELD_NUMBER: _ClassVar[int]
    V_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    k: _tensor_pb2.Tensor
    v: _tensor_pb2.Tensor
    start: int
    def __init__(self, k: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., v: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., start: _Optional[int] = ...) -> None: ...

class ForkKvCacheRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    def __init__(self, id: _Optional[bytes] = ...) -> None: ...

class ForkKvCacheResponse(_message.Message):
    __slots__ = ("cache",)
    CACHE_FIELD_NUMBER: _ClassVar[int]
    cache: KvCacheInfo
    def __init__(self, cache: _Optional[_Union[KvCacheInfo, _Mapping]] = ...) -> None: ...

class TruncateKvCacheRequest(_message.Message):
    __slots__ = ("id", "length", "layer")
    ID_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    LAYER_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    length: int
    layer: int
    def __init__(self, id: _Optional[bytes] = ..., length: _Optional[int] = ..., layer: _Optional[int] = ...) -> None: ...

class TruncateKvCacheResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DescribeKvCacheRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    def __init__(self, id: _Optional[bytes] = ...) -> None: ...

class DescribeKvCacheResponse(_message.Message):
    __slots__ = ("cache",)
    CACHE_FIELD_NUMBER: _ClassVar[int]
    cache: KvCacheInfo
    def __init__(self, cache: _Optional[_Union[KvCacheInfo, _Mapping]] = ...) -> None: ...

class RenewKvCachesRequest(_message.Message):
    __slots__ = ("ids",)
    IDS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, ids: _Optional[_Iterable[bytes]] = ...) -> None: ...

class RenewKvCachesResponse(_message.Message):
    __slots__ = ("lost",)
    LOST_FIELD_NUMBER: _ClassVar[int]
    lost: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, lost: _Optional[_Iterable[int]] = ...) -> None: ...

class CloseKvCacheRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: bytes
    def __init__(self, id: _Optional[bytes] = ...) -> None: ...

class CloseKvCacheResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
