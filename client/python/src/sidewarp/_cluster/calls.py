"""The plans of a list's calls: who gets them, and what happens when a model changes meanwhile."""

import copy
import functools
import itertools
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from sidewarp import _errors
from sidewarp._call import Call
from sidewarp._cluster import plans, shard_lookup, shard_writes
from sidewarp._cluster.bags import Bags
from sidewarp._cluster.layout import (
    MOST_ATTEMPTS,
    Layout,
    Layouts,
    holds_only_a_shard,
    is_outdated,
)
from sidewarp._cluster.members import UNAVAILABLE, Members, is_absent, none_could
from sidewarp._cluster.plans import Plan, Task
from sidewarp._embedding.writes import Update, Upsert, Write
from sidewarp._errors import Error
from sidewarp._lookup import LookupCall
from sidewarp.v1 import embedding_pb2 as pb

_T = TypeVar("_T")


class _LayoutChanged(Exception):
    """What failed under the remembered layout may work under the present one."""


class _Switching(Exception):
    """A write has met a server that serves another load than was thought."""


@functools.lru_cache(1024)
def _lookup_request(options: bytes) -> pb.LookupRequest:
    request: pb.LookupRequest = pb.LookupRequest.FromString(options)
    return request


def _write_request(call: Write) -> Any:
    return (pb.UpsertRequest if isinstance(call, Upsert) else pb.UpdateRequest).FromString(
        call.options
    )


class Planner:
    """A model counts as unsharded until a member says otherwise, so replicas cost no question."""

    def __init__(self, members: Members, layouts: Layouts) -> None:
        self._members = members
        self._layouts = layouts
        self._turns = itertools.count()

    def plan(self, call: Call) -> Plan[Any]:
        if isinstance(call, LookupCall):
            return self._lookup(call)
        if isinstance(call, Write):
            return self._write(call)
        return self._on_any(call)

    def _on_any(
        self, call: Call, passes_over: Callable[[Error], bool] = lambda _: False
    ) -> Plan[Any]:
        def task_for(index: int) -> Task:
            if isinstance(call, LookupCall):
                call.replica = index
            return self._members.servers[index].router, call

        return self._members.first_able(self._members.in_turn(self._turns), task_for, passes_over)

    def _replace(self, model: str, stale: Layout | None, call: Call) -> Plan[Any]:
        return plans.one(lambda: self._layouts.replace(model, stale, call.deadline))

    def _checked(self, layout: Layout, call: Call, check: Callable[[], _T]) -> Plan[_T]:
        """A call that does not fit `layout` may be meant for a load that this client has missed."""
        outcome = plans.outcome_of(check)
        if not isinstance(outcome, Error):
            return outcome
        [now] = yield [lambda: self._layouts.replace(layout.model, layout, call.deadline)]
        if isinstance(now, Error) or (now is not None and now.versions == layout.versions):
            raise _errors.fresh(outcome)
        raise _LayoutChanged

    def _lookup(self, call: LookupCall) -> Plan[Any]:
        request = _lookup_request(call.options)
        for attempt in range(MOST_ATTEMPTS):
            layout = self._layouts.known(request.model)
            try:
                if layout is not None:
                    return (yield from self._look_up_shards(layout, request, call))
                if attempt == 0:
                    return (yield from self._on_any(call, is_absent))
                # Some members have become shards of a load that is not whole yet.
                return (
                    yield from self._on_any(call, lambda e: is_absent(e) or holds_only_a_shard(e))
                )
            except _LayoutChanged:
                continue
            except Error as error:
                if not holds_only_a_shard(error):
                    raise
            yield from self._replace(request.model, None, call)
        raise _errors.unavailable(f"model {request.model!r} changes faster than it can be read")

    def _look_up_shards(
        self, layout: Layout, request: pb.LookupRequest, call: LookupCall
    ) -> Plan[Any]:
        def check() -> Bags:
            bags = Bags(layout, request, call)
            if request.keep_ids:
                bags.check_trainable("keep_ids: ")
            return bags

        bags = yield from self._checked(layout, call, check)
        try:
            result, superseded = yield from shard_lookup.lookup(self._members, bags, call)
        except Error as error:
            if not is_outdated(error):
                raise
            yield from self._replace(layout.model, layout, call)
            raise _LayoutChanged from None
        if superseded:
            self._layouts.replace_soon(layout)
        return result

    def _write(self, call: Write) -> Plan[Any]:
        request = _write_request(call)
        model, wanted = request.model, request.model_version
        kept = call.kept if isinstance(call, Update) else None
        replica = kept.replica if kept and kept.replica in range(self._members.count) else None
        if wanted and replica is None and self._layouts.known(model) is None:
            # With its own number, shard 0 would take the whole write.
            yield from self._replace(model, None, call)
        patience = time.monotonic() + call.retry_seconds
        for attempt in itertools.count():
            layout = self._layouts.known(model)
            try:
                if layout is None:
                    return (yield from self._write_replicas(call, replica))
                return (yield from self._write_shards(layout, wanted, call))
            except _LayoutChanged:
                continue
            except _Switching as switching:
                if attempt and time.monotonic() >= patience:
                    raise _errors.failed_precondition(
                        f"{switching}; the servers do not all serve one load of model "
                        f"{model!r}: wait for its load to end, or load it again or roll it back"
                    ) from None
            if attempt:
                yield from plans.one(call.pause)
            yield from self._replace(model, layout, call)

    def _write_shards(self, layout: Layout, wanted: int, call: Write) -> Plan[Any]:
        def check() -> shard_writes.Parts | Bags:
            if wanted not in (0, layout.version):
                raise _errors.failed_precondition(
                    f'version gone: model_version is {wanted}; model "{layout.model}" serves '
                    f"version {layout.version}"
                )
            if isinstance(call, Upsert):
                return shard_writes.split_upsert(layout, call)
            assert isinstance(call, Update)
            return shard_writes.check_update(layout, call)

        parts = yield from self._checked(layout, call, check)
        try:
            if isinstance(parts, Bags):
                assert isinstance(call, Update)
                parts = yield from shard_writes.split_update(self._members, parts, call)
            results = self._members.results("shard", (yield from self._send(parts.by_shard)))
        except Error as error:
            if is_outdated(error):
                raise _Switching(error.message) from None
            raise
        return shard_writes.joined(layout, parts, results)

    def _write_replicas(self, call: Write, replica: int | None) -> Plan[Any]:
        """One takes it first, so a refused write changes none. The call's version is that one's."""
        if isinstance(call, Update) and replica is None:
            call.spell_out_ids()
        others = [index for index in range(self._members.count) if index != replica]
        absent: dict[str, Error] = {}
        while True:
            first = others.pop(0) if replica is None else replica
            [outcome] = yield [(self._members.servers[first].router, call)]
            if not isinstance(outcome, Error):
                break
            if holds_only_a_shard(outcome):
                raise _Switching(outcome.message)
            if outcome.code == UNAVAILABLE:
                raise self._members.blame("replica", first, outcome)
            absent[self._members.servers[first].address] = outcome
            if not (is_absent(outcome) and others and replica is None):
                raise none_could(absent) if is_absent(outcome) else _errors.fresh(outcome)
        rest = yield from self._send({index: _unpinned(call) for index in others})
        for refusal in filter(holds_only_a_shard, rest.values()):
            raise _Switching(refusal.message)
        self._members.results("replica", {i: it for i, it in rest.items() if not is_absent(it)})
        return outcome

    def _send(self, writes: Mapping[int, Write]) -> Plan[dict[int, Any]]:
        outcomes = yield [(self._members.servers[index].router, it) for index, it in writes.items()]
        return dict(zip(writes, outcomes, strict=True))


def _unpinned(call: Write) -> Write:
    """The same write for another replica, which has its own version numbers and no kept ids."""
    other = copy.copy(call)
    other.inputs, other.gpu_inputs = list(call.inputs), list(call.gpu_inputs)
    if isinstance(other, Update):
        other.spell_out_ids()
    request = _write_request(other)
    request.model_version = 0
    other.options = request.SerializeToString()
    return other
