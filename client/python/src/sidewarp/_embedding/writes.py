"""Builds upserts and updates. Each carries a token, so sending it again never applies it twice."""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal

import grpc

from sidewarp import _arrays, _deadlines, _errors, _results, _wire
from sidewarp._arrays import TensorLike
from sidewarp._call import Call
from sidewarp._embedding import bags
from sidewarp._embedding.keys import IDS, unsigned_list
from sidewarp.v1 import call_pb2, embedding_pb2

_TOKEN_BYTES = 16
_PAUSE_SECONDS = 0.05
_OPTIMIZERS = {
    "rowwise_adagrad": embedding_pb2.OPTIMIZER_ROWWISE_ADAGRAD,
    "sgd": embedding_pb2.OPTIMIZER_SGD,
}
_NEW_ROWS = _arrays.Role(
    (*_arrays.ROWS.native, _arrays.UINT8), converted_in_lists=_arrays.ROWS.converted_in_lists
)


def _token(given: str | bytes | None) -> bytes:
    if given is None:
        return os.urandom(_TOKEN_BYTES)
    if not isinstance(given, str | bytes) or not given:
        raise _errors.invalid(f"token is {given!r}; it must be a string or bytes, and not empty")
    data = given.encode(errors="surrogatepass") if isinstance(given, str) else given
    return hashlib.blake2b(data, digest_size=_TOKEN_BYTES).digest()


class Write(Call):
    def __init__(self, options: bytes, retry: float, timeout: float | None, leader: object) -> None:
        super().__init__(options, timeout, leader)
        if not isinstance(retry, int | float) or not retry >= 0:
            raise _errors.invalid(f"retry is {retry!r}; it must be a number of seconds from 0 up")
        self.retry_seconds = retry
        self._first_failure: float | None = None

    def can_recover(self, error: _errors.Error) -> bool:
        if error.code != grpc.StatusCode.UNAVAILABLE:
            return False
        now = time.monotonic()
        if self._first_failure is None:
            self._first_failure = now
        return now - self._first_failure < self.retry_seconds

    def recover(self, error: _errors.Error, run: Callable[[Call], Any]) -> None:
        self.pause()

    def pause(self) -> None:
        """Between two attempts."""
        time.sleep(min(_PAUSE_SECONDS, _deadlines.seconds_left(self.deadline) or _PAUSE_SECONDS))


class Upsert(Write):
    KIND = "upsert"
    FIELD = call_pb2.CallRequest.UPSERT_FIELD_NUMBER
    RPC = "Upsert"

    def result(self, reply: embedding_pb2.UpsertResponse) -> _results.UpsertResult:
        return _results.of_write(_results.UpsertResult, reply)


class Update(Write):
    KIND = "update"
    FIELD = call_pb2.CallRequest.UPDATE_FIELD_NUMBER
    RPC = "Update"

    kept: bags.KeptIds | None = None  # While the request names it in the place of the bags.

    def add_bags(self, given: bags.Bags) -> None:
        self.options += _wire.serialize(embedding_pb2.UpdateRequest, **given.fields)
        bags.add_tensors(self, given.ids, given.lengths, given.offsets, given.weights)

    def spell_out_ids(self) -> None:
        """Puts the bags in the place of the kept ids, if it has any."""
        if self.kept is not None:
            self.add_bags(self.kept.bags)
            self.kept = None

    def request(self, body: bytes) -> bytes:
        if self.kept is None:
            return body
        return body + _wire.serialize(embedding_pb2.UpdateRequest, kept_ids=self.kept.handle)

    def can_recover(self, error: _errors.Error) -> bool:
        return self._lost_ids(error) or super().can_recover(error)

    def recover(self, error: _errors.Error, run: Callable[[Call], Any]) -> None:
        if self._lost_ids(error):
            self.spell_out_ids()
        else:
            super().recover(error, run)

    def _lost_ids(self, error: _errors.Error) -> bool:
        return (
            self.kept is not None
            and error.code == grpc.StatusCode.FAILED_PRECONDITION
            and error.message.startswith("kept ids lost")
        )

    def result(self, reply: embedding_pb2.UpdateResponse) -> _results.UpdateResult:
        return _results.of_write(_results.UpdateResult, reply)


def upsert(
    model: str,
    table: str,
    ids: TensorLike,
    rows: TensorLike,
    *,
    model_version: int | None = None,
    token: str | bytes | None = None,
    retry: float = 10.0,
    return_timing: bool = False,
    timeout: float | None = None,
) -> Call:
    """Replaces rows of a table, and adds rows to a keyed one. A lookup sees all of it or none.

    Args:
        ids: Row numbers, or keys. One that is listed twice gets its last row.
        rows: [ids, dim] of floats, which the server converts to the table's format; or [ids, bytes
            of a row] of uint8, in that format.
        model_version: Fails with FAILED_PRECONDITION if another version is being served.
        token: Names this write, so that it can be made again after a timeout or a crash of the
            caller, and is still applied only once. By default a random one.
        retry: For how many seconds to keep sending it while the server is away.
        timeout: In seconds, for all attempts together.

    Returns:
        An `UpsertResult`.
    """
    request = embedding_pb2.UpsertRequest
    options = _wire.serialize(
        request,
        model=model,
        table=table,
        token=_token(token),
        model_version=model_version,
        return_timing=bool(return_timing),
    )
    call = Upsert(options, retry, timeout, rows)
    call.add_host_input("ids", request.IDS_FIELD_NUMBER, unsigned_list(ids), IDS)
    call.add_input("rows", request.ROWS_FIELD_NUMBER, rows, _NEW_ROWS)
    return call


def update(
    model: str,
    features: Sequence[str] | bags.Jagged | bags.KeptIds,
    ids: "TensorLike | bags.Jagged | None" = None,
    *,
    grads: TensorLike,
    lr: float,
    optimizer: Literal["rowwise_adagrad", "sgd"] = "rowwise_adagrad",
    eps: float = 1e-8,
    seed: int = 0,
    lengths: "TensorLike | None" = None,
    offsets: "TensorLike | None" = None,
    weights: "TensorLike | None" = None,
    pooling: str | Sequence[str] = "sum",
    padding_id: int | None = None,
    on_bad_id: Literal["error", "skip"] = "error",
    once: Sequence[str | int] = (),
    model_version: int | None = None,
    token: str | bytes | None = None,
    retry: float = 10.0,
    return_timing: bool = False,
    timeout: float | None = None,
) -> Call:
    """The backward pass of a lookup, and one step of an optimizer for each row that it read.

    Args:
        features: As for `lookup`, like `ids` and the arguments from `lengths` to `once`. Or else,
            in the place of them all, the `KeptIds` of that lookup; the update then applies only to
            the version that it read.
        grads: The gradient of the lookup's result.
        optimizer: With g the sum of a row's gradients, "sgd" is w -= lr * g, and "rowwise_adagrad"
            is m += mean(g * g); w -= lr * g / (sqrt(m) + eps).
        seed: For rounding float16 and bfloat16 rows stochastically. It need not change.
        model_version, token, retry, timeout: As for `upsert`.

    Returns:
        An `UpdateResult`.
    """
    if lr is None:  # The wire would take it for 0.
        raise _errors.invalid("lr is None; it must be a number from 0 up")
    kept = features if isinstance(features, bags.KeptIds) else None
    request = embedding_pb2.UpdateRequest
    options = _wire.serialize(
        request,
        model=model,
        optimizer=_errors.choose("optimizer", optimizer, _OPTIMIZERS),
        lr=lr,
        eps=eps,
        seed=seed,
        token=_token(token),
        model_version=kept.model_version if kept and model_version is None else model_version,
        return_timing=bool(return_timing),
    )
    call = Update(options, retry, timeout, grads)
    call.add_input("grads", request.GRADS_FIELD_NUMBER, grads, _arrays.ROWS)
    if isinstance(features, bags.KeptIds):
        has_more = any(x is not None for x in (ids, lengths, offsets, weights, padding_id))
        if has_more or len(once) or pooling != "sum" or on_bad_id != "error":
            raise _errors.invalid(
                "features is a KeptIds, which stands for all of the lookup's arguments; leave out "
                "ids, lengths, offsets, weights, pooling, padding_id, on_bad_id and once"
            )
        call.kept = features
        return call
    features, ids, lengths, weights, once = bags.unpack(
        features, ids, lengths, offsets, weights, once
    )
    try:
        fields = bags.fields(tuple(features), pooling, padding_id, on_bad_id, once)
    except TypeError as error:
        raise bags.refuse_options(error) from None
    call.add_bags(bags.Bags(fields, ids, lengths, offsets, weights))
    return call
