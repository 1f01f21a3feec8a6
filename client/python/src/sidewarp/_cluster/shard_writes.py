"""Splits an upsert or an update into a write for each shard that it touches, all with one token."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sidewarp import _arrays, _errors
from sidewarp._arrays import Array
from sidewarp._cluster import placement, shard_lookup
from sidewarp._cluster.bags import Bags, Feature, Share, host_inputs, one_axis, positions_of
from sidewarp._cluster.layout import Layout
from sidewarp._cluster.members import Members
from sidewarp._cluster.plans import Plan
from sidewarp._embedding.writes import Update, Upsert, Write
from sidewarp._results import UpdateResult, UpsertResult
from sidewarp.v1 import embedding_pb2 as pb

_BAG_FIELDS = ("features", "pooling", "once", "padding_id")


@dataclasses.dataclass(frozen=True)
class Parts:
    by_shard: Mapping[int, Write]
    skipped_ids: int = 0


def _part(whole: Write, request: Any, inputs: list[tuple[int, Array]]) -> Write:
    part = type(whole)(request.SerializeToString(), whole.retry_seconds, None, None)
    part.deadline, part.inputs = whole.deadline, inputs
    return part


def split_upsert(layout: Layout, call: Upsert) -> Parts:
    request = pb.UpsertRequest.FromString(call.options)
    table = layout.table("table", request.table)
    inputs = host_inputs(call)
    ids = one_axis("ids", inputs[request.IDS_FIELD_NUMBER])
    rows = inputs[request.ROWS_FIELD_NUMBER]
    _check_upsert(layout, table, ids, rows)
    count = len(layout.versions)
    shards, local_ids = placement.locate(table, count, ids)
    parts = {}
    for shard in np.unique(shards).tolist() or placement.holders(table, 1):
        request.model_version = layout.versions[shard]
        own = shards == shard
        tensors = [
            (request.IDS_FIELD_NUMBER, local_ids[own]),
            (request.ROWS_FIELD_NUMBER, rows[own]),
        ]
        parts[shard] = _part(call, request, tensors)
    return Parts(parts)


def _check_upsert(layout: Layout, table: pb.ShardedTable, ids: Array, rows: Array) -> None:
    packed = rows.dtype == _arrays.UINT8
    width = [table.dim]
    if packed:
        part = layout.parts.get(table.name)
        width = list(rows.shape[-1:]) if part is None else [part.row_bytes]
    if list(rows.shape) != [len(ids), *width]:
        raise _errors.invalid(
            f"rows has shape {list(rows.shape)}; it must be {[len(ids), *width]}: for each id, the "
            f'{"bytes" if packed else "elements"} of a row of table "{table.name}"'
        )
    if not table.keyed and (bad := ids.view(np.uint64) >= table.rows).any():
        raise _errors.invalid(
            f"ids[{bad.argmax()}] is {ids[bad.argmax()]}; ids must be at least 0 and below the "
            f'{table.rows} rows of table "{table.name}"'
        )


def check_update(layout: Layout, call: Update) -> Bags:
    call.spell_out_ids()
    bags = Bags(layout, pb.UpdateRequest.FromString(call.options), call)
    bags.check_trainable()
    if (shape := bags.inputs[pb.UpdateRequest.GRADS_FIELD_NUMBER].shape) != bags.shape:
        raise _errors.invalid(
            f"grads has shape {list(shape)}; it must have that of the lookup's result, "
            f"{list(bags.shape)}"
        )
    return bags


def split_update(members: Members, bags: Bags, call: Update) -> Plan[Parts]:
    dealt = bags.deal()
    grads = bags.inputs[pb.UpdateRequest.GRADS_FIELD_NUMBER]
    if totals := (yield from _count_rows(members, bags, dealt, call.deadline)):
        grads = grads.astype(np.float32)
        for feature, total in totals.items():
            grads[:, feature.columns] /= np.maximum(total, 1).astype(np.float32)
    common = pb.UpdateRequest.FromString(call.options)
    for name in _BAG_FIELDS:
        common.ClearField(name)
    parts = {}
    for shard, shares in dealt.items():
        fields, inputs = bags.request_for(shard, shares)
        request = pb.UpdateRequest()
        request.CopyFrom(common)
        request.MergeFrom(pb.UpdateRequest(**fields))
        inputs.append((request.GRADS_FIELD_NUMBER, _grads_for(bags, shares, grads)))
        parts[shard] = _part(call, request, inputs)
    return Parts(parts, bags.skipped)


def _count_rows(
    members: Members, bags: Bags, dealt: Mapping[int, Sequence[Share]], deadline: float | None
) -> Plan[dict[Feature, Array]]:
    """The divisors of the means that span shards."""
    asked = {shard: it for shard, shares in dealt.items() if (it := shard_lookup.counting(shares))}
    answers = yield from shard_lookup.ask(members, bags, asked, deadline)
    results = {shard: result for shard, (result, _) in zip(asked, answers, strict=True)}
    totals: dict[Feature, Array] = {}
    for shard, shares in dealt.items():
        counts = shard_lookup.counts_of(
            shares, asked.get(shard, ()), results.get(shard, np.empty(0))
        )
        for feature, count in counts.items():
            totals[feature] = totals.get(feature, 0) + count
    return totals


def _grads_for(bags: Bags, shares: Sequence[Share], grads: Array) -> Array:
    if not bags.pooled:
        own: Array = grads[positions_of(shares)]
        return own
    own = np.hstack([grads[:, share.feature.columns] for share in shares])
    if len(own) == bags.shape_for(shares)[0]:
        return own
    # The shard has only features that are given once, so to it the batch is 1.
    own = own.astype(np.float32).sum(axis=0, keepdims=True)
    return own


def joined(layout: Layout, parts: Parts, results: Sequence[Any]) -> UpsertResult | UpdateResult:
    repeated = all(result.repeated for result in results)
    timings = (result.timing for result in results if result.timing is not None)
    timing = max(timings, key=lambda timing: timing.total_nanos, default=None)
    if isinstance(results[0], UpsertResult):
        return UpsertResult(layout.version, repeated, sum(it.new_keys for it in results), timing)
    skipped, unknown = 0 if repeated else parts.skipped_ids, sum(it.unknown_ids for it in results)
    return UpdateResult(layout.version, repeated, skipped, unknown, timing)
