from sidewarp.v1 import attention_pb2 as _attention_pb2
from sidewarp.v1 import embedding_pb2 as _embedding_pb2
from sidewarp.v1 import kv_cache_pb2 as _kv_cache_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CallRequest(_message.Message):
    __slots__ = ("id", "timeout_nanos", "attention", "lookup", "ping", "cancel", "attend_kv_cache", "export_kv_cache", "create_kv_cache", "fork_kv_cache", "truncate_kv_cache", "describe_kv_cache", "renew_kv_caches", "close_kv_cache", "upsert", "update")
    ID_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_NANOS_FIELD_NUMBER: _ClassVar[int]
    ATTENTION_FIELD_NUMBER: _ClassVar[int]
    LOOKUP_FIELD_NUMBER: _ClassVar[int]
    PING_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    ATTEND_KV_CACHE_FIELD_NUMBER: _ClassVar[int]
    EXPORT_KV_CACHE_FIELD_NUMBER: _ClassVar[int]
    CREATE_KV_CACHE_FIELD_NUMBER: _ClassVar[int]
    FORK_KV_CACHE_FIELD_NUMBER: _ClassVar[int]
    TRUNCATE_KV_CACHE_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_KV_CACHE_FIELD_NUMBER: _ClassVar[int]
    RENEW_KV_CACHES_FIELD_NUMBER: _ClassVar[int]
    CLOSE_KV_CACHE_FIELD_NUMBER: _ClassVar[int]
    UPSERT_FIELD_NUMBER: _ClassVar[int]
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    id: int
    timeout_nanos: int
    attention: _attention_pb2.AttentionRequest
    lookup: _embedding_pb2.LookupRequest
    ping: PingRequest
    cancel: CancelRequest
    attend_kv_cache: _kv_cache_pb2.AttendKvCacheRequest
    export_kv_cache: _kv_cache_pb2.ExportKvCacheRequest
    create_kv_cache: _kv_cache_pb2.CreateKvCacheRequest
    fork_kv_cache: _kv_cache_pb2.ForkKvCacheRequest
    truncate_kv_cache: _kv_cache_pb2.TruncateKvCacheRequest
    describe_kv_cache: _kv_cache_pb2.DescribeKvCacheRequest
    renew_kv_caches: _kv_cache_pb2.RenewKvCachesRequest
    close_kv_cache: _kv_cache_pb2.CloseKvCacheRequest
    upsert: _embedding_pb2.UpsertRequest
    update: _embedding_pb2.UpdateRequest
    def __init__(self, id: _Optional[int] = ..., timeout_nanos: _Optional[int] = ..., attention: _Optional[_Union[_attention_pb2.AttentionRequest, _Mapping]] = ..., lookup: _Optional[_Union[_embedding_pb2.LookupRequest, _Mapping]] = ..., ping: _Optional[_Union[PingRequest, _Mapping]] = ..., cancel: _Optional[_Union[CancelRequest, _Mapping]] = ..., attend_kv_cache: _Optional[_Union[_kv_cache_pb2.AttendKvCacheRequest, _Mapping]] = ..., export_kv_cache: _Optional[_Union[_kv_cache_pb2.ExportKvCacheRequest, _Mapping]] = ..., create_kv_cache: _Optional[_Union[_kv_cache_pb2.CreateKvCacheRequest, _Mapping]] = ..., fork_kv_cache: _Optional[_Union[_kv_cache_pb2.ForkKvCacheRequest, _Mapping]] = ..., truncate_kv_cache: _Optional[_Union[_kv_cache_pb2.TruncateKvCacheRequest, _Mapping]] = ..., describe_kv_cache: _Optional[_Union[_kv_cache_pb2.DescribeKvCacheRequest, _Mapping]] = ..., renew_kv_caches: _Optional[_Union[_kv_cache_pb2.RenewKvCachesRequest, _Mapping]] = ..., close_kv_cache: _Optional[_Union[_kv_cache_pb2.CloseKvCacheRequest, _Mapping]] = ..., upsert: _Optional[_Union[_embedding_pb2.UpsertRequest, _Mapping]] = ..., update: _Optional[_Union[_embedding_pb2.UpdateRequest, _Mapping]] = ...) -> None: ...

class CallResponse(_message.Message):
    __slots__ = ("id", "error", "attention", "lookup", "ping", "cancel", "attend_kv_cache", "export_kv_cache", "create_kv_cache", "fork_kv_cache", "truncate_kv_cache", "describe_kv_cache", "renew_kv_caches", "close_kv_cache", "upsert", "update")
    ID_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    ATTENTION_FIELD_NUMBER: _ClassVar[int]
    LOOKUP_FIELD_NUMBER: _ClassVar[int]
    PING_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    ATTEND_KV_CACHE_FIELD_NUMBER: _ClassVar[int]
    EXPORT_KV_CACHE_FIELD_NUMBER: _ClassVar[int]
    CREATE_KV_CACHE_FIELD_NUMBER: _ClassVar[int]
    FORK_KV_CACHE_FIELD_NUMBER: _ClassVar[int]
    TRUNCATE_KV_CACHE_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_KV_CACHE_FIELD_NUMBER: _ClassVar[int]
    RENEW_KV_CACHES_FIELD_NUMBER: _ClassVar[int]
    CLOSE_KV_CACHE_FIELD_NUMBER: _ClassVar[int]
    UPSERT_FIELD_NUMBER: _ClassVar[int]
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    id: int
    error: Error
    attention: _attention_pb2.AttentionResponse
    lookup: _embedding_pb2.LookupResponse
    ping: PingResponse
    cancel: CancelResponse
    attend_kv_cache: _kv_cache_pb2.AttendKvCacheResponse
    export_kv_cache: _kv_cache_pb2.ExportKvCacheResponse
    create_kv_cache: _kv_cache_pb2.CreateKvCacheResponse
    fork_kv_cache: _kv_cache_pb2.ForkKvCacheResponse
    truncate_kv_cache: _kv_cache_pb2.TruncateKvCacheResponse
    describe_kv_cache: _kv_cache_pb2.DescribeKvCacheResponse
    renew_kv_caches: _kv_cache_pb2.RenewKvCachesResponse
    close_kv_cache: _kv_cache_pb2.CloseKvCacheResponse
    upsert: _embedding_pb2.UpsertResponse
    update: _embedding_pb2.UpdateResponse
    def __init__(self, id: _Optional[int] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., attention: _Optional[_Union[_attention_pb2.AttentionResponse, _Mapping]] = ..., lookup: _Optional[_Union[_embedding_pb2.LookupResponse, _Mapping]] = ..., ping: _Optional[_Union[PingResponse, _Mapping]] = ..., cancel: _Optional[_Union[CancelResponse, _Mapping]] = ..., attend_kv_cache: _Optional[_Union[_kv_cache_pb2.AttendKvCacheResponse, _Mapping]] = ..., export_kv_cache: _Optional[_Union[_kv_cache_pb2.ExportKvCacheResponse, _Mapping]] = ..., create_kv_cache: _Optional[_Union[_kv_cache_pb2.CreateKvCacheResponse, _Mapping]] = ..., fork_kv_cache: _Optional[_Union[_kv_cache_pb2.ForkKvCacheResponse, _Mapping]] = ..., truncate_kv_cache: _Optional[_Union[_kv_cache_pb2.TruncateKvCacheResponse, _Mapping]] = ..., describe_kv_cache: _Optional[_Union[_kv_cache_pb2.DescribeKvCacheResponse, _Mapping]] = ..., renew_kv_caches: _Optional[_Union[_kv_cache_pb2.RenewKvCachesResponse, _Mapping]] = ..., close_kv_cache: _Optional[_Union[_kv_cache_pb2.CloseKvCacheResponse, _Mapping]] = ..., upsert: _Optional[_Union[_embedding_pb2.UpsertResponse, _Mapping]] = ..., update: _Optional[_Union[_embedding_pb2.UpdateResponse, _Mapping]] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class CancelRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: int
    def __init__(self, id: _Optional[int] = ...) -> None: ...

class CancelResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class PingRequest(_message.Message):
    __slots__ = ("payload", "reply_bytes")
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    REPLY_BYTES_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    reply_bytes: int
    def __init__(self, payload: _Optional[bytes] = ..., reply_bytes: _Optional[int] = ...) -> None: ...

class PingResponse(_message.Message):
    __slots__ = ("payload",)
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    payload: bytes
    def __init__(self, payload: _Optional[bytes] = ...) -> None: ...
