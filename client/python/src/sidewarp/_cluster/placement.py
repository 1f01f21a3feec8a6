"""Which shard holds a table or a row. ShardedTable in embedding.proto is the definition."""

from collections.abc import Sequence

import numpy as np

from sidewarp._arrays import Array
from sidewarp._target import ShardBy
from sidewarp.v1.embedding_pb2 import ShardedTable

_KEY_FACTOR = np.uint64(0xD6E8FEB86659FD93)
_HALF = np.uint64(32)


def is_split(table: ShardedTable) -> bool:
    return not table.HasField("shard")


def holders(table: ShardedTable, count: int) -> Sequence[int]:
    return range(count) if is_split(table) else (table.shard,)


def rows_per_shard(rows: int, count: int) -> int:
    return max(-(-rows // count), 1)


def locate(table: ShardedTable, count: int, ids: Array) -> tuple[Array, Array]:
    """The shard of each of the int64 `ids`, and what it is called there."""
    if not is_split(table):
        return np.full(len(ids), table.shard), ids
    if not table.keyed:
        return np.divmod(ids, rows_per_shard(table.rows, count))
    high = (ids.view(np.uint64) * _KEY_FACTOR) >> _HALF
    return ((high * np.uint64(count)) >> _HALF).view(np.int64), ids


def assign(sizes: Sequence[int], count: int, shard_by: ShardBy) -> list[int | None]:
    """The shard of each table, given their bytes. None means that it is split by rows."""
    shards: list[int | None] = [None] * len(sizes)
    if shard_by == "rows":
        return shards
    total, loads = sum(sizes), [0] * count
    for table in sorted(range(len(sizes)), key=lambda table: -sizes[table]):
        if shard_by == "table" or sizes[table] * count <= total:
            shards[table] = lightest = loads.index(min(loads))
            loads[lightest] += sizes[table]
    return shards
