"""Streams a model to all members at once, reading its tables a single time."""

import math
import queue
import secrets
from collections.abc import Iterator, Sequence
from typing import Any

import grpc
import numpy as np

from sidewarp import _errors
from sidewarp._arrays import Array
from sidewarp._cluster import placement
from sidewarp._cluster.layout import Census, models_in
from sidewarp._cluster.members import Members
from sidewarp._embedding import upload
from sidewarp._embedding.rows import FORMATS, bits_of
from sidewarp._target import Load
from sidewarp.v1 import embedding_pb2 as pb

_QUEUED_MESSAGES = 4
_POLL_SECONDS = 0.05
_FORMAT_NAMES = {number: name for name, number in FORMATS.items()}

# A message of a PutTables stream, and the members that get it.
_Post = tuple[Sequence[int], bytes]


def _stored_bytes(table: upload.Table, spec: pb.TableSpec) -> int:
    """Near enough to weigh tables against each other."""
    row_bytes = table.row_bytes
    if spec.store_as:
        row_bytes = spec.dim * bits_of(_FORMAT_NAMES[spec.store_as]) // 8
    return max(spec.rows, spec.capacity) * row_bytes


def _share_of_room(room: int, count: int) -> int:
    """New keys fall on shards at random, so each gets six standard deviations more than its due."""
    due = room / count
    return min(room, math.ceil(due + 6 * math.sqrt(due)) + 8)


class _ShardedTable:
    def __init__(
        self, table: upload.Table, spec: pb.TableSpec, shard: int | None, count: int
    ) -> None:
        self._table, self._spec, self._count = table, spec, count
        self.entry = pb.ShardedTable(
            name=spec.name, rows=spec.rows, dim=spec.dim, keyed=spec.keyed, shard=shard
        )
        if spec.capacity and spec.capacity < spec.rows:
            raise _errors.invalid(
                f"table {spec.name!r} has {spec.rows} rows and a capacity of {spec.capacity}; the "
                "capacity must be at least the rows"
            )
        if shard is not None:
            return
        if table.keys is None:
            each = placement.rows_per_shard(spec.rows, count)
            self._rows = [min(max(spec.rows - index * each, 0), each) for index in range(count)]
        else:
            self._rows = np.bincount(self._shards(0, spec.rows), minlength=count).tolist()

    def spec_for(self, shard: int) -> bytes:
        if not placement.is_split(self.entry):
            return self._table.spec
        part = pb.TableSpec.FromString(self._table.spec)
        part.rows = self._rows[shard]
        if part.capacity:
            part.capacity = part.rows + _share_of_room(part.capacity - self._spec.rows, self._count)
        if part.cache_rows > 0:
            part.cache_rows = -(-part.cache_rows // self._count)
        data: bytes = part.SerializeToString()
        return data

    def arrays(self) -> Iterator[tuple[int, Array]]:
        """With their shards. Each shard's come in the order of its stream."""
        if not placement.is_split(self.entry):
            yield from ((self.entry.shard, array) for array in self._table.arrays())
            return
        for blocks in self._table.columns():
            first = 0
            for block in blocks:
                shards = self._shards(first, first := first + len(block))
                for shard in np.flatnonzero(np.bincount(shards)).tolist():
                    yield shard, block[shards == shard]

    def _shards(self, start: int, end: int) -> Array:
        keys = self._table.keys
        ids = np.arange(start, end) if keys is None else np.ascontiguousarray(keys[start:end])
        return placement.locate(self.entry, self._count, ids)[0]


def new_load_id() -> int:
    return 1 + secrets.randbelow(2**64 - 1)


def shard_posts(load: Load, load_id: int, count: int) -> Iterator[_Post]:
    sources = load.upload.tables
    if not sources:
        raise _errors.invalid("tables has 0 entries; a model has at least one table")
    specs = [pb.TableSpec.FromString(table.spec) for table in sources]
    shards = placement.assign(list(map(_stored_bytes, sources, specs)), count, load.shard_by)
    tables = [_ShardedTable(*each, count) for each in zip(sources, specs, shards, strict=True)]
    for index in range(count):
        shard = pb.Shard(load=load_id, index=index, count=count, tables=[it.entry for it in tables])
        head = load.head + pb.PutTablesRequest(shard=shard).SerializeToString()
        own = (it.spec_for(index) for it in tables if index in placement.holders(it.entry, count))
        yield (index,), upload.first_message(head, own)
    for table in tables:
        for index, array in table.arrays():
            yield from (((index,), it) for it in upload.data_messages(array, load.advance))


def replica_posts(load: Load, count: int) -> Iterator[_Post]:
    return ((range(count), message) for message in load.upload.messages(load.head, load.advance))


class _Stream:
    """Keeps its last message back until `complete`, since a stream that is whole is served."""

    def __init__(self, members: Members, index: int, deadline: float | None) -> None:
        self._queue: queue.Queue[bytes] = queue.Queue(_QUEUED_MESSAGES)  # Empty bytes end it.
        self._last = b""
        connection = members.servers[index].connection
        self.rpc: grpc.Future = connection.start("PutTables", iter(self._queue.get, b""), deadline)

    def send(self, message: bytes) -> None:
        if self._last:
            self._put(self._last)
        self._last = message

    def complete(self) -> None:
        self.send(b"")

    def end(self) -> None:
        self._put(b"")

    def _put(self, message: bytes) -> None:
        while True:
            try:
                return self._queue.put(message, timeout=_POLL_SECONDS)
            except queue.Full:
                if self.rpc.done():  # gRPC may have stopped reading.
                    return None


def stream(members: Members, posts: Iterator[_Post], deadline: float | None) -> Census:
    """What became of it on each member. If one fails early, only that one is listed.

    If this raises, none has taken the load.
    """
    streams: list[_Stream] = []
    failed = []
    try:
        streams += (_Stream(members, index, deadline) for index in range(members.count))
        for receivers, message in posts:
            for index in receivers:
                streams[index].send(message)
            if failed := [index for index, it in enumerate(streams) if it.rpc.done()]:
                break
        else:
            for each in streams:
                each.complete()
    finally:
        for each in streams:
            each.end()
    replies: dict[int, Any] = {i: members.finish(i, it.rpc) for i, it in enumerate(streams)}
    return models_in({index: replies[index] for index in failed or replies})
