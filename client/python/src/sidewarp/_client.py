"""The blocking client."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

import numpy as np

from sidewarp import (
    _arrays,
    _attention,
    _deadlines,
    _errors,
    _lookup,
    _merge,
    _results,
)
from sidewarp._arrays import DTypeLike
from sidewarp._call import Call, Ping
from sidewarp._embedding import writes
from sidewarp._embedding.models import ModelCalls
from sidewarp._help import describe, submitting
from sidewarp._kv import cache, calls, step
from sidewarp._kv.leases import Leases
from sidewarp._kv.ledger import Ledger
from sidewarp._router import Router

_P = ParamSpec("_P")
_T = TypeVar("_T")
Transport = Literal["auto", "shm", "grpc"]
DEFAULT_ADDRESS = "127.0.0.1:7410"


def _blocking(build: Callable[_P, Call]) -> Callable[Concatenate["Client", _P], Any]:
    def method(self: "Client", /, *args: _P.args, **kwargs: _P.kwargs) -> Any:
        return self._router.run(build(*args, **kwargs))

    describe(method, build)
    return method


def _submitting(build: Callable[_P, Call]) -> Callable[Concatenate["Client", _P], Future[Any]]:
    def method(self: "Client", /, *args: _P.args, **kwargs: _P.kwargs) -> Future[Any]:
        return self._router.submit(build(*args, **kwargs))

    describe(method, build)
    return submitting(method)


def _stepping(
    build: Callable[Concatenate[Sequence[Ledger], _P], step.Step],
    send: Callable[[Router, step.Step], _T],
) -> Callable[Concatenate["Client", Sequence[cache.KvCache], _P], _T]:
    def method(
        self: "Client", caches: Sequence[cache.KvCache], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> _T:
        return send(self._router, build(cache.ledgers_of(caches), *args, **kwargs))

    describe(method, build)
    return method


class Client(ModelCalls):
    """A connection to one server, from `connect`. Any number of threads may share it.

    Every failure raises `sidewarp.Error`. Every `timeout` is in seconds.
    """

    def __init__(self, router: Router) -> None:
        super().__init__(router.grpc.connection)
        self._router = router
        self._leases = Leases(router)

    attention = _blocking(_attention.attention)
    lookup = _blocking(_lookup.lookup)
    submit_attention = _submitting(_attention.attention)
    submit_lookup = _submitting(_lookup.lookup)
    upsert = _blocking(writes.upsert)
    update = _blocking(writes.update)
    submit_upsert = _submitting(writes.upsert)
    submit_update = _submitting(writes.update)
    attend = _stepping(step.attend, step.run)
    submit_attend = submitting(_stepping(step.attend, step.submit))
    merge = staticmethod(_merge.merge)

    @property
    def transport(self) -> Literal["shm", "grpc"]:
        """Whether a lane is open at this moment."""
        return "grpc" if self._router.live_lane() is None else "shm"

    def empty(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike = "float32",
        *,
        timeout: float | None = None,
    ) -> Any:
        """An uninitialised tensor that the server reads, or as `out=` writes, without a copy.

        It is a torch tensor if `dtype` is torch's, and otherwise a NumPy array. Without a lane it
        is ordinary memory.
        """
        element = _arrays.numpy_dtype("dtype", dtype)
        sizes = tuple(np.atleast_1d(shape).tolist())
        if element not in _arrays.WIRE_TYPES:
            raise _arrays.Role(tuple(_arrays.WIRE_TYPES)).refuse("dtype", element)
        if not all(type(size) is int and size >= 0 for size in sizes):
            raise _errors.invalid(f"shape is {shape!r}; it must be whole numbers from 0 up")
        size = math.prod(sizes) * element.itemsize
        array = self._router.allocate(size, _deadlines.after(timeout)).view(element).reshape(sizes)
        return _arrays.to_torch(array) if _arrays.is_torch_dtype(dtype) else array

    def kv_cache(
        self,
        *,
        layers: int,
        kv_heads: int,
        head_dim: int,
        value_dim: int | None = None,
        dtype: DTypeLike = "bfloat16",
        k_scale: float | None = None,
        v_scale: float | None = None,
        window: int | None = None,
        lease: float | None = None,
        device: str | None = None,
        beside: cache.Handle | None = None,
        timeout: float | None = None,
    ) -> cache.KvCache:
        """Opens an empty KV cache, which is a context manager.

        Args:
            value_dim: By default `head_dim`.
            dtype: How keys and values are stored: float32, float16, bfloat16 or float8_e4m3fn.
            k_scale, v_scale: For float8, which stores x / scale. By default 1.
            window: How many tokens a query sees before its own. Older pages are freed.
            lease: The seconds that the cache outlives this client's last sign of life. By default
                60.
            device: A name from `status`. By default the server chooses.
            beside: Instead of `device`, a cache whose device to use, so that one `attend` can step
                both.
        """
        spec = cache.spec(
            dtype,
            lease,
            layers=layers,
            kv_heads=kv_heads,
            head_dim=head_dim,
            value_dim=value_dim,
            k_scale=k_scale,
            v_scale=v_scale,
            window=window,
        )
        neighbour = None if beside is None else cache.ledger_of("beside", beside)
        ledger = self._router.run(calls.Create(spec, device, neighbour, timeout))
        return cache.KvCache(self._leases, ledger, _arrays.is_torch_dtype(dtype))

    def list_models(self, *, timeout: float | None = None) -> tuple[_results.ModelStatus, ...]:
        """Describes every model that is being served."""
        return self.status(timeout=timeout).models

    def status(self, *, timeout: float | None = None) -> _results.Status:
        """Describes the server, its devices and its models."""
        reply = self._connection.invoke("GetStatus", b"", _deadlines.after(timeout))
        return _results.status(reply)

    def ping(self, *, timeout: float | None = None) -> float:
        """Makes a call that asks for no work, and returns the seconds that it took."""
        seconds: float = self._router.run(Ping(timeout))
        return seconds

    def close(self) -> None:
        """Closes its caches and fails unanswered calls with CANCELLED.

        Tensors from `empty` stay valid.
        """
        try:
            self._leases.release_all()
        finally:
            self._router.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(
    address: str = DEFAULT_ADDRESS,
    *,
    transport: Transport = "auto",
    cuda_ipc: bool = False,
    timeout: float | None = None,
) -> Client:
    """Returns a client of the server at `address`, "host:port" or "unix:PATH".

    The server need not be up yet, unless `transport` is "shm". While it is away calls fail with
    UNAVAILABLE, and when it is back they work again.

    Args:
        transport: "auto" takes the shared-memory lane on a unix address, and gRPC where there is
            no lane or it has no room. "shm" and "grpc" insist.
        cuda_ipc: Lets the server use CUDA tensors in place, if it allows that too. Otherwise they
            are copied through the host.
        timeout: For opening the lane, in seconds.
    """
    router = Router(address, transport, cuda_ipc)
    try:
        router.open_lane(_deadlines.after(timeout))
    except BaseException:
        router.close()
        raise
    return Client(router)
