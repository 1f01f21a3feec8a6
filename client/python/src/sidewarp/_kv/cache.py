"""The blocking handle to a cache."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Concatenate, ParamSpec, TypeVar

import grpc

from sidewarp import _arrays, _errors, _wire
from sidewarp._arrays import DTypeLike, TensorLike
from sidewarp._help import describe, submitting
from sidewarp._kv import calls, repeat, step
from sidewarp._kv.leases import PATIENCE_SECONDS, Leases
from sidewarp._kv.ledger import Ledger, busy
from sidewarp._router import Router
from sidewarp.v1 import kv_cache_pb2

_P = ParamSpec("_P")
_T = TypeVar("_T")
_UNANSWERED = (
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.UNAVAILABLE,
)


class Handle:
    """What the blocking and the asyncio cache share."""

    def __init__(self, router: Router, ledger: Ledger) -> None:
        self._router = router
        self._ledger = ledger

    @property
    def lengths(self) -> tuple[int, ...]:
        """How many tokens have been appended to each layer."""
        return tuple(self._ledger.lengths)

    @property
    def device(self) -> str:
        """Where it is, as `Client.status` names devices."""
        return self._ledger.device

    @property
    def address(self) -> str:
        """Of the server that holds it."""
        return self._ledger.address


def ledger_of(name: str, cache: object) -> Ledger:
    if isinstance(cache, Handle):
        return cache._ledger
    raise _errors.invalid(f"{name} is a {type(cache).__name__}; it must be a cache from kv_cache")


def ledgers_of(caches: object) -> list[Ledger]:
    if not isinstance(caches, Sequence):
        raise _errors.invalid(f"caches is a {type(caches).__name__}; it must be a list of caches")
    return [ledger_of("an item of caches", cache) for cache in caches]


def _stepping(
    build: Callable[Concatenate[Sequence[Ledger], _P], step.Step],
    call: Callable[[Router, Ledger, tuple[Any, ...], dict[str, Any]], _T],
) -> Callable[Concatenate[Handle, _P], _T]:
    """A method that takes the arguments of `build`, and hands them to `call`."""

    def method(self: Handle, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return call(self._router, self._ledger, args, kwargs)

    describe(method, build, skip=1)
    return method


def _submit(
    router: Router, cache: Ledger, args: tuple[Any, ...], options: dict[str, Any]
) -> Future[Any]:
    return step.submit(router, step.attend((cache,), *args, **options))


class KvCache(Handle):
    """Keys and values on one of the server's devices, from `Client.kv_cache`.

    It lasts until it is closed or garbage-collected, or its client is closed. If the server
    restarts, or hears nothing for a whole lease, calls raise NOT_FOUND: "cache lost". Threads may
    share it, but a layer takes one append at a time.
    """

    def __init__(self, leases: Leases, ledger: Ledger, wants_torch: bool) -> None:
        super().__init__(leases.router, ledger)
        self._leases = leases
        self._wants_torch = wants_torch
        leases.keep(ledger)

    attend = _stepping(step.attend, repeat.attend)
    submit_attend = submitting(_stepping(step.attend, _submit))

    def append(
        self, layer: int, k: TensorLike, v: TensorLike, *, timeout: float | None = None
    ) -> None:
        """Imports keys and values, [tokens, kv_heads, dim]. float8 ones are stored as they are."""
        step.run(self._router, step.attend((self._ledger,), layer, None, k, v, timeout=timeout))

    def export(
        self,
        layer: int,
        start: int | None = None,
        end: int | None = None,
        *,
        timeout: float | None = None,
    ) -> tuple[Any, Any]:
        """A layer's k and v as they are stored, [tokens, kv_heads, dim], in host memory.

        They are torch tensors if the cache's dtype was torch's. By default they are all tokens, or
        those in the cache's window.
        """
        k, v = self._router.run(calls.Export(self._ledger, layer, start, end, timeout))
        return (_arrays.to_torch(k), _arrays.to_torch(v)) if self._wants_torch else (k, v)

    def fork(self, *, timeout: float | None = None) -> "KvCache":
        """A new cache with the same contents. The two share pages until they append to them."""
        child = self._router.run(calls.Fork(self._ledger, timeout))
        return KvCache(self._leases, child, self._wants_torch)

    def truncate(self, length: int, *, timeout: float | None = None) -> None:
        """Drops the tokens from `length` on, in every layer.

        If the server gives no answer this raises, but the tokens count as dropped.
        """
        if length is None:  # The wire would take it for 0.
            raise _errors.invalid("length is None; it must be how many tokens to keep")
        ledger = self._ledger
        call = calls.Truncate(ledger, length, None, timeout)
        layers = range(len(ledger.lengths))
        counts = False
        try:
            for layer in layers:
                if not ledger.claim(layer, call):
                    raise busy(layer)
            most = max(ledger.lengths)
            if not 0 <= length <= most:
                message = f"length is {length}; it must be from 0 to the cache's length, {most}"
                raise _errors.Error(grpc.StatusCode.OUT_OF_RANGE, message)
            counts = True
            self._router.run(call)
        except _errors.Error as error:
            counts = error.code in _UNANSWERED
            raise
        finally:
            if counts:
                ledger.lengths[:] = [min(own, int(length)) for own in ledger.lengths]
            for layer in layers:
                ledger.release(layer, call)

    def close(self, *, timeout: float | None = PATIENCE_SECONDS) -> None:
        """Frees its pages. If the server cannot be told, the end of the lease does that."""
        self._leases.release([self._ledger.id], timeout)

    def __enter__(self) -> "KvCache":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def spec(dtype: DTypeLike, lease: float | None, **fields: object) -> bytes:
    """A serialised KvCacheSpec. The server checks the numbers."""
    element = _arrays.numpy_dtype("dtype", dtype)
    if element not in _arrays.ACTIVATIONS.native:
        raise _arrays.ACTIVATIONS.refuse("dtype", element)
    try:
        millis = None if lease is None else math.ceil(lease * 1000)
    except (TypeError, ValueError, OverflowError):
        raise _errors.invalid(f"lease is {lease!r}; it must be a number of seconds") from None
    wire_type = _arrays.WIRE_TYPES[element]
    return _wire.serialize(kv_cache_pb2.KvCacheSpec, dtype=wire_type, lease_millis=millis, **fields)
