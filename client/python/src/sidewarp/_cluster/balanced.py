"""A name for replicas, over which gRPC spreads calls. What has an owner goes to one of them."""

import dataclasses
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import grpc

from sidewarp import _errors
from sidewarp._call import Call
from sidewarp._cluster import caches, plans
from sidewarp._cluster.members import UNAVAILABLE, none_could
from sidewarp._embedding.export import Export
from sidewarp._embedding.writes import Write
from sidewarp._endpoint import Endpoint
from sidewarp._errors import Error
from sidewarp._grpc.transport import GrpcTransport
from sidewarp._kv.calls import Create
from sidewarp._kv.leases import Leases
from sidewarp._kv.ledger import Ledger
from sidewarp._kv.step import Step
from sidewarp._results import ModelStatus, Status
from sidewarp._router import Router
from sidewarp._server import Server
from sidewarp._target import Load, Target

_T = TypeVar("_T")
_SCHEME = re.compile(r"(dns|ipv4|ipv6):(?!\d+$)(//[^/]*/|/)?")
_MOST_ATTEMPTS = 8
# Replicas come and go, so one that has not been chosen for this long and has no cache is closed.
_IDLE_SECONDS = 3600.0


def is_name(address: str) -> bool:
    return _SCHEME.match(address) is not None


def _host_of(name: str) -> str:
    """The first, if it has several."""
    address = _SCHEME.sub("", name, count=1).split(",")[0]
    return re.sub(r":\d+$", "", address).strip("[]")


class _Transport(GrpcTransport):
    """A large call needs a held buffer, which only one server has."""

    def __init__(self, endpoint: Endpoint, run_large: Callable[[Call], Any]) -> None:
        super().__init__(endpoint)
        self._run_large = run_large

    def run(self, call: Call) -> Any:
        return super().run(call) if call.is_small() else self._run_large(call)


class BalancedName(Target):
    def __init__(self, endpoint: Endpoint, transport: str, cuda_ipc: bool) -> None:
        self._name = endpoint.address
        if cuda_ipc:
            raise _errors.invalid(
                f"address is the balanced name {self._name!r}; cuda_ipc needs a server's own"
            )
        server_name = endpoint.server_name or _host_of(self._name)
        self._endpoint = dataclasses.replace(endpoint, balanced=True, server_name=server_name)
        self._any = Server(
            Router(self._endpoint, transport, False, lambda it: _Transport(it, self._run_large))
        )
        self.route = self
        self._lock = threading.Lock()
        self._closed = False
        self._pinned: dict[str, Server] = {}
        self._chosen_at: dict[str, float] = {}

    def run(self, call: Call) -> Any:
        return self._server_for(call).router.run(call)

    def submit(self, call: Call) -> Future[Any]:
        try:
            return self._server_for(call).router.submit(call)
        except Error as error:
            return plans.failed(error)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for server in (*self._pinned.values(), self._any):
            server.close()

    def create_cache(self, call: Create) -> tuple[Leases, Ledger]:
        if call.beside is not None:
            return caches.owner([call.beside], self._pinned).create_cache(call)
        return self._on_one(lambda server: server.create_cache(call), call.deadline)

    def status(self, deadline: float | None) -> Status:
        return self._any.status(deadline)

    def describe(self, model: str, deadline: float | None) -> ModelStatus:
        return self._any.describe(model, deadline)

    def export(
        self, model: str, tables: list[str] | None, deadline: float | None
    ) -> AbstractContextManager[Export]:
        return self._any.export(model, tables, deadline)

    def load(self, load: Load, deadline: float | None) -> ModelStatus:
        raise self._refusal("a load")

    def roll_back(self, model: str, version: int | None, deadline: float | None) -> ModelStatus:
        raise self._refusal("a rollback")

    def unload(self, model: str, deadline: float | None) -> None:
        raise self._refusal("an unload")

    def _refusal(self, what: str) -> Error:
        return _errors.failed_precondition(
            f"{what} through the balanced name {self._name!r} would reach only one of its servers; "
            "let replicas load with --model, or connect to the list of their addresses"
        )

    def _server_for(self, call: Call) -> Server:
        if isinstance(call, Write):
            raise self._refusal("a write")
        return caches.owner(call.caches, self._pinned) if isinstance(call, Step) else self._any

    def _run_large(self, call: Call) -> Any:
        return self._on_one(lambda server: server.router.grpc.run(call), call.deadline)

    def _on_one(self, work: Callable[[Server], _T], deadline: float | None) -> _T:
        """Passes over servers that are dead or full."""
        failures: dict[str, Error] = {}
        for _ in range(_MOST_ATTEMPTS):
            address = self._any.connection.invoke("GetStatus", b"", deadline).address
            if not address:
                raise _errors.failed_precondition(
                    f"a server behind {self._name!r} does not know its own address, which KV "
                    "caches and large calls need; start it with --advertise HOST:PORT"
                )
            if address in failures:
                continue
            try:
                return work(self._pin(address))
            except Error as error:
                if error.code not in (UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED):
                    raise
                failures[address] = _errors.fresh(error)
        raise none_could(failures)

    def _pin(self, address: str) -> Server:
        now = time.monotonic()
        with self._lock:
            if self._closed:
                raise _errors.closed()
            self._chosen_at[address] = now
            for other, server in list(self._pinned.items()):
                if now - self._chosen_at[other] > _IDLE_SECONDS and server.leases.is_empty():
                    del self._pinned[other], self._chosen_at[other]
                    server.close()
            if address not in self._pinned:
                self._pinned[address] = Server(Router(self._endpoint.at(address), "grpc", False))
            return self._pinned[address]
