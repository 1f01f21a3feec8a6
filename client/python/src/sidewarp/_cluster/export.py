"""Joins the exports of a model's shards into that of the whole."""

import collections
import contextlib
from collections.abc import Iterator, Mapping, Sequence

from sidewarp import _errors
from sidewarp._cluster import placement, statuses
from sidewarp._cluster.layout import Layout
from sidewarp._cluster.members import Members
from sidewarp._embedding.export import Export, ExportStream, Piece, parts_of
from sidewarp._results import ModelStatus

_ZEROS = memoryview(bytes(1 << 20))


def of_shards(
    members: Members,
    layout: Layout,
    whole: ModelStatus,
    names: Sequence[str] | None,
    deadline: float | None,
    cleanup: contextlib.ExitStack,
) -> Export:
    """`whole` describes the model. `cleanup` gets the streams."""
    tables = [layout.table(f"tables[{i}]", name) for i, name in enumerate(names or layout.tables)]
    streams = {}
    for index, server in enumerate(members.servers):
        own = [it.name for it in tables if index in placement.holders(it, members.count)]
        if not own:
            continue
        try:
            streams[index] = ExportStream(server.connection, layout.model, own, deadline)
        except _errors.Error as error:
            raise members.blame("shard", index, error) from None
        if cleanup.enter_context(streams[index]).message.shard.load != layout.load:
            raise _errors.failed_precondition(
                f"{members.name('shard', index)} serves another load of model {layout.model!r} "
                "than the rest; wait for its load to end, or load it again or roll it back"
            )
    # Keys and moments may have been added since `whole` was made.
    model = statuses.with_tables(whole, tables, [stream.model for stream in streams.values()])
    return Export(model, _pieces(members, model, streams))


def _pieces(
    members: Members, model: ModelStatus, streams: Mapping[int, ExportStream]
) -> Iterator[Piece]:
    """From each shard in turn, since a server gives up an export that is not being read."""
    rows_before = collections.Counter[str]()
    sources = collections.deque[tuple[int, Iterator[Piece]]]()
    for index, stream in streams.items():
        sources.append((index, _moved(stream, model, dict(rows_before))))
        rows_before.update({spec.name: spec.rows for spec in stream.model.tables})
    while sources:
        index, source = sources.popleft()
        try:
            piece = next(source, None)
        except _errors.Error as error:
            raise members.blame("shard", index, error) from None
        if piece is not None:
            yield piece
            sources.append((index, source))


def _moved(
    stream: ExportStream, model: ModelStatus, rows_before: Mapping[str, int]
) -> Iterator[Piece]:
    """A shard's pieces, at their places in the whole tables."""
    wholes = {(it.table, it.suffix): it for spec in model.tables for it in parts_of(spec)}
    for part, offset, piece in stream.pieces():
        start = rows_before.get(part.table, 0) * part.row_bytes
        yield wholes[part.table, part.suffix], start + offset, piece
    # A shard that no update has reached has no moments yet.
    for spec in stream.model.tables:
        sent = {part.suffix for part in parts_of(spec)}
        for whole in wholes.values():
            if whole.table == spec.name and whole.suffix not in sent:
                start = rows_before.get(spec.name, 0) * whole.row_bytes
                end = start + spec.rows * whole.row_bytes
                for offset in range(start, end, len(_ZEROS)):
                    yield whole, offset, _ZEROS[: end - offset]
