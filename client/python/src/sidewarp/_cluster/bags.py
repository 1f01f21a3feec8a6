"""Checks the bags of a lookup or an update as one server would, and deals their ids to shards."""

import contextlib
import functools
import itertools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sidewarp import _arrays, _errors
from sidewarp._arrays import Array
from sidewarp._call import Call
from sidewarp._cluster import placement
from sidewarp._cluster.layout import Layout
from sidewarp._embedding.rows import FORMATS
from sidewarp.v1 import embedding_pb2 as pb

# UpdateRequest gives these the same numbers.
_IDS = pb.LookupRequest.IDS_FIELD_NUMBER
_LENGTHS = pb.LookupRequest.LENGTHS_FIELD_NUMBER
_OFFSETS = pb.LookupRequest.OFFSETS_FIELD_NUMBER
_WEIGHTS = pb.LookupRequest.WEIGHTS_FIELD_NUMBER
_NOWHERE = -1
_UNTRAINABLE = {
    number: name
    for name, number in FORMATS.items()
    if name not in ("float32", "float16", "bfloat16")
}


def on_stream(call: Call) -> contextlib.AbstractContextManager[object]:
    """Within it, copies to and from the GPU follow the caller's earlier work there."""
    if call.stream is None:
        return contextlib.nullcontext()
    context: contextlib.AbstractContextManager[object] = sys.modules["torch"].cuda.stream(
        call.stream
    )
    return context


def host_inputs(call: Call) -> dict[int, Array]:
    """By their field numbers."""
    with on_stream(call):
        copied = {field: _arrays.from_torch("a tensor", it) for field, it in call.gpu_inputs}
    return dict(call.inputs) | copied


def one_axis(name: str, array: Array) -> Array:
    """As int64."""
    if array.ndim != 1:
        raise _errors.invalid(f"{name} has shape {list(array.shape)}; it must be one axis")
    return np.ascontiguousarray(array, np.int64)


@dataclass(frozen=True, eq=False)
class Feature:
    table: pb.ShardedTable
    pooling: int
    once: bool
    columns: slice  # Of the result.
    bags: slice

    @functools.cached_property
    def needs_counts(self) -> bool:
        """Whether its shards' results can be joined only with the number of rows in each."""
        divides_or_picks = self.pooling in (pb.POOLING_MEAN, pb.POOLING_MAX)
        return divides_or_picks and placement.is_split(self.table)

    @functools.cached_property
    def shard_pooling(self) -> int:
        is_mean = self.needs_counts and self.pooling == pb.POOLING_MEAN
        return pb.POOLING_SUM if is_mean else self.pooling


class Share(NamedTuple):
    """The ids of one feature that one shard gets."""

    feature: Feature
    pooling: int
    positions: Array  # Among the caller's ids.
    lengths: Array


class Bags:
    """Padding and skipped ids go to no shard."""

    def __init__(
        self, layout: Layout, request: pb.LookupRequest | pb.UpdateRequest, call: Call
    ) -> None:
        self.layout = layout
        self.inputs = inputs = host_inputs(call)
        tables, poolings, once = _resolve(layout, request)
        self.pooled = poolings[0] != pb.POOLING_NONE
        self._ids = one_axis("ids", inputs[_IDS])
        self._weights = inputs.get(_WEIGHTS)
        if self._weights is not None and self._weights.shape != self._ids.shape:
            raise _errors.invalid(
                f"weights has shape {list(self._weights.shape)}; it must have one number for each "
                f"id, {list(self._ids.shape)}"
            )
        self.batch, self._offsets = _batch_and_offsets(inputs, once, len(self._ids))
        self.features = []
        column = bag = 0
        for table, pooling, is_once in zip(tables, poolings, once, strict=True):
            bags = slice(bag, bag := bag + (1 if is_once else self.batch))
            columns = slice(column, column := column + table.dim)
            self.features.append(Feature(table, pooling, is_once, columns, bags))
        self.shape = (self.batch, column) if self.pooled else (len(self._ids), tables[0].dim)
        self.skipped = 0
        self._shards = np.empty(len(self._ids), np.int64)
        self._local_ids = np.empty(len(self._ids), np.int64)
        for index in range(len(self.features)):
            self._locate(index, request)

    def check_trainable(self, context: str = "") -> None:
        for index, feature in enumerate(self.features):
            part = self.layout.parts.get(name := feature.table.name)
            if part is not None and part.format in _UNTRAINABLE:
                raise _errors.invalid(
                    f'{context}features[{index}] is "{name}", whose rows are '
                    f"{_UNTRAINABLE[part.format]}; an update needs float32, float16 or bfloat16 "
                    "rows"
                )
            if feature.pooling == pb.POOLING_MAX:
                raise _errors.invalid(f"{context}pooling[{index}] is max, which has no update")

    def deal(self) -> dict[int, list[Share]]:
        """By shard, in order. One without ids is left out, unless no shard has any."""
        dealt = {}
        for shard in range(len(self.layout.versions)):
            positions = np.flatnonzero(self._shards == shard)
            if not len(positions):
                continue
            offsets = np.searchsorted(positions, self._offsets)
            lengths = np.diff(offsets)
            spans = ((it, offsets[it.bags.start], offsets[it.bags.stop]) for it in self.features)
            dealt[shard] = [
                Share(feature, feature.shard_pooling, positions[start:end], lengths[feature.bags])
                for feature, start, end in spans
                if start < end
            ]
        if dealt:
            return dealt
        # A shard still has to say whether the version is there, and check the other options.
        first = self.features[0]
        empty = np.zeros(first.bags.stop, np.int64)
        shard = placement.holders(first.table, 1)[0]
        return {shard: [Share(first, first.shard_pooling, empty[:0], empty)]}

    def request_for(
        self, shard: int, shares: Sequence[Share]
    ) -> tuple[dict[str, Any], list[tuple[int, Array]]]:
        """The fields and the tensors of a LookupRequest or an UpdateRequest."""
        fields = {
            "model": self.layout.model,
            "model_version": self.layout.versions[shard],
            "features": [share.feature.table.name for share in shares],
            "pooling": [share.pooling for share in shares],
            "once": [index for index, share in enumerate(shares) if share.feature.once],
        }
        inputs = [
            (_IDS, self._local_ids[positions_of(shares)]),
            (_LENGTHS, np.concatenate([share.lengths for share in shares])),
        ]
        if self._weights is not None:
            weights = [
                np.ones(len(share.positions), np.float32)
                if share.pooling == pb.POOLING_COUNT
                else self._weights[share.positions]
                for share in shares
            ]
            inputs.append((_WEIGHTS, np.concatenate(weights)))
        return fields, inputs

    def shape_for(self, shares: Sequence[Share]) -> tuple[int, int]:
        """Of a shard's result."""
        if not self.pooled:
            return sum(len(share.positions) for share in shares), self.shape[1]
        rows = 1 if all(share.feature.once for share in shares) else self.batch
        return rows, sum(map(_width, shares))

    def _locate(self, index: int, request: pb.LookupRequest | pb.UpdateRequest) -> None:
        feature = self.features[index]
        table = feature.table
        span = slice(self._offsets[feature.bags.start], self._offsets[feature.bags.stop])
        ids = self._ids[span]
        shards = self._shards[span]
        shards[:], self._local_ids[span] = placement.locate(table, len(self.layout.versions), ids)
        bad = np.zeros(len(ids), bool) if table.keyed else ids.view(np.uint64) >= table.rows
        if request.HasField("padding_id"):
            padding = ids == request.padding_id
            shards[padding] = _NOWHERE
            bad &= ~padding
        if not bad.any():
            return
        if request.on_bad_id == pb.ON_BAD_ID_SKIP:
            shards[bad] = _NOWHERE
            self.skipped += int(bad.sum())
            return
        position = span.start + bad.argmax()
        sample = np.searchsorted(self._offsets, position, "right") - 1 - feature.bags.start
        raise _errors.invalid(
            f"ids[{position}] is {self._ids[position]}, in sample {sample} of feature {index} "
            f'("{table.name}"); ids must be at least 0 and below that table\'s {table.rows} rows'
        )


def positions_of(shares: Sequence[Share]) -> Array:
    return np.concatenate([share.positions for share in shares])


def blocks_of(shares: Sequence[Share], result: Array) -> list[Array]:
    """Each share's columns of a shard's pooled result."""
    edges = itertools.accumulate(map(_width, shares), initial=0)
    return [result[:, start:end] for start, end in itertools.pairwise(edges)]


def _width(share: Share) -> int:
    return 1 if share.pooling == pb.POOLING_COUNT else share.feature.table.dim


def _resolve(
    layout: Layout, request: pb.LookupRequest | pb.UpdateRequest
) -> tuple[list[pb.ShardedTable], list[int], list[bool]]:
    """Each feature's table, its pooling, and whether it is given once."""
    count = len(request.features)
    if not count:
        raise _errors.invalid("features is empty; it must name at least one table")
    poolings: list[int] = list(request.pooling) or [pb.POOLING_SUM]
    if len(poolings) not in (1, count):
        raise _errors.invalid(
            f"pooling has {len(poolings)} entries; it must have one, or one for each of the "
            f"{count} features"
        )
    poolings *= count // len(poolings)
    tables = [layout.table(f"features[{i}]", name) for i, name in enumerate(request.features)]
    once = [False] * count
    for index, position in enumerate(request.once):
        if not 0 <= position < count:
            raise _errors.invalid(f"once[{index}] is {position}; it must be from 0 to {count - 1}")
        if once[position]:
            raise _errors.invalid(
                f"once[{index}] is {position}, which is listed twice; positions must be distinct"
            )
        once[position] = True
    if pb.POOLING_NONE in poolings:
        if len(set(poolings)) > 1:
            raise _errors.invalid(
                f"pooling[{poolings.index(pb.POOLING_NONE)}] is none; it must be so for all "
                "features or for no feature"
            )
        for index, table in enumerate(tables):
            if table.dim != tables[0].dim:
                raise _errors.invalid(
                    f"features[{index}] has dim {table.dim} and features[0] has dim "
                    f"{tables[0].dim}; with pooling none they must have the same"
                )
    return tables, poolings, once


def _batch_and_offsets(
    inputs: Mapping[int, Array], once: Sequence[bool], id_count: int
) -> tuple[int, Array]:
    has_offsets = _OFFSETS in inputs
    if has_offsets == (_LENGTHS in inputs):
        which = "both lengths and offsets are" if has_offsets else "neither lengths nor offsets is"
        raise _errors.invalid(f"{which} given; give exactly one")
    name, field = ("offsets", _OFFSETS) if has_offsets else ("lengths", _LENGTHS)
    given = one_axis(name, inputs[field])
    single = sum(once)
    batched, extra = len(once) - single, single + has_offsets
    batch = (len(given) - extra) // batched if batched else 1
    if batch < 0 or len(given) != batched * batch + extra:
        raise _errors.invalid(
            f"{name} has {len(given)} entries; with {len(once)} features"
            + (f", {single} of them given once," if single else "")
            + f" it must have {batched} * batch"
            + (f" + {extra}" if extra else "")
        )
    return batch, (_checked_offsets if has_offsets else _offsets_of)(given, id_count)


def _checked_offsets(offsets: Array, id_count: int) -> Array:
    broken = np.concatenate([offsets[:1] != 0, offsets[1:] < offsets[:-1]]) | (offsets > id_count)
    broken[-1] |= offsets[-1] != id_count
    if broken.any():
        at = broken.argmax()
        raise _errors.invalid(
            f"offsets[{at}] is {offsets[at]}; offsets must rise from 0 to the number of ids, "
            f"{id_count}"
        )
    return offsets


def _offsets_of(lengths: Array, id_count: int) -> Array:
    offsets = np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths)])
    broken = (lengths < 0) | (lengths > id_count - offsets[:-1])
    if broken.any():
        at = broken.argmax()
        raise _errors.invalid(
            f"lengths[{at}] is {lengths[at]}; lengths must be at least 0 and add up to the number "
            f"of ids, {id_count}"
        )
    if offsets[-1] != id_count:
        raise _errors.invalid(
            f"lengths add up to {offsets[-1]}; they must add up to the number of ids, {id_count}"
        )
    return offsets
