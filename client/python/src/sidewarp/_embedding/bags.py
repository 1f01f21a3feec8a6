"""The bags of ids that lookups and updates have in common."""

import copy as copying
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from sidewarp import _arrays, _errors
from sidewarp._call import Call
from sidewarp._embedding.keys import IDS, signed, unsigned_list
from sidewarp.v1 import embedding_pb2

_POOLINGS = {
    "sum": embedding_pb2.POOLING_SUM,
    "mean": embedding_pb2.POOLING_MEAN,
    "max": embedding_pb2.POOLING_MAX,
    "none": embedding_pb2.POOLING_NONE,
}
_ON_BAD_ID = {"error": embedding_pb2.ON_BAD_ID_ERROR, "skip": embedding_pb2.ON_BAD_ID_SKIP}
_NATIVE = IDS.native_set
# UpdateRequest gives these the same numbers.
_IDS = embedding_pb2.LookupRequest.IDS_FIELD_NUMBER
_LENGTHS = embedding_pb2.LookupRequest.LENGTHS_FIELD_NUMBER
_OFFSETS = embedding_pb2.LookupRequest.OFFSETS_FIELD_NUMBER
_WEIGHTS = embedding_pb2.LookupRequest.WEIGHTS_FIELD_NUMBER


class Jagged(Protocol):
    """What is used of TorchRec's KeyedJaggedTensor, which therefore need not be imported."""

    def keys(self) -> list[str]: ...
    def values(self) -> Any: ...
    def lengths(self) -> Any: ...
    def weights_or_none(self) -> Any: ...
    def stride_per_key(self) -> list[int]: ...
    def inverse_indices_or_none(self) -> Any: ...


@dataclass(frozen=True, eq=False)
class Bags:
    fields: dict[str, Any]  # Of the request, besides the tensors.
    ids: Any
    lengths: Any
    offsets: Any
    weights: Any


@dataclass(frozen=True, eq=False)
class KeptIds:
    """A lookup's ids, for the `update` that follows. It has a copy, should the server lose them."""

    handle: int
    model_version: int
    bags: Bags = field(repr=False)
    replica: int | None = field(default=None, repr=False)  # Which server of a list has them.


def fields(
    features: Sequence[str],
    pooling: str | Sequence[str],
    padding_id: int | None,
    on_bad_id: str,
    once: Sequence[str | int],
) -> dict[str, Any]:
    words = (pooling,) if isinstance(pooling, str) else pooling
    return {
        "features": tuple(features),
        "pooling": [_errors.choose("pooling", word, _POOLINGS) for word in words],
        "padding_id": signed(padding_id),
        "on_bad_id": _errors.choose("on_bad_id", on_bad_id, _ON_BAD_ID),
        "once": [_position(features, feature) for feature in once],
    }


def _position(features: Sequence[str], feature: str | int) -> int:
    if not isinstance(feature, str):
        return feature
    if (count := features.count(feature)) != 1:
        raise _errors.invalid(
            f"once has {feature!r}, which features names {count} times; it must name it exactly "
            "once, or else give the feature's position"
        )
    return features.index(feature)


def refuse_options(error: TypeError) -> _errors.Error:
    return _errors.invalid(
        f"model, features, pooling and once must be names, and padding_id a number: {error}"
    )


def _is_jagged(value: object) -> bool:
    return hasattr(value, "stride_per_key")


def unpack(
    features: Any, ids: Any, lengths: Any, offsets: Any, weights: Any, once: Any
) -> tuple[Any, Any, Any, Any, Any]:
    """Features, ids, lengths, weights and once, from a KeyedJaggedTensor if one is given."""
    for name, value in (("features", features), ("once", once)):
        if isinstance(value, str):
            raise _errors.invalid(f"{name} is {value!r}; it must be a list of table names")
    if ids is None and _is_jagged(features):
        features, ids = features.keys(), features
    if not (ids is None or _is_jagged(ids) or _is_jagged(features)):
        return features, ids, lengths, weights, once
    if not _is_jagged(ids) or lengths is not None or offsets is not None:
        raise _errors.invalid(
            "ids is missing or given twice; give ids with lengths or offsets, or else a "
            "KeyedJaggedTensor without them"
        )
    if not isinstance(features, Sequence) or len(features) != len(ids.keys()):
        raise _errors.invalid(
            f"features is {features!r}; it must name a table for each of the keys {ids.keys()}"
        )
    weights = ids.weights_or_none() if weights is None else weights
    return features, ids.values(), ids.lengths(), weights, given_once(ids, ids.keys()) or once


def given_once(jagged: Jagged, keys: Sequence[str]) -> list[int]:
    """The positions in `keys` of those that have one bag where the others have more."""
    of_key = dict(zip(jagged.keys(), jagged.stride_per_key(), strict=True))
    sizes = [of_key[key] for key in keys]
    if jagged.inverse_indices_or_none() is not None or len(set(sizes) - {1}) > 1:
        raise _errors.invalid(
            f"the KeyedJaggedTensor has batch sizes {sizes} or inverse indices; every key must "
            "have the same batch size or 1, and there must be no inverse indices"
        )
    return [index for index, size in enumerate(sizes) if size == 1] if len(set(sizes)) > 1 else []


def add_tensors(call: Call, ids: Any, lengths: Any, offsets: Any, weights: Any) -> tuple[int, int]:
    """Returns how many ids and how many bags there are. The server checks them."""
    if (  # The usual small lookup, to which every function call matters.
        type(ids) is type(lengths) is np.ndarray
        and offsets is weights is None
        and ids.dtype in _NATIVE
        and lengths.dtype in _NATIVE
    ):
        call.inputs += ((_IDS, ids), (_LENGTHS, lengths))
        return ids.size, lengths.size
    if type(ids) is list and ids and isinstance(ids[0], list | tuple):
        raise _errors.invalid(
            "ids is a list of lists; it must be one axis, with one bag after another, and lengths "
            "must give the size of each bag"
        )
    shape = call.add_input("ids", _IDS, unsigned_list(ids), IDS).shape
    count = 0
    if lengths is not None:
        count = call.add_host_input("lengths", _LENGTHS, lengths, _arrays.INTEGERS).size
    if offsets is not None:
        count = max(call.add_host_input("offsets", _OFFSETS, offsets, _arrays.INTEGERS).size - 1, 0)
    if weights is not None:
        call.add_input("weights", _WEIGHTS, weights, _arrays.FACTORS)
    return shape[0] if shape else 0, count


def copy(tensor: Any) -> Any:
    return tensor.detach().clone() if _arrays.is_torch(tensor) else copying.copy(tensor)
