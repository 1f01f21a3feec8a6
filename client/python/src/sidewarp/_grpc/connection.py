"""One connection to the server, and its RPCs."""

import contextlib
from collections.abc import Iterator
from typing import Any

import grpc

from sidewarp import _deadlines, _errors
from sidewarp.v1 import (
    attention_pb2,
    buffer_pb2,
    call_pb2,
    embedding_pb2,
    kv_cache_pb2,
    service_pb2,
)

_MAX_MESSAGE_BYTES = 64 << 20
_OPTIONS = (
    ("grpc.max_receive_message_length", _MAX_MESSAGE_BYTES),
    # Otherwise channels to one address share a socket.
    ("grpc.use_local_subchannel_pool", 1),
    # By default, a server that has been away for long is not tried again for two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
)
_METHODS: dict[str, tuple[str, Any]] = {
    "Attention": ("unary_unary", attention_pb2.AttentionResponse),
    "Lookup": ("unary_unary", embedding_pb2.LookupResponse),
    "Upsert": ("unary_unary", embedding_pb2.UpsertResponse),
    "Update": ("unary_unary", embedding_pb2.UpdateResponse),
    "CreateKvCache": ("unary_unary", kv_cache_pb2.CreateKvCacheResponse),
    "AttendKvCache": ("unary_unary", kv_cache_pb2.AttendKvCacheResponse),
    "ExportKvCache": ("unary_unary", kv_cache_pb2.ExportKvCacheResponse),
    "ForkKvCache": ("unary_unary", kv_cache_pb2.ForkKvCacheResponse),
    "TruncateKvCache": ("unary_unary", kv_cache_pb2.TruncateKvCacheResponse),
    "RenewKvCaches": ("unary_unary", kv_cache_pb2.RenewKvCachesResponse),
    "CloseKvCache": ("unary_unary", kv_cache_pb2.CloseKvCacheResponse),
    "Call": ("stream_stream", call_pb2.CallResponse),
    "HoldBuffer": ("unary_stream", buffer_pb2.HoldBufferResponse),
    "WriteBuffer": ("stream_unary", buffer_pb2.WriteBufferResponse),
    "ReadBuffer": ("unary_stream", buffer_pb2.ReadBufferResponse),
    "PutTables": ("stream_unary", embedding_pb2.PutTablesResponse),
    "DescribeModel": ("unary_unary", embedding_pb2.DescribeModelResponse),
    "RollBackModel": ("unary_unary", embedding_pb2.RollBackModelResponse),
    "ExportModel": ("unary_stream", embedding_pb2.ExportModelResponse),
    "UnloadModel": ("unary_unary", embedding_pb2.UnloadModelResponse),
    "GetStatus": ("unary_unary", service_pb2.GetStatusResponse),
    "Ping": ("unary_unary", call_pb2.PingResponse),
}


class Connection:
    """Dials when first used, and again after a failure. Requests are passed serialised."""

    def __init__(self, address: str) -> None:
        self._channel = grpc.insecure_channel(address, _OPTIONS)
        self._closed = False
        service = service_pb2.DESCRIPTOR.services_by_name["SidewarpService"].full_name
        self._methods = {
            name: getattr(self._channel, arity)(
                f"/{service}/{name}", response_deserializer=reply_type.FromString
            )
            for name, (arity, reply_type) in _METHODS.items()
        }

    def close(self) -> None:
        self._closed = True
        self._channel.close()

    @contextlib.contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            raise (_errors.closed() if self._closed else _errors.from_rpc(error)) from None
        except ValueError:  # How gRPC reports a closed channel.
            if self._closed:
                raise _errors.closed() from None
            raise

    def invoke(self, method: str, request: bytes | Iterator[bytes], deadline: float | None) -> Any:
        """Returns the reply, or for a stream of them the RPC, to iterate over."""
        with self.translating_errors():
            return self._methods[method](request, timeout=_deadlines.seconds_left(deadline))

    def upload(self, method: str, requests: Iterator[bytes], deadline: float | None) -> Any:
        """Like `invoke`, but raises what `requests` raises, which gRPC would log and swallow.

        The server then sees a stream that ends early.
        """
        failures: list[Exception] = []

        def until_failure() -> Iterator[bytes]:
            try:
                yield from requests
            except Exception as error:
                failures.append(error)

        try:
            return self.invoke(method, until_failure(), deadline)
        finally:
            if failures:
                raise failures[0] from None
