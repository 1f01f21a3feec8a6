"""The blocking client."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

import numpy as np

from sidewarp import (
    _arrays,
    _attention,
    _cluster,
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
from sidewarp._endpoint import Tls
from sidewarp._help import describe, submitting
from sidewarp._kv import cache, calls, step
from sidewarp._kv.ledger import Ledger
from sidewarp._target import Route, Target

_P = ParamSpec("_P")
_T = TypeVar("_T")
Transport = Literal["auto", "shm", "grpc"]


def _blocking(build: Callable[_P, Call]) -> Callable[Concatenate["Client", _P], Any]:
    def method(self: "Client", /, *args: _P.args, **kwargs: _P.kwargs) -> Any:
        return self._route.run(build(*args, **kwargs))

    describe(method, build)
    return method


def _submitting(build: Callable[_P, Call]) -> Callable[Concatenate["Client", _P], Future[Any]]:
    def method(self: "Client", /, *args: _P.args, **kwargs: _P.kwargs) -> Future[Any]:
        return self._route.submit(build(*args, **kwargs))

    describe(method, build)
    return submitting(method)


def _stepping(
    build: Callable[Concatenate[Sequence[Ledger], _P], step.Step],
    send: Callable[[Route, step.Step], _T],
) -> Callable[Concatenate["Client", Sequence[cache.KvCache], _P], _T]:
    def method(
        self: "Client", caches: Sequence[cache.KvCache], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> _T:
        return send(self._route, build(cache.ledgers_of(caches), *args, **kwargs))

    describe(method, build)
    return method


class Client(ModelCalls):
    """A connection to one server or many, from `connect`. Any number of threads may share it.

    Every failure raises `sidewarp.Error`. Every `timeout` is in seconds.
    """

    def __init__(self, target: Target) -> None:
        if not isinstance(target, Target):
            raise _errors.invalid(f"a Client is made by connect: sidewarp.connect({target!r})")
        super().__init__(target)
        self._route = target.route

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
        """Whether a lane is open at this moment; of a list, to every server."""
        return "shm" if self._target.has_lanes() else "grpc"

    def empty(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike = "float32",
        *,
        timeout: float | None = None,
    ) -> Any:
        """An uninitialised tensor that the server reads, or as `out=` writes, without a copy.

        It is a torch tensor if `dtype` is torch's, and otherwise a NumPy array. Without a lane,
        or with many servers, it is ordinary memory.
        """
        element = _arrays.numpy_dtype("dtype", dtype)
        sizes = tuple(np.atleast_1d(shape).tolist())
        if element not in _arrays.WIRE_TYPES:
            raise _arrays.Role(tuple(_arrays.WIRE_TYPES)).refuse("dtype", element)
        if not all(type(size) is int and size >= 0 for size in sizes):
            raise _errors.invalid(f"shape is {shape!r}; it must be whole numbers from 0 up")
        size = math.prod(sizes) * element.itemsize
        array = self._target.allocate(size, _deadlines.after(timeout)).view(element).reshape(sizes)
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
            beside: Instead of `device`, a cache whose server and device to use, so that one
                `attend` can step both.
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
        leases, ledger = self._target.create_cache(calls.Create(spec, device, neighbour, timeout))
        return cache.KvCache(leases, ledger, _arrays.is_torch_dtype(dtype))

    def list_models(self, *, timeout: float | None = None) -> tuple[_results.ModelStatus, ...]:
        """Describes every model that is being served."""
        return self.status(timeout=timeout).models

    def status(self, *, timeout: float | None = None) -> _results.Status:
        """Describes the server, its devices and its models."""
        return self._target.status(_deadlines.after(timeout))

    def ping(self, *, timeout: float | None = None) -> float:
        """Makes a call that asks for no work, and returns the seconds that it took."""
        seconds: float = self._route.run(Ping(timeout))
        return seconds

    def close(self) -> None:
        """Closes its caches and fails unanswered calls with CANCELLED.

        Tensors from `empty` stay valid.
        """
        self._target.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(
    address: str | Sequence[str] | None = None,
    *,
    transport: Transport = "auto",
    cuda_ipc: bool = False,
    token: str | None = None,
    tls: Tls | None = None,
    timeout: float | None = None,
) -> Client:
    """Returns a client of the server at `address`, "host:port" or "unix:PATH".

    The server need not be up yet, unless `transport` is "shm". While it is away calls fail with
    UNAVAILABLE, and when it is back they work again.

    Args:
        address: Or a list of such, whose servers are replicas or shards. Or a name for replicas
            that gRPC balances: "dns:///host:port" or "ipv4:a:port,b:port". By default
            $SIDEWARP_ADDRESS, or else "127.0.0.1:7410".
        transport: "auto" takes the shared-memory lane on a unix address, and gRPC where there is
            no lane or it has no room. "shm" and "grpc" insist.
        cuda_ipc: Lets the server use CUDA tensors in place, if it allows that too. Otherwise they
            are copied through the host.
        token: For a server with --token-file. By default $SIDEWARP_TOKEN.
        tls: For a server with --tls-cert; a unix address needs none. By default what
            $SIDEWARP_CLIENT_TLS_CA, _CERT, _KEY and _SERVER_NAME say, if any is set.
        timeout: For opening the lane, in seconds.
    """
    target = _cluster.target_of(address, transport, cuda_ipc, token, tls)
    try:
        target.open(_deadlines.after(timeout))
    except BaseException:
        target.close()
        raise
    return Client(target)
