"""Finds the load of a model that all shards hold, and remembers it."""

import contextlib
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import grpc

from sidewarp import _deadlines, _errors, _wire
from sidewarp._cluster.members import Members, is_absent
from sidewarp._cluster.plans import Runner
from sidewarp._errors import Error
from sidewarp.v1 import embedding_pb2
from sidewarp.v1.embedding_pb2 import ModelStatus, Shard, ShardedTable, TableSpec

# Each further attempt is one that a load has overtaken.
MOST_ATTEMPTS = 16
_REFRESH_PAUSE_SECONDS = 0.1
_REFRESH_SECONDS = 5.0
_SHOWN_NAMES = 8

# What each member says of a model, in the list's order.
Census: TypeAlias = Mapping[int, ModelStatus | Error]


@dataclass(frozen=True, eq=False)
class Layout:
    model: str
    load: int
    versions: tuple[int, ...]  # Each shard's own number for the load.
    tables: Mapping[str, ShardedTable]
    # A part of each table, for its format. Shards describe only the load that they serve.
    parts: Mapping[str, TableSpec]

    @property
    def version(self) -> int:
        """The number that callers see."""
        return self.versions[0]

    def table(self, field: str, name: str) -> ShardedTable:
        if (table := self.tables.get(name)) is not None:
            return table
        names = ", ".join(f'"{other}"' for other in list(self.tables)[:_SHOWN_NAMES])
        if (more := len(self.tables) - _SHOWN_NAMES) > 0:
            names += f" and {more} more"
        message = f'{field} is "{name}", which is no table of model "{self.model}"; it has {names}'
        raise Error(grpc.StatusCode.NOT_FOUND, message)


def holds_only_a_shard(outcome: object) -> bool:
    """Whether a call that was not split has reached a shard."""
    return _is_refusal(outcome, "holds only a shard")


def is_outdated(outcome: object) -> bool:
    """Whether a shard lacks the version that a layout named."""
    return _is_refusal(outcome, "version gone") or is_absent(outcome)


def _is_refusal(outcome: object, words: str) -> bool:
    return (
        isinstance(outcome, Error)
        and outcome.code == grpc.StatusCode.FAILED_PRECONDITION
        and words in outcome.message
    )


def take_census(members: Members, model: str, deadline: float | None) -> Census:
    request = _wire.serialize(embedding_pb2.DescribeModelRequest, model=model)
    return models_in(members.ask_all("DescribeModel", request, deadline))


def models_in(replies: Mapping[int, embedding_pb2.DescribeModelResponse | Error]) -> Census:
    return {index: it if isinstance(it, Error) else it.model for index, it in replies.items()}


def holders_in(census: Census) -> dict[int, ModelStatus]:
    return {index: status for index, status in census.items() if not isinstance(status, Error)}


def loads_of(status: ModelStatus) -> dict[int, tuple[Shard, int]]:
    """A member's sharded loads with its numbers for them, the one that it serves first."""
    both = ((status.shard, status.version), (status.previous_shard, status.previous_version))
    return {shard.load: (shard, version) for shard, version in both if shard.load}


def agreed(members: Members, model: str, census: Census) -> Layout | None:
    """None if the model is not sharded. Raises if it is, but no load is whole."""
    held = holders_in(census)
    if not any(status.shard.load for status in held.values()):
        return None
    if len(held) == members.count:
        for load in loads_of(held[0]):
            if all(load in loads_of(status) for status in held.values()):
                return _layout(members, model, load, held)
    if not all(status.shard.load for status in held.values()):
        return None  # Replicas are being replaced with shards.
    for index, status in held.items():
        _check_place(members, model, index, status.shard)
    members.results("shard", {index: it for index, it in census.items() if not is_absent(it)})
    for index in census.keys() - held.keys():
        raise _errors.failed_precondition(
            f"{members.name('shard', index)} lacks its part of model {model!r}: a first load is "
            "under way or has failed, or it came back without its data; load the model again"
        )
    raise _errors.failed_precondition(
        f"the shards of model {model!r} have no load in common; load it again"
    )


def _check_place(members: Members, model: str, index: int, shard: Shard) -> None:
    if (shard.index, shard.count) != (index, members.count):
        raise _errors.failed_precondition(
            f"{members.servers[index].address} holds shard {shard.index} of {shard.count} of model "
            f"{model!r}, but is number {index} in a list of {members.count}; the list must have "
            "the length and the order that it had for the load"
        )


def _layout(members: Members, model: str, load: int, held: Mapping[int, ModelStatus]) -> Layout:
    shards, versions = zip(*(loads_of(status)[load] for status in held.values()), strict=True)
    for index, shard in enumerate(shards):
        _check_place(members, model, index, shard)
    serving = (status for status in held.values() if status.shard.load == load)
    parts = {part.name: part for status in serving for part in status.tables}
    return Layout(model, load, versions, {table.name: table for table in shards[0].tables}, parts)


def survey(members: Members, model: str, deadline: float | None) -> tuple[Census, Layout | None]:
    """Members answer at different moments, so a disagreement counts only once it has lasted."""
    before = None
    for attempts_left in reversed(range(MOST_ATTEMPTS)):
        census = take_census(members, model, deadline)
        try:
            return census, agreed(members, model, census)
        except Error as error:
            now = {index: status.version for index, status in holders_in(census).items()}
            may_pass = error.code == grpc.StatusCode.FAILED_PRECONDITION and now != before
            if not (may_pass and attempts_left):
                raise
            before = now
    raise AssertionError


class Layouts:
    """Of the sharded models that a client has used. Thread-safe."""

    def __init__(self, members: Members, runner: Runner) -> None:
        self._members = members
        self._runner = runner
        self._known: dict[str, Layout] = {}
        self._lock = threading.Lock()  # Held while asking, so that no older answer wins.
        self._refreshing = threading.Lock()
        self._next_refresh = 0.0

    def known(self, model: str) -> Layout | None:
        return self._known.get(model)

    def remember(self, model: str, layout: Layout | None) -> None:
        with self._lock:
            self._store(model, layout)

    def replace(self, model: str, stale: Layout | None, deadline: float | None) -> Layout | None:
        """Asks the members, unless another call has replaced `stale` already."""
        _deadlines.acquire(self._lock, deadline)
        try:
            if self._known.get(model) is stale:
                self._store(model, survey(self._members, model, deadline)[1])
            return self._known.get(model)
        finally:
            self._lock.release()

    def replace_soon(self, stale: Layout) -> None:
        """For one that still works. Never blocks."""
        if time.monotonic() >= self._next_refresh and self._refreshing.acquire(blocking=False):
            self._runner.start(lambda: self._refresh(stale))

    def _refresh(self, stale: Layout) -> None:
        try:
            with contextlib.suppress(Error):  # A later reply will ask for it again.
                self.replace(stale.model, stale, _deadlines.after(_REFRESH_SECONDS))
        finally:
            self._next_refresh = time.monotonic() + _REFRESH_PAUSE_SECONDS
            self._refreshing.release()

    def _store(self, model: str, layout: Layout | None) -> None:
        if layout is None:
            self._known.pop(model, None)
        else:
            self._known[model] = layout
