"""Builds lookup calls. The server checks ids, lengths and offsets."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sidewarp import _arrays, _errors, _results, _wire
from sidewarp._arrays import DType, DTypeLike, Tensor, TensorLike
from sidewarp._call import INLINE_BYTES, Call, NeedsRoom, Output, checked_out
from sidewarp.v1 import call_pb2, embedding_pb2

_Request = embedding_pb2.LookupRequest
_POOLINGS = {
    "sum": embedding_pb2.POOLING_SUM,
    "mean": embedding_pb2.POOLING_MEAN,
    "max": embedding_pb2.POOLING_MAX,
}
_ON_BAD_ID = {"error": embedding_pb2.ON_BAD_ID_ERROR, "skip": embedding_pb2.ON_BAD_ID_SKIP}


@dataclass
class _Recipe:
    """What lookups with the same options share."""

    options: bytes
    dtype: DType
    return_details: bool
    # Of the last result. Only the server knows the tables' dims, so this is a guess for the next.
    width: int = 0


@functools.lru_cache(1024)
def _recipe(
    model: str,
    features: tuple[str, ...],
    pooling: str | tuple[str, ...],
    padding_id: int | None,
    on_bad_id: str,
    out_dtype: DTypeLike,
    return_details: bool,
) -> _Recipe:
    dtype = _arrays.FLOAT32 if out_dtype is None else _arrays.numpy_dtype("out_dtype", out_dtype)
    if dtype not in _arrays.ROWS.native:
        raise _arrays.ROWS.refuse("out_dtype", dtype)
    words = (pooling,) if isinstance(pooling, str) else pooling
    options = _wire.serialize(
        _Request,
        model=model,
        features=features,
        pooling=[_errors.choose("pooling", word, _POOLINGS) for word in words],
        padding_id=padding_id,
        on_bad_id=_errors.choose("on_bad_id", on_bad_id, _ON_BAD_ID),
        out_dtype=_arrays.WIRE_TYPES[dtype],
        return_timing=bool(return_details),
        max_reply_bytes=INLINE_BYTES,
    )
    return _Recipe(options, dtype, return_details)


class _LookupCall(Call):
    KIND = "lookup"
    FIELD = call_pb2.CallRequest.LOOKUP_FIELD_NUMBER
    RPC = "Lookup"

    recipe: _Recipe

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
        if not self.recipe.return_details:
            return out
        timing = _results.timing(reply.timing)
        return out, _results.LookupDetails(reply.skipped_ids, reply.model_version, timing)


def lookup(
    model: str,
    features: Sequence[str],
    ids: TensorLike,
    *,
    lengths: "TensorLike | None" = None,
    offsets: "TensorLike | None" = None,
    weights: "TensorLike | None" = None,
    pooling: str | Sequence[str] = "sum",
    padding_id: int | None = None,
    on_bad_id: Literal["error", "skip"] = "error",
    out_dtype: "DTypeLike | None" = None,
    return_details: bool = False,
    out: "Tensor | None" = None,
    timeout: float | None = None,
) -> Call:
    """Pools bags of rows of a model's tables.

    Args:
        features: The table of each feature. The bag of feature f and sample b is number
            f * batch + b, as in TorchRec's KeyedJaggedTensor.
        ids: The ids of all bags, one bag after another.
        lengths, offsets: One of them: each bag's size, or bags + 1 offsets into `ids`.
        weights: One for each id, to multiply its row by.
        pooling: "sum", "mean" or "max"; one word, or one for each feature.
        padding_id: An id that is skipped, and left out of the mean's divisor.
        on_bad_id: Whether an id outside its table fails the call or is treated as padding.
        out_dtype: float32, float16 or bfloat16. By default `out`'s, or else float32.
        out: Where to put the result.
        timeout: In seconds.

    Returns:
        [batch, sum of the features' dims], of the kind and device of `ids`. With
        `return_details`, a pair of it and the `LookupDetails`.
    """
    if isinstance(features, str):
        raise _errors.invalid(f"features is {features!r}; it must be a list of table names")
    if out is not None:
        out = checked_out(out)
        out_dtype = out.dtype if out_dtype is None else out_dtype
    try:
        words = pooling if isinstance(pooling, str) else tuple(pooling)
        names = tuple(features)
        recipe = _recipe(model, names, words, padding_id, on_bad_id, out_dtype, return_details)
    except TypeError as error:
        raise _errors.invalid(
            f"model, features and pooling must be names, and padding_id a number: {error}"
        ) from None

    call = _LookupCall(recipe.options, timeout, ids)
    call.recipe = recipe
    call.add_input("ids", _Request.IDS_FIELD_NUMBER, ids, _arrays.INTEGERS)
    bags = 0
    if lengths is not None:
        field = _Request.LENGTHS_FIELD_NUMBER
        bags = call.add_host_input("lengths", field, lengths, _arrays.INTEGERS).size
    if offsets is not None:
        field = _Request.OFFSETS_FIELD_NUMBER
        bags = max(call.add_host_input("offsets", field, offsets, _arrays.INTEGERS).size - 1, 0)
    if weights is not None:
        call.add_input("weights", _Request.WEIGHTS_FIELD_NUMBER, weights, _arrays.FACTORS)

    shape = (bags // (len(names) or 1), recipe.width) if out is None else tuple(out.shape)
    field = _Request.OUT_PLACEMENT_FIELD_NUMBER
    call.outputs.append(Output("out", field, recipe.dtype, shape, out))
    return call
