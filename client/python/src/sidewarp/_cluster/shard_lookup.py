"""Sends the shares of a lookup to the shards of one load, and joins their results."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sidewarp import _arrays
from sidewarp._arrays import Array
from sidewarp._call import INLINE_BYTES, Call, Output
from sidewarp._cluster.bags import Bags, Feature, Share, blocks_of, on_stream, positions_of
from sidewarp._cluster.members import Members
from sidewarp._cluster.plans import Plan
from sidewarp._lookup import LookupCall
from sidewarp.v1 import embedding_pb2 as pb

Answer = tuple[Array, pb.LookupResponse]


class _ShardLookup(Call):
    KIND, FIELD, RPC = LookupCall.KIND, LookupCall.FIELD, LookupCall.RPC

    def result(self, reply: pb.LookupResponse) -> tuple[Any, pb.LookupResponse]:
        return self.outputs[0].array, reply


def counting(shares: Sequence[Share]) -> list[Share]:
    """The shares that ask how many of a bag's ids are keys, which only the shard knows."""
    keyed = (it for it in shares if it.feature.needs_counts and it.feature.table.keyed)
    return [share._replace(pooling=pb.POOLING_COUNT) for share in keyed]


def ask(
    members: Members,
    bags: Bags,
    dealt: Mapping[int, Sequence[Share]],
    deadline: float | None,
    return_timing: bool = False,
) -> Plan[list[Answer]]:
    tasks = []
    for shard, shares in dealt.items():
        fields, inputs = bags.request_for(shard, shares)
        request = pb.LookupRequest(
            **fields, return_timing=return_timing, max_reply_bytes=INLINE_BYTES
        )
        call = _ShardLookup(request.SerializeToString(), None)
        call.deadline, call.inputs = deadline, inputs
        field = request.OUT_PLACEMENT_FIELD_NUMBER
        call.outputs.append(Output("out", field, _arrays.FLOAT32, bags.shape_for(shares)))
        tasks.append((members.servers[shard].router, call))
    outcomes = yield tasks
    return members.results("shard", dict(zip(dealt, outcomes, strict=True)))


def counts_of(
    shares: Sequence[Share], asked: Sequence[Share], result: Array
) -> dict[Feature, Array]:
    """How many rows a shard has in each bag, as a column. `result` is its answer to `asked`."""
    counts = {it.feature: it.lengths[:, None] for it in shares if it.feature.needs_counts}
    for share, block in zip(asked, blocks_of(asked, result), strict=True):
        if share.pooling == pb.POOLING_COUNT:
            counts[share.feature] = block
    return counts


def lookup(members: Members, bags: Bags, call: LookupCall) -> Plan[tuple[Any, bool]]:
    """The caller's result, and whether some shard has a newer load."""
    dealt = {shard: shares + counting(shares) for shard, shares in bags.deal().items()}
    answers = yield from ask(members, bags, dealt, call.deadline, bool(call.recipe.return_details))
    replies = [reply for _, reply in answers]
    out = np.zeros(bags.shape, np.float32)
    unknown = sum(reply.unknown_ids for reply in replies)
    with np.errstate(all="ignore"):
        if bags.pooled:
            unknown -= _join(out, list(dealt.values()), [result for result, _ in answers])
        else:
            for shares, (result, _) in zip(dealt.values(), answers, strict=True):
                out[positions_of(shares)] = result
        out = out.astype(call.recipe.dtype, copy=False)

    joined = pb.LookupResponse(
        skipped_ids=bags.skipped,
        unknown_ids=max(unknown, 0),
        model_version=bags.layout.version,
        timing=max((reply.timing for reply in replies), key=lambda timing: timing.total_nanos),
    )
    joined.out.shape[:] = bags.shape
    call.settle_shapes(joined)
    call.outputs[0].on_gpu = call.replica = None  # An attempt on one server may have set them.
    call.outputs[0].fill(out)
    with on_stream(call):
        return call.result(joined), any(reply.superseded for reply in replies)


def _join(out: Array, dealt: Sequence[Sequence[Share]], results: Sequence[Array]) -> int:
    """Pools into `out`, in shard order. Returns how many unknown ids the counts met again."""
    totals: dict[Feature, Array] = {}
    met_again = 0
    for shares, result in zip(dealt, results, strict=True):
        counts = counts_of(shares, shares, result)
        for share, block in zip(shares, blocks_of(shares, result), strict=True):
            feature = share.feature
            pooled = out[:, feature.columns]
            if share.pooling == pb.POOLING_COUNT:
                met_again += len(share.positions) - int(
                    block[: len(share.lengths)].sum(dtype=float)
                )
            elif not feature.needs_counts:
                pooled += block
            else:
                before = totals.get(feature, np.zeros(1))
                totals[feature] = before + counts[feature]
                if feature.pooling == pb.POOLING_MEAN:
                    pooled += block
                else:  # An empty part gives zeros, which must not win.
                    larger = np.where(before > 0, np.maximum(pooled, block), block)
                    np.copyto(pooled, larger, where=counts[feature] > 0)
    for feature, total in totals.items():
        if feature.pooling == pb.POOLING_MEAN:
            out[:, feature.columns] /= np.maximum(total, 1).astype(np.float32)
    return met_again
