"""Switches all members of a list to a new load of a model, or back."""

import contextlib
from collections.abc import Mapping

from sidewarp import _deadlines, _errors, _wire
from sidewarp._cluster import layout as layouts
from sidewarp._cluster import load as loading
from sidewarp._cluster import statuses
from sidewarp._cluster.layout import Census, Layout
from sidewarp._cluster.members import Members, is_absent
from sidewarp._errors import Error
from sidewarp._target import Load
from sidewarp.v1 import embedding_pb2 as pb

# For undoing a load, whose own deadline may have passed.
_UNDO_SECONDS = 10.0


def _role(census: Census) -> str:
    return (
        "shard" if any(it.shard.load for it in layouts.holders_in(census).values()) else "replica"
    )


def _require_answers(members: Members, role: str, census: Census) -> None:
    members.results(role, {index: it for index, it in census.items() if not is_absent(it)})


def _switch(
    members: Members, model: str, versions: Mapping[int, int], deadline: float | None
) -> Census:
    requests = {
        index: _wire.serialize(pb.RollBackModelRequest, model=model, version=version)
        for index, version in versions.items()
    }
    return layouts.models_in(members.ask("RollBackModel", requests, deadline))


def _strays(layout: Layout, census: Census) -> dict[int, int]:
    """The shards that serve another load, with their numbers for this one."""
    held = layouts.holders_in(census)
    return {i: layout.versions[i] for i, status in held.items() if status.shard.load != layout.load}


def load(members: Members, load: Load, deadline: float | None) -> Census:
    role = "replica" if load.shard_by == "replicate" else "shard"
    if role == "shard" and not load.keep_previous:
        raise _errors.invalid(
            "keep_previous is False; shards need the previous version until all have the new one"
        )
    before = layouts.take_census(members, load.model, deadline)
    _require_answers(members, role, before)
    try:
        layout = layouts.agreed(members, load.model, before)
    except Error:
        layout = None  # There is no whole load to preserve.
    if layout is not None:
        # Otherwise the new load would push out the one that is being read.
        returned = _switch(members, load.model, _strays(layout, before), deadline)
        members.results("shard", returned)
        before = {**before, **returned}

    load_id = 0 if role == "replica" else loading.new_load_id()
    if load_id:
        posts = loading.shard_posts(load, load_id, members.count)
    else:
        posts = loading.replica_posts(load, members.count)
    after = loading.stream(members, posts, deadline)
    try:
        members.results(role, after)
    except Error:
        with contextlib.suppress(Error):  # Readers keep to the old load anyway.
            _undo(members, load.model, load_id, before)
        raise
    return after


def _undo(members: Members, model: str, load_id: int, before: Census) -> None:
    """Asks again, since a member whose answer was lost may have taken the load."""
    old = {index: status.version for index, status in layouts.holders_in(before).items()}
    now = layouts.take_census(members, model, _deadlines.after(_UNDO_SECONDS))
    takers = [
        index
        for index, status in layouts.holders_in(now).items()
        if status.shard.load == load_id and status.version != old.get(index)
    ]
    deadline = _deadlines.after(_UNDO_SECONDS)
    _switch(members, model, {index: old[index] for index in takers if index in old}, deadline)
    request = _wire.serialize(pb.UnloadModelRequest, model=model)
    members.ask("UnloadModel", {index: request for index in takers if index not in old}, deadline)


def roll_back(members: Members, model: str, version: int | None, deadline: float | None) -> Census:
    _wire.serialize(pb.RollBackModelRequest, version=version)
    census, layout = layouts.survey(members, model, deadline)
    role = _role(census)
    _require_answers(members, role, census)
    if layout is None:
        versions = _replica_versions(members, census, version)
    else:
        versions = _shard_versions(layout, census, version)
    switched = _switch(members, model, versions, deadline)
    members.results(role, switched)
    return {**census, **switched}


def _shard_versions(layout: Layout, census: Census, version: int | None) -> dict[int, int]:
    strays = _strays(layout, census)
    if version == layout.version or (strays and not version):
        return strays  # This undoes a load that reached only some shards.
    previous = statuses.other_versions(layout, layouts.holders_in(census))
    if not previous:
        raise _errors.failed_precondition(
            f"model {layout.model!r} has no previous version that all of its shards hold"
        )
    if version and version != previous[0]:
        raise _errors.failed_precondition(
            f"version is {version}; model {layout.model!r} serves {layout.version} and can return "
            f"to {previous[0]} only"
        )
    return previous


def _replica_versions(members: Members, census: Census, version: int | None) -> dict[int, int]:
    """Each has its own numbers, so all go to their older or their newer one, as the first does."""
    held = layouts.holders_in(census)
    first = held[statuses.first_replica(members, census)]
    own = (first.version, first.previous_version)
    version = version or first.previous_version
    if not version or version not in own:
        return {statuses.first_replica(members, census): version}  # It says why not.
    pick = max if version == max(own) else min
    versions = {i: pick(it.version, it.previous_version) for i, it in held.items()}
    for index in (index for index, number in versions.items() if not number):
        raise _errors.failed_precondition(
            f"{members.name('replica', index)} has no previous version of model {first.name!r}"
        )
    return versions


def unload(members: Members, model: str, deadline: float | None) -> None:
    request = _wire.serialize(pb.UnloadModelRequest, model=model)
    replies = members.ask_all("UnloadModel", request, deadline)
    if all(map(is_absent, replies.values())):
        raise replies[0]
    _require_answers(members, "server", replies)
