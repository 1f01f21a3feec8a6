"""The asyncio client: the calls of `sidewarp.Client`, as coroutines.

async with sidewarp.aio.connect("unix:/run/sidewarp.sock") as sw:
    outs = await asyncio.gather(*(sw.attention(q, k, v) for q in queries))
"""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

from sidewarp import _attention, _client, _deadlines, _lookup
from sidewarp._call import Call, Ping
from sidewarp._router import Router

__all__ = ["Client", "connect"]

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _awaiting(
    build: Callable[_P, Call],
) -> Callable[Concatenate["Client", _P], Coroutine[Any, Any, Any]]:
    async def method(self: "Client", /, *args: _P.args, **kwargs: _P.kwargs) -> Any:
        return await self._run(build(*args, **kwargs))

    _client.describe(method, build)
    return method


def _on_thread(
    blocking: Callable[Concatenate[_client.Client, _P], _T],
) -> Callable[Concatenate["Client", _P], Coroutine[Any, Any, _T]]:
    async def method(self: "Client", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return await asyncio.to_thread(blocking, self._blocking, *args, **kwargs)

    functools.update_wrapper(method, blocking)
    return method


class Client:
    """A connection to one server, from `connect`. Cancelling a task cancels its op."""

    def __init__(self, router: Router, timeout: float | None) -> None:
        self._router = router
        self._blocking = _client.Client(router)
        self._timeout = timeout

    attention = _awaiting(_attention.attention)
    lookup = _awaiting(_lookup.lookup)
    empty = _on_thread(_client.Client.empty)
    put_tables = _on_thread(_client.Client.put_tables)
    load_tables = _on_thread(_client.Client.load_tables)
    unload_model = _on_thread(_client.Client.unload_model)
    status = _on_thread(_client.Client.status)
    close = _on_thread(_client.Client.close)

    @property
    def transport(self) -> Literal["shm", "grpc"]:
        """Whether a lane is open at this moment."""
        return self._blocking.transport

    async def ping(self, *, timeout: float | None = None) -> float:
        """Makes a call that asks for no work, and returns the seconds that it took."""
        seconds: float = await self._run(Ping(timeout))
        return seconds

    async def _run(self, call: Call) -> Any:
        return await asyncio.wrap_future(self._router.submit(call))

    async def __aenter__(self) -> "Client":
        try:
            await asyncio.to_thread(self._router.open_lane, _deadlines.after(self._timeout))
        except BaseException:
            self._router.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __await__(self) -> Generator[Any, None, "Client"]:
        return self.__aenter__().__await__()


def connect(
    address: str = _client.DEFAULT_ADDRESS,
    *,
    transport: _client.Transport = "auto",
    cuda_ipc: bool = False,
    timeout: float | None = None,
) -> Client:
    """Like `sidewarp.connect`. Use the result in `async with`, or await it."""
    return Client(Router(address, transport, cuda_ipc), timeout)
