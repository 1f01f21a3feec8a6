"""One connection to the server, and its RPCs."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import grpc

from sidewarp import _deadlines, _errors
from sidewarp._endpoint import Endpoint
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
    # By default, a server that is back at another address under its name goes unseen for 30 s.
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # A machine that dies closes no connection, so calls would wait for it for ever.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
)
_SERVICE = service_pb2.DESCRIPTOR.services_by_name["SidewarpService"].full_name
_STATELESS = ("Attention", "Lookup", "Ping", "GetStatus", "DescribeModel", "ExportModel")
_BALANCING = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "methodConfig": [
        {
            "name": [{"service": _SERVICE, "method": method} for method in _STATELESS],
            "retryPolicy": {
                "maxAttempts": 5,
                "initialBackoff": "0.01s",
                "maxBackoff": "0.2s",
                "backoffMultiplier": 3,
                # A server that is stopping cancels calls.
                "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"],
            },
        }
    ],
}
_BALANCED_OPTIONS = (
    ("grpc.service_config", json.dumps(_BALANCING)),
    ("grpc.service_config_disable_resolution", 1),
    # By default a call of more than 256 KiB is not retried.
    ("grpc.per_rpc_retry_buffer_size", _MAX_MESSAGE_BYTES),
)
_SIGNS_OF_ABSENCE = ("connection refused", "no such file")
_SIGNS_OF_HANGING_UP = ("handshake", "closed", "reset", "pipe", "peer", "ssl")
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


def _channel(endpoint: Endpoint) -> grpc.Channel:
    options: list[tuple[str, object]] = [*_OPTIONS]
    if endpoint.balanced:
        options += _BALANCED_OPTIONS
    if not endpoint.uses_tls:
        return grpc.insecure_channel(endpoint.address, options)
    if endpoint.server_name:
        options.append(("grpc.ssl_target_name_override", endpoint.server_name))
    return grpc.secure_channel(endpoint.address, endpoint.credentials, options)


def _with_advice(error: _errors.Error, endpoint: Endpoint) -> _errors.Error:
    """gRPC says how a connection failed, and not what to do about it."""
    words = error.message.lower()
    if "failed to connect" not in words:
        return error
    if any(sign in words for sign in _SIGNS_OF_ABSENCE):
        advice = (
            f"no server listens at {endpoint.address}; start sidewarp-server, or connect to the "
            "address of its --listen"
        )
    elif endpoint.is_unix or not any(sign in words for sign in _SIGNS_OF_HANGING_UP):
        return error
    elif not endpoint.uses_tls:
        advice = "the server hung up at once; if it uses TLS, connect with tls=sidewarp.Tls(...)"
    else:
        advice = (
            "the TLS handshake failed; the server must use TLS, with a valid certificate from "
            "tls.ca for its address or tls.server_name, and may want tls.cert and tls.key"
        )
    return _errors.Error(error.code, f"{advice} ({error.message})")


class Connection:
    """Dials when first used, and again after a failure. Requests are passed serialised."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._channel = _channel(endpoint)
        # As metadata, since gRPC sends call credentials over TLS only.
        self._metadata = (
            (("authorization", f"Bearer {endpoint.token}"),) if endpoint.token else None
        )
        self._closed = False
        self._methods = {
            name: getattr(self._channel, arity)(
                f"/{_SERVICE}/{name}", response_deserializer=reply_type.FromString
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
            if self._closed:
                raise _errors.closed() from None
            raise _with_advice(_errors.from_rpc(error), self._endpoint) from None
        except ValueError:  # How gRPC reports a closed channel.
            if self._closed:
                raise _errors.closed() from None
            raise

    def invoke(self, method: str, request: bytes | Iterator[bytes], deadline: float | None) -> Any:
        """Returns the reply, or for a stream of them the RPC, to iterate over."""
        with self.translating_errors():
            return self._methods[method](request, _deadlines.seconds_left(deadline), self._metadata)

    def start(self, method: str, request: bytes | Iterator[bytes], deadline: float | None) -> Any:
        """Returns the RPC at once, as a future for `finish`. REQUIRES: it has a single reply."""
        with self.translating_errors():
            left = _deadlines.seconds_left(deadline)
            return self._methods[method].future(request, left, self._metadata)

    def finish(self, rpc: grpc.Future) -> Any:
        with self.translating_errors():
            try:
                return rpc.result()
            except grpc.FutureCancelledError:
                raise _errors.closed() from None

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
