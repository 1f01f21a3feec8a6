"""The calls on a cache, apart from its steps."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import grpc

from sidewarp import _arrays, _errors, _wire
from sidewarp._call import Call, Output
from sidewarp._kv.ledger import Ledger
from sidewarp.v1 import call_pb2, kv_cache_pb2

_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.001, 0.05


def _info_bytes(layers: int) -> int:
    """The most that a KvCacheInfo takes in a reply."""
    return 512 + 10 * min(layers, 1024)


class PatientCall(Call):
    """Waits for an earlier call on its layer, which the server may run long after a timeout."""

    _pause = _SHORTEST_PAUSE_SECONDS

    def can_recover(self, error: _errors.Error) -> bool:
        return bool(error.code == grpc.StatusCode.ABORTED)

    def recover(self, error: _errors.Error, run: Callable[[Call], Any]) -> None:
        time.sleep(self._pause)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)


class Create(Call):
    KIND = "create_kv_cache"
    FIELD = call_pb2.CallRequest.CREATE_KV_CACHE_FIELD_NUMBER
    RPC = "CreateKvCache"

    def __init__(
        self, spec: bytes, device: str | None, beside: Ledger | None, timeout: float | None
    ) -> None:
        request = kv_cache_pb2.CreateKvCacheRequest
        options = _wire.serialize(request, device=device, beside=beside and beside.id)
        super().__init__(options + _wire.nest(request.SPEC_FIELD_NUMBER, spec), timeout)
        self.beside = beside
        self.reply_bytes = _info_bytes(kv_cache_pb2.KvCacheSpec.FromString(spec).layers)

    def result(self, reply: kv_cache_pb2.CreateKvCacheResponse) -> Ledger:
        return Ledger(reply.cache)


class Fork(PatientCall):
    KIND = "fork_kv_cache"
    FIELD = call_pb2.CallRequest.FORK_KV_CACHE_FIELD_NUMBER
    RPC = "ForkKvCache"

    def __init__(self, parent: Ledger, timeout: float | None) -> None:
        super().__init__(_wire.serialize(kv_cache_pb2.ForkKvCacheRequest, id=parent.id), timeout)
        self.reply_bytes = _info_bytes(len(parent.lengths))
        self._lengths = parent.lengths.copy()

    def result(self, reply: kv_cache_pb2.ForkKvCacheResponse) -> Ledger:
        child = Ledger(reply.cache)
        child.lengths = list(map(min, child.lengths, self._lengths))
        return child


class Truncate(PatientCall):
    KIND = "truncate_kv_cache"
    FIELD = call_pb2.CallRequest.TRUNCATE_KV_CACHE_FIELD_NUMBER
    RPC = "TruncateKvCache"

    def __init__(
        self, cache: Ledger, length: int, layer: int | None, timeout: float | None
    ) -> None:
        request = kv_cache_pb2.TruncateKvCacheRequest
        super().__init__(_wire.serialize(request, id=cache.id, length=length, layer=layer), timeout)


class Export(PatientCall):
    KIND = "export_kv_cache"
    FIELD = call_pb2.CallRequest.EXPORT_KV_CACHE_FIELD_NUMBER
    RPC = "ExportKvCache"

    def __init__(
        self, cache: Ledger, layer: int, start: int | None, end: int | None, timeout: float | None
    ) -> None:
        request, spec = kv_cache_pb2.ExportKvCacheRequest, cache.spec
        length = cache.length(layer)
        if start is None:
            start = max(length - spec.window, 0) if spec.HasField("window") else 0
        end = length if end is None else end
        options = _wire.serialize(request, id=cache.id, layer=layer, start=start, end=end)
        if not 0 <= start <= end <= length:
            message = f"start is {start} and end is {end}; they must rise from 0 to the layer's"
            raise _errors.Error(grpc.StatusCode.OUT_OF_RANGE, f"{message} length, {length}")
        super().__init__(options, timeout)
        rows = (int(end - start), spec.kv_heads)
        self.outputs += (
            Output("k", request.K_PLACEMENT_FIELD_NUMBER, cache.dtype, (*rows, spec.head_dim)),
            Output("v", request.V_PLACEMENT_FIELD_NUMBER, cache.dtype, (*rows, spec.value_dim)),
        )

    def result(self, reply: Any) -> list[_arrays.Tensor]:
        return [self.deliver(output) for output in self.outputs]


class Renew(Call):
    """Its result is the ids that are lost."""

    KIND = "renew_kv_caches"
    FIELD = call_pb2.CallRequest.RENEW_KV_CACHES_FIELD_NUMBER
    RPC = "RenewKvCaches"

    def __init__(self, ids: Sequence[bytes], timeout: float) -> None:
        super().__init__(_wire.serialize(kv_cache_pb2.RenewKvCachesRequest, ids=ids), timeout)
        self._ids = ids

    def result(self, reply: kv_cache_pb2.RenewKvCachesResponse) -> list[bytes]:
        return [self._ids[index] for index in reply.lost]


class Close(Call):
    KIND = "close_kv_cache"
    FIELD = call_pb2.CallRequest.CLOSE_KV_CACHE_FIELD_NUMBER
    RPC = "CloseKvCache"

    def __init__(self, cache_id: bytes, timeout: float | None) -> None:
        super().__init__(_wire.serialize(kv_cache_pb2.CloseKvCacheRequest, id=cache_id), timeout)
