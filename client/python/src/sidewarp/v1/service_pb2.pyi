from sidewarp.v1 import attention_pb2 as _attention_pb2
from sidewarp.v1 import buffer_pb2 as _buffer_pb2
from sidewarp.v1 import call_pb2 as _call_pb2
from sidewarp.v1 import embedding_pb2 as _embedding_pb2
from sidewarp.v1 import kv_cache_pb2 as _kv_cache_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class GetStatusRequest(_message.Message):
    __slots__ = ("with_metrics",)
    WITH_METRICS_FIELD_NUMBER: _ClassVar[int]
    with_metrics: bool
    def __init__(self, with_metrics: _Optional[bool] = ...) -> None: ...

class GetStatusResponse(_message.Message):
    __slots__ = ("version", "devices", "models", "host_table_bytes", "host_table_bytes_limit", "durable", "address", "metrics")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    HOST_TABLE_BYTES_FIELD_NUMBER: _ClassVar[int]
    HOST_TABLE_BYTES_LIMIT_FIELD_NUMBER: _ClassVar[int]
    DURABLE_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    version: str
    devices: _containers.RepeatedCompositeFieldContainer[DeviceStatus]
    models: _containers.RepeatedCompositeFieldContainer[_embedding_pb2.ModelStatus]
    host_table_bytes: int
    host_table_bytes_limit: int
    durable: bool
    address: str
    metrics: str
    def __init__(self, version: _Optional[str] = ..., devices: _Optional[_Iterable[_Union[DeviceStatus, _Mapping]]] = ..., models: _Optional[_Iterable[_Union[_embedding_pb2.ModelStatus, _Mapping]]] = ..., host_table_bytes: _Optional[int] = ..., host_table_bytes_limit: _Optional[int] = ..., durable: _Optional[bool] = ..., address: _Optional[str] = ..., metrics: _Optional[str] = ...) -> None: ...

class DeviceStatus(_message.Message):
    __slots__ = ("name", "model", "backend", "reason", "failure", "queued_requests", "table_bytes", "table_bytes_limit", "launched_requests", "launches", "kv_page_bytes", "kv_pages_used", "kv_pages_free", "kv_caches")
    NAME_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    QUEUED_REQUESTS_FIELD_NUMBER: _ClassVar[int]
    TABLE_BYTES_FIELD_NUMBER: _ClassVar[int]
    TABLE_BYTES_LIMIT_FIELD_NUMBER: _ClassVar[int]
    LAUNCHED_REQUESTS_FIELD_NUMBER: _ClassVar[int]
    LAUNCHES_FIELD_NUMBER: _ClassVar[int]
    KV_PAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    KV_PAGES_USED_FIELD_NUMBER: _ClassVar[int]
    KV_PAGES_FREE_FIELD_NUMBER: _ClassVar[int]
    KV_CACHES_FIELD_NUMBER: _ClassVar[int]
    name: str
    model: str
    backend: str
    reason: str
    failure: str
    queued_requests: int
    table_bytes: int
    table_bytes_limit: int
    launched_requests: int
    launches: int
    kv_page_bytes: int
    kv_pages_used: int
    kv_pages_free: int
    kv_caches: int
    def __init__(self, name: _Optional[str] = ..., model: _Optional[str] = ..., backend: _Optional[str] = ..., reason: _Optional[str] = ..., failure: _Optional[str] = ..., queued_requests: _Optional[int] = ..., table_bytes: _Optional[int] = ..., table_bytes_limit: _Optional[int] = ..., launched_requests: _Optional[int] = ..., launches: _Optional[int] = ..., kv_page_bytes: _Optional[int] = ..., kv_pages_used: _Optional[int] = ..., kv_pages_free: _Optional[int] = ..., kv_caches: _Optional[int] = ...) -> None: ...
