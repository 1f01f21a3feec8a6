"""A fixed list of servers, which are replicas of some models and shards of others."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any

import grpc

from sidewarp._call import Call
from sidewarp._cluster import caches, export, layout, plans, statuses, versions
from sidewarp._cluster.calls import Planner
from sidewarp._cluster.members import Members
from sidewarp._embedding.export import Export
from sidewarp._errors import Error
from sidewarp._kv.calls import Create
from sidewarp._kv.leases import Leases
from sidewarp._kv.ledger import Ledger
from sidewarp._kv.step import Step
from sidewarp._results import ModelStatus, Status
from sidewarp._server import Server
from sidewarp._target import Load, Target


class ServerList(Target):
    def __init__(self, servers: Sequence[Server]) -> None:
        self.route = self
        self._by_address = {server.address: server for server in servers}
        self._members = Members(servers)
        self._runner = plans.Runner()
        self._layouts = layout.Layouts(self._members, self._runner)
        self._planner = Planner(self._members, self._layouts)
        self._cache_turns = itertools.count()

    def run(self, call: Call) -> Any:
        if isinstance(call, Step):
            return caches.owner(call.caches, self._by_address).router.run(call)
        return self._runner.run(self._planner.plan(call))

    def submit(self, call: Call) -> Future[Any]:
        if not isinstance(call, Step):
            return self._runner.submit(self._planner.plan(call), call)
        try:
            return caches.owner(call.caches, self._by_address).router.submit(call)
        except Error as error:
            return plans.failed(error)

    def open(self, deadline: float | None) -> None:
        for server in self._members.servers:
            server.open(deadline)

    def has_lanes(self) -> bool:
        return all(server.has_lanes() for server in self._members.servers)

    def close(self) -> None:
        for server in self._members.servers:
            server.close()
        self._runner.close()

    def create_cache(self, call: Create) -> tuple[Leases, Ledger]:
        if call.beside is not None:
            return caches.owner([call.beside], self._by_address).create_cache(call)
        made: tuple[Leases, Ledger] = self._runner.run(
            self._members.first_able(
                self._members.in_turn(self._cache_turns),
                lambda index: functools.partial(self._members.servers[index].create_cache, call),
                lambda error: error.code == grpc.StatusCode.RESOURCE_EXHAUSTED,
            )
        )
        return made

    def status(self, deadline: float | None) -> Status:
        return statuses.of_servers(self._members, self._members.ask_all("GetStatus", b"", deadline))

    def describe(self, model: str, deadline: float | None) -> ModelStatus:
        return statuses.of_model(self._members, *layout.survey(self._members, model, deadline))

    def load(self, load: Load, deadline: float | None) -> ModelStatus:
        return self._adopt(load.model, versions.load(self._members, load, deadline))

    def roll_back(self, model: str, version: int | None, deadline: float | None) -> ModelStatus:
        return self._adopt(model, versions.roll_back(self._members, model, version, deadline))

    def unload(self, model: str, deadline: float | None) -> None:
        versions.unload(self._members, model, deadline)
        self._layouts.remember(model, None)

    @contextlib.contextmanager
    def export(
        self, model: str, tables: list[str] | None, deadline: float | None
    ) -> Iterator[Export]:
        census, found = layout.survey(self._members, model, deadline)
        with contextlib.ExitStack() as cleanup:
            if found is None:
                server = self._members.servers[statuses.first_replica(self._members, census)]
                yield cleanup.enter_context(server.export(model, tables, deadline))
            else:
                whole = statuses.of_model(self._members, census, found)
                yield export.of_shards(self._members, found, whole, tables, deadline, cleanup)

    def _adopt(self, model: str, census: layout.Census) -> ModelStatus:
        """After this client's own switch, so that its next call reads the new version."""
        found = layout.agreed(self._members, model, census)
        self._layouts.remember(model, found)
        return statuses.of_model(self._members, census, found)
