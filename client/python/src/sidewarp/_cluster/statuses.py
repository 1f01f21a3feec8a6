"""Makes one description of what the members of a list say."""

import dataclasses
from collections.abc import Mapping, Sequence

from sidewarp import _results
from sidewarp._cluster import layout as layouts
from sidewarp._cluster.layout import Census, Layout
from sidewarp._cluster.members import NOT_FOUND, Members, none_could
from sidewarp._errors import Error
from sidewarp._results import ModelStatus, Status, TableSpec
from sidewarp.v1 import embedding_pb2 as pb
from sidewarp.v1 import service_pb2


def _whole_table(table: pb.ShardedTable, parts: Sequence[TableSpec]) -> TableSpec:
    if not parts:  # Its shard is ahead of the others, and describes the next load.
        known = pb.TableSpec(name=table.name, rows=table.rows, dim=table.dim, keyed=table.keyed)
        return _results.table_spec(known)
    return dataclasses.replace(
        parts[0],
        rows=sum(part.rows for part in parts) if table.keyed else table.rows,
        capacity=sum(part.capacity for part in parts),
        cache_rows=sum(part.cache_rows for part in parts),
        has_moments=any(part.has_moments for part in parts),
    )


def with_tables(
    model: ModelStatus, tables: Sequence[pb.ShardedTable], shards: Sequence[ModelStatus]
) -> ModelStatus:
    parts: dict[str, list[TableSpec]] = {}
    for part in (part for shard in shards for part in shard.tables):
        parts.setdefault(part.name, []).append(part)
    wholes = (_whole_table(table, parts.get(table.name, ())) for table in tables)
    return dataclasses.replace(model, tables=tuple(wholes))


def other_versions(layout: Layout, held: Mapping[int, pb.ModelStatus]) -> dict[int, int]:
    """Each member's number for the load before `layout`; empty unless all hold the same one."""
    serve_it = all(it.shard.load == layout.load and it.previous_version for it in held.values())
    if not serve_it or len({status.previous_shard.load for status in held.values()}) > 1:
        return {}
    return {index: status.previous_version for index, status in held.items()}


def first_replica(members: Members, census: Census) -> int:
    for index, status in census.items():
        if not isinstance(status, Error) and not status.shard.load:
            return index
    errors = {members.servers[i].address: it for i, it in census.items() if isinstance(it, Error)}
    raise none_could(errors)


def of_model(members: Members, census: Census, layout: Layout | None) -> ModelStatus:
    held = layouts.holders_in(census)
    if layout is None:
        return _results.model_status(held[first_replica(members, census)])
    serving = {
        i: _results.model_status(it) for i, it in held.items() if it.shard.load == layout.load
    }
    shards = list(serving.values())
    damaged = (
        f"{members.name('shard', i)}: {it.failure}" for i, it in serving.items() if it.failure
    )
    model = ModelStatus(
        name=layout.model,
        version=layout.version,
        device=held[0].device,
        tables=(),
        size_bytes=sum(shard.size_bytes for shard in shards),
        host_bytes=sum(shard.host_bytes for shard in shards),
        previous_version=other_versions(layout, held).get(0, 0),
        writes=max((shard.writes for shard in shards), default=0),
        failure="; ".join(damaged),
    )
    return with_tables(model, list(layout.tables.values()), shards)


def of_servers(
    members: Members, replies: Mapping[int, Error | service_pb2.GetStatusResponse]
) -> Status:
    addresses = [server.address for server in members.servers]
    failures = {addresses[i]: it for i, it in replies.items() if isinstance(it, Error)}
    answers = {i: it for i, it in replies.items() if not isinstance(it, Error)}
    if not answers:
        raise none_could(failures)
    servers = [_results.status(reply, addresses[index]) for index, reply in answers.items()]
    by_name = {i: {model.name: model for model in reply.models} for i, reply in answers.items()}
    absent = Error(NOT_FOUND, "")
    models = []
    for name in sorted({name for models in by_name.values() for name in models}):
        census = {
            i: it if isinstance(it, Error) else by_name[i].get(name, absent)
            for i, it in replies.items()
        }
        models.append(_listed(members, name, census))
    return Status(
        version=", ".join(sorted({server.version for server in servers})),
        devices=tuple(device for server in servers for device in server.devices),
        models=tuple(models),
        host_table_bytes=sum(server.host_table_bytes for server in servers),
        host_table_bytes_limit=sum(server.host_table_bytes_limit for server in servers),
        durable=all(server.durable for server in servers),
        unreachable=tuple(failures),
    )


def _listed(members: Members, name: str, census: Census) -> ModelStatus:
    """A model that is not whole is listed all the same, with the reason as its failure."""
    try:
        return of_model(members, census, layouts.agreed(members, name, census))
    except Error as error:
        some = next(iter(layouts.holders_in(census).values()))
        broken = dataclasses.replace(_results.model_status(some), failure=error.message)
        return with_tables(broken, some.shard.tables, ())
