"""Builds lookup calls. The server checks ids, lengths and offsets."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sidewarp import _arrays, _results, _wire
from sidewarp._arrays import DType, DTypeLike, Tensor, TensorLike
from sidewarp._call import INLINE_BYTES, Call, NeedsRoom, Output, checked_out
from sidewarp._embedding import bags
from sidewarp.v1 import call_pb2, embedding_pb2

_Request = embedding_pb2.LookupRequest
_LISTS = (list, tuple)
_OUT = _Request.OUT_PLACEMENT_FIELD_NUMBER


@dataclass
class _Recipe:
    """What lookups with the same options share."""

    options: bytes
    dtype: DType
    return_details: bool
    pools: bool
    given_once: int  # How many features.
    # Of the last result. Only the server knows the tables' dims, so this is a guess for the next.
    width: int = 0


@functools.lru_cache(1024)
def _recipe(
    model: str,
    features: tuple[str, ...],
    pooling: str | tuple[str, ...],
    padding_id: int | None,
    on_bad_id: str,
    once: tuple[str | int, ...],
    out_dtype: DTypeLike,
    keep_ids: bool,
    return_details: bool,
) -> _Recipe:
    dtype = _arrays.FLOAT32 if out_dtype is None else _arrays.numpy_dtype("out_dtype", out_dtype)
    if dtype not in _arrays.ROWS.native:
        raise _arrays.ROWS.refuse("out_dtype", dtype)
    fields = bags.fields(features, pooling, padding_id, on_bad_id, once)
    options = _wire.serialize(
        _Request,
        model=model,
        **fields,
        out_dtype=_arrays.WIRE_TYPES[dtype],
        keep_ids=bool(keep_ids),
        return_timing=bool(return_details),
        max_reply_bytes=INLINE_BYTES,
    )
    pools = embedding_pb2.POOLING_NONE not in fields["pooling"]
    return _Recipe(options, dtype, return_details, pools, len(fields["once"]))


class LookupCall(Call):
    KIND = "lookup"
    FIELD = call_pb2.CallRequest.LOOKUP_FIELD_NUMBER
    RPC = "Lookup"

    recipe: _Recipe
    to_keep: bags.Bags | None = None
    replica: int | None = None  # Which server of a list it is sent to.

    def settle_shapes(self, reply: embedding_pb2.LookupResponse) -> None:
        described = reply.out.shape
        shape = (described[0], described[1])
        output = self.outputs[0]
        if shape != output.shape:
            output.reshape(shape)
            self.recipe.width = shape[1]
            if reply.needs_room:
                raise NeedsRoom

    def result(self, reply: embedding_pb2.LookupResponse) -> Any:
        out = self.deliver(self.outputs[0])
        if self.to_keep is None and not self.recipe.return_details:
            return out
        results: list[object] = [out]
        if self.to_keep is not None:
            kept = bags.KeptIds(reply.kept_ids, reply.model_version, self.to_keep, self.replica)
            results.append(kept)
        if self.recipe.return_details:
            results.append(_results.lookup_details(reply))
        return tuple(results)


def lookup(
    model: str,
    features: Sequence[str] | bags.Jagged,
    ids: "TensorLike | bags.Jagged | None" = None,
    *,
    lengths: "TensorLike | None" = None,
    offsets: "TensorLike | None" = None,
    weights: "TensorLike | None" = None,
    pooling: str | Sequence[str] = "sum",
    padding_id: int | None = None,
    on_bad_id: Literal["error", "skip"] = "error",
    once: Sequence[str | int] = (),
    keep_ids: bool = False,
    out_dtype: "DTypeLike | None" = None,
    return_details: bool = False,
    out: "Tensor | None" = None,
    timeout: float | None = None,
) -> Call:
    """Pools bags of rows of a model's tables.

    Args:
        features: The table of each feature. The bag of feature f and sample b is number
            f * batch + b, as in TorchRec's KeyedJaggedTensor. Or else such a tensor, whose keys
            are the tables.
        ids: The ids of all bags, one bag after another. Or else a KeyedJaggedTensor, of whose keys
            `features` gives the tables.
        lengths, offsets: One of them: each bag's size, or bags + 1 offsets into `ids`.
        weights: One for each id, to multiply its row by.
        pooling: "sum", "mean" or "max"; one word, or one for each feature. With "none" the
            result is [ids, dim].
        padding_id: An id that is skipped, and left out of the mean's divisor.
        on_bad_id: Whether an id outside its table fails the call or is treated as padding. One
            that a keyed table does not know is always treated as padding.
        once: The features, by name or position, that have one bag for the whole batch.
        keep_ids: Keeps the ids in the server, for `update` to send only gradients.
        out_dtype: float32, float16 or bfloat16. By default `out`'s, or else float32.
        out: Where to put the result.
        timeout: In seconds.

    Returns:
        [batch, sum of the features' dims], of the kind and device of `ids`. `keep_ids` adds the
        `KeptIds` and `return_details` the `LookupDetails`, making it a tuple in that order.
    """
    # Arguments of the usual kinds are spared the time of unpacking.
    if ids is None or lengths is offsets or type(features) not in _LISTS or type(once) is str:
        features, ids, lengths, weights, once = bags.unpack(
            features, ids, lengths, offsets, weights, once
        )
    if out is not None:
        out = checked_out(out)
        out_dtype = out.dtype if out_dtype is None else out_dtype
    if padding_id is not None and type(padding_id) is not int:
        padding_id = _arrays.plain(padding_id)  # A tensor's value can change under the cache.
    try:
        words = pooling if isinstance(pooling, str) else tuple(pooling)
        names, once = tuple(features), tuple(once)  # type: ignore[arg-type]
        recipe = _recipe(
            model, names, words, padding_id, on_bad_id, once, out_dtype, keep_ids, return_details
        )
    except TypeError as error:
        raise bags.refuse_options(error) from None

    call = LookupCall(recipe.options, timeout, ids)
    call.recipe = recipe
    id_count, bag_count = bags.add_tensors(call, ids, lengths, offsets, weights)
    if keep_ids:
        fields = bags.fields(names, words, padding_id, on_bad_id, once)
        call.to_keep = bags.Bags(fields, *map(bags.copy, (ids, lengths, offsets, weights)))

    if out is not None:
        shape = tuple(out.shape)
    elif not recipe.pools:
        shape = (id_count, recipe.width)
    elif batched := len(names) - recipe.given_once:
        shape = (max(bag_count - recipe.given_once, 0) // batched, recipe.width)
    else:
        shape = (1, recipe.width)
    call.outputs.append(Output("out", _OUT, recipe.dtype, shape, out))
    return call
