"""The asyncio client: the calls of `sidewarp.Client`, as coroutines.

async with sidewarp.aio.connect("unix:/run/sidewarp.sock") as sw:
    outs = await asyncio.gather(*(sw.attention(q, k, v) for q in queries))
"""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Generator, Sequence
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

from sidewarp import _attention, _client, _cluster, _deadlines, _lookup, _merge
from sidewarp._arrays import TensorLike
from sidewarp._call import Call, Ping
from sidewarp._embedding import writes
from sidewarp._endpoint import Tls
from sidewarp._help import describe
from sidewarp._kv import cache, step
from sidewarp._kv.ledger import Ledger
from sidewarp._target import Route, Target

__all__ = ["Client", "KvCache", "connect"]

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _awaiting(
    build: Callable[_P, Call],
) -> Callable[Concatenate["Client", _P], Coroutine[Any, Any, Any]]:
    async def method(self: "Client", /, *args: _P.args, **kwargs: _P.kwargs) -> Any:
        return await self._run(build(*args, **kwargs))

    describe(method, build)
    return method


def _on_thread(
    blocking: Callable[Concatenate[Any, _P], _T],
) -> Callable[Concatenate["Client | KvCache", _P], Coroutine[Any, Any, _T]]:
    async def method(self: "Client | KvCache", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return await asyncio.to_thread(blocking, self._blocking, *args, **kwargs)

    functools.update_wrapper(method, blocking)
    return method


def _opening(
    blocking: Callable[Concatenate[Any, _P], cache.KvCache],
) -> Callable[Concatenate["Client | KvCache", _P], "_Opening"]:
    def method(self: "Client | KvCache", /, *args: _P.args, **kwargs: _P.kwargs) -> "_Opening":
        return _Opening(functools.partial(blocking, self._blocking, *args, **kwargs))

    functools.update_wrapper(method, blocking)
    return method


async def _run_step(route: Route, call: step.Step) -> Any:
    # Ended here, since a task can be cancelled after its future is done.
    try:
        result = await asyncio.wrap_future(route.submit(call))
    except BaseException:
        call.end(succeeded=False)
        raise
    call.end(succeeded=True)
    return result


def _stepping_one(
    build: Callable[Concatenate[Sequence[Ledger], _P], step.Step],
) -> Callable[Concatenate["KvCache", _P], Coroutine[Any, Any, Any]]:
    async def method(self: "KvCache", /, *args: _P.args, **kwargs: _P.kwargs) -> Any:
        return await _run_step(self._router, build((self._ledger,), *args, **kwargs))

    describe(method, build, skip=1)
    return method


def _stepping_many(
    build: Callable[Concatenate[Sequence[Ledger], _P], step.Step],
) -> Callable[Concatenate["Client", Sequence["KvCache"], _P], Coroutine[Any, Any, Any]]:
    async def method(
        self: "Client", caches: Sequence["KvCache"], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> Any:
        return await _run_step(self._route, build(cache.ledgers_of(caches), *args, **kwargs))

    describe(method, build)
    return method


class KvCache(cache.Handle):
    """`sidewarp.KvCache` with coroutines. `kv_cache` and `fork` give one to `async with` or await.

    A step whose task is cancelled has appended nothing.
    """

    def __init__(self, blocking: cache.KvCache) -> None:
        super().__init__(blocking._router, blocking._ledger)
        self._blocking = blocking

    attend = _stepping_one(step.attend)
    export = _on_thread(cache.KvCache.export)
    fork = _opening(cache.KvCache.fork)
    truncate = _on_thread(cache.KvCache.truncate)
    close = _on_thread(cache.KvCache.close)

    async def append(
        self, layer: int, k: TensorLike, v: TensorLike, *, timeout: float | None = None
    ) -> None:
        """Imports keys and values, [tokens, kv_heads, dim]. float8 ones are stored as they are."""
        await self.attend(layer, None, k, v, timeout=timeout)

    async def __aenter__(self) -> "KvCache":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class _Opening:
    """A cache to be opened by `async with` or by `await`."""

    def __init__(self, open_cache: Callable[[], cache.KvCache]) -> None:
        self._open = open_cache

    async def __aenter__(self) -> KvCache:
        self._cache = KvCache(await asyncio.to_thread(self._open))
        return self._cache

    async def __aexit__(self, *_: object) -> None:
        await self._cache.close()

    def __await__(self) -> Generator[Any, None, KvCache]:
        return self.__aenter__().__await__()


class Client:
    """A connection to one server or many, from `connect`. Cancelling a task cancels its op."""

    def __init__(self, target: Target, timeout: float | None) -> None:
        self._target = target
        self._route = target.route
        self._blocking = _client.Client(target)
        self._timeout = timeout

    attention = _awaiting(_attention.attention)
    lookup = _awaiting(_lookup.lookup)
    upsert = _awaiting(writes.upsert)
    update = _awaiting(writes.update)
    attend = _stepping_many(step.attend)
    kv_cache = _opening(_client.Client.kv_cache)
    merge = staticmethod(_merge.merge)  # It waits for nothing, so it is no coroutine.
    empty = _on_thread(_client.Client.empty)
    put_tables = _on_thread(_client.Client.put_tables)
    load_tables = _on_thread(_client.Client.load_tables)
    get_tables = _on_thread(_client.Client.get_tables)
    export_tables = _on_thread(_client.Client.export_tables)
    list_models = _on_thread(_client.Client.list_models)
    describe_model = _on_thread(_client.Client.describe_model)
    roll_back_model = _on_thread(_client.Client.roll_back_model)
    unload_model = _on_thread(_client.Client.unload_model)
    status = _on_thread(_client.Client.status)
    close = _on_thread(_client.Client.close)

    @property
    def transport(self) -> Literal["shm", "grpc"]:
        """Whether a lane is open at this moment; of a list, to every server."""
        return self._blocking.transport

    async def ping(self, *, timeout: float | None = None) -> float:
        """Makes a call that asks for no work, and returns the seconds that it took."""
        seconds: float = await self._run(Ping(timeout))
        return seconds

    async def _run(self, call: Call) -> Any:
        return await asyncio.wrap_future(self._route.submit(call))

    async def __aenter__(self) -> "Client":
        try:
            await asyncio.to_thread(self._target.open, _deadlines.after(self._timeout))
        except BaseException:
            self._target.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __await__(self) -> Generator[Any, None, "Client"]:
        return self.__aenter__().__await__()


def connect(
    address: str | Sequence[str] | None = None,
    *,
    transport: _client.Transport = "auto",
    cuda_ipc: bool = False,
    token: str | None = None,
    tls: Tls | None = None,
    timeout: float | None = None,
) -> Client:
    """Like `sidewarp.connect`. Use the result in `async with`, or await it."""
    return Client(_cluster.target_of(address, transport, cuda_ipc, token, tls), timeout)
