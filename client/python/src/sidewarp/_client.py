"""The blocking client."""

import inspect
import math
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Concatenate, Literal, ParamSpec

import numpy as np

from sidewarp import (
    _arrays,
    _attention,
    _deadlines,
    _errors,
    _lookup,
    _results,
    _safetensors,
    _tables,
    _wire,
)
from sidewarp._arrays import DTypeLike, TensorLike
from sidewarp._call import Call, Ping
from sidewarp._router import Router
from sidewarp.v1 import embedding_pb2

_P = ParamSpec("_P")
Transport = Literal["auto", "shm", "grpc"]
DEFAULT_ADDRESS = "127.0.0.1:7410"


def describe(method: Any, build: Callable[..., Call]) -> None:
    """Shows `help` the name, docstring and parameters of the function that builds the call."""
    this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    method.__signature__ = inspect.Signature([this, *inspect.signature(build).parameters.values()])
    method.__name__ = build.__name__
    method.__doc__ = build.__doc__


def _blocking(build: Callable[_P, Call]) -> Callable[Concatenate["Client", _P], Any]:
    def method(self: "Client", /, *args: _P.args, **kwargs: _P.kwargs) -> Any:
        return self._router.run(build(*args, **kwargs))

    describe(method, build)
    return method


def _submitting(build: Callable[_P, Call]) -> Callable[Concatenate["Client", _P], Future[Any]]:
    def method(self: "Client", /, *args: _P.args, **kwargs: _P.kwargs) -> Future[Any]:
        return self._router.submit(build(*args, **kwargs))

    describe(method, build)
    method.__name__ = f"submit_{build.__name__}"
    method.__doc__ = f"""Starts `{build.__name__}` and returns its future, without blocking.

    Leave the call's tensors alone until the future is done. Its callbacks run on the client's
    threads, and must not wait for other calls.
    """
    return method


class Client:
    """A connection to one server, from `connect`. Any number of threads may share it.

    Every failure raises `sidewarp.Error`. Every `timeout` is in seconds.
    """

    def __init__(self, router: Router) -> None:
        self._router = router

    attention = _blocking(_attention.attention)
    lookup = _blocking(_lookup.lookup)
    submit_attention = _submitting(_attention.attention)
    submit_lookup = _submitting(_lookup.lookup)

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

    def put_tables(
        self,
        model: str,
        tables: Mapping[str, TensorLike],
        *,
        device: str | None = None,
        timeout: float | None = None,
    ) -> _results.ModelStatus:
        """Serves `tables`, each [rows, dim], as `model`, replacing any of that name all at once.

        `device` is a name from `status`. By default the server chooses.
        """
        return self._upload(model, _tables.in_memory(tables), device, timeout)

    def load_tables(
        self,
        model: str,
        path: str | os.PathLike[str],
        *,
        device: str | None = None,
        timeout: float | None = None,
    ) -> _results.ModelStatus:
        """Like `put_tables`, streaming the tensors of a safetensors file on the client's side."""
        with _safetensors.open_tables(path) as tables:
            return self._upload(model, tables, device, timeout)

    def unload_model(self, model: str, *, timeout: float | None = None) -> None:
        """Stops serving `model`."""
        request = _wire.serialize(embedding_pb2.UnloadModelRequest, model=model)
        self._router.grpc.connection.invoke("UnloadModel", request, _deadlines.after(timeout))

    def status(self, *, timeout: float | None = None) -> _results.Status:
        """Describes the server, its devices and its models."""
        reply = self._router.grpc.connection.invoke("GetStatus", b"", _deadlines.after(timeout))
        return _results.status(reply)

    def ping(self, *, timeout: float | None = None) -> float:
        """Makes a call that asks for no work, and returns the seconds that it took."""
        seconds: float = self._router.run(Ping(timeout))
        return seconds

    def close(self) -> None:
        """Fails unanswered calls with CANCELLED. Tensors from `empty` stay valid."""
        self._router.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _upload(
        self, model: str, tables: list[_tables.Table], device: str | None, timeout: float | None
    ) -> _results.ModelStatus:
        requests = _tables.messages(model, tables, device)
        connection = self._router.grpc.connection
        reply = connection.upload("PutTables", requests, _deadlines.after(timeout))
        return _results.model_status(reply.model)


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
