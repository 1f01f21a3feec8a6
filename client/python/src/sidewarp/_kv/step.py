"""Builds and runs steps: calls that append to a layer of some caches, attend over it, or both."""

import functools
import operator
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Literal

import grpc

from sidewarp import _arrays, _attention, _deadlines, _errors, _results, _wire
from sidewarp._arrays import Tensor, TensorLike
from sidewarp._call import Call, Output, checked_out
from sidewarp._kv.calls import PatientCall, Truncate
from sidewarp._kv.ledger import Ledger, busy
from sidewarp._target import Route
from sidewarp.v1 import attention_pb2, call_pb2, kv_cache_pb2

_Attention = attention_pb2.AttentionRequest
_Request = kv_cache_pb2.AttendKvCacheRequest
_Step = kv_cache_pb2.KvStep
# A message class is slow to look things up in.
_STEPS, ATTENTION_FIELD = _Request.STEPS_FIELD_NUMBER, _Request.ATTENTION_FIELD_NUMBER
_Q, _K, _V = _Attention.Q_FIELD_NUMBER, _Attention.K_FIELD_NUMBER, _Attention.V_FIELD_NUMBER
_OUT = _Attention.OUT_PLACEMENT_FIELD_NUMBER
# One is enough, unless a lost append arrives only after it.
_MOST_ROLLBACKS = 4
# The codes of the errors that a Step may recover from.
RECOVERABLE = (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.ABORTED)


class Step(PatientCall):
    """`options` and the tensors make the AttentionRequest inside the request.

    Whoever gets a step from `attend` must `end` it, as `run` and `submit` do.
    """

    KIND = "attend_kv_cache"
    FIELD = call_pb2.CallRequest.ATTEND_KV_CACHE_FIELD_NUMBER
    RPC = "AttendKvCache"

    return_timing = False
    _rollbacks = 0
    _ended = False

    def begin(
        self, caches: Sequence[Ledger], layer: int, queries: Sequence[int], tokens: Sequence[int]
    ) -> None:
        self._layer = layer = layer if type(layer) is int else _arrays.plain(layer)
        self._parts: list[tuple[Ledger, int, int]] = []  # With its length and its new tokens.
        head = bytearray()
        try:
            for cache, own_queries, own_tokens in zip(caches, queries, tokens, strict=True):
                length, field = claim(cache, layer, self, own_queries, own_tokens)
                self._parts.append((cache, length, own_tokens))
                head += field
        except BaseException:
            self.end(succeeded=False)
            raise
        self._head = layer_field(layer) + head

    @property
    def caches(self) -> list[Ledger]:
        return [cache for cache, _, _ in self._parts]

    def end(self, succeeded: bool) -> None:
        """The new tokens count if the caller gets the result, whatever the server has done."""
        self._ended = True
        for cache, length, tokens in self._parts:
            if tokens:
                if succeeded:
                    cache.lengths[self._layer] = length + tokens
                cache.release(self._layer, self)

    def request(self, body: bytes) -> bytes:
        return self._head + _wire.prefix(ATTENTION_FIELD, len(body)) + body

    def result(self, reply: kv_cache_pb2.AttendKvCacheResponse) -> Any:
        results: list[object] = [self.deliver(output) for output in self.outputs]
        if self.return_timing:
            results.append(_results.timing(reply.attention.timing))
        return results[0] if len(results) == 1 else tuple(results) or None

    def can_recover(self, error: _errors.Error) -> bool:
        if self._ended or error.code not in RECOVERABLE:
            return False
        return super().can_recover(error) or self._rollbacks < _MOST_ROLLBACKS

    def recover(self, error: _errors.Error, run: Callable[[Call], Any]) -> None:
        super().recover(error, run)
        if error.code != grpc.StatusCode.FAILED_PRECONDITION:
            return
        self._rollbacks += 1
        layer = self._layer
        for cache, length, tokens in self._parts:
            # A step that only reads owns nothing, and may have been overtaken by a good append.
            owns = cache.owners.get(layer) is self if tokens else cache.claim(layer, self)
            try:
                if owns and cache.lengths[layer] == length:
                    run(Truncate(cache, length, layer, _deadlines.seconds_left(self.deadline)))
            finally:
                if not tokens:
                    cache.release(layer, self)


def claim(cache: Ledger, layer: int, owner: object, queries: int, tokens: int) -> tuple[int, bytes]:
    """Takes the layer if there are tokens. Returns its length, and the request's field for it."""
    cache.length(layer)
    if not cache.claim(layer, owner) if tokens else layer in cache.owners:
        raise busy(layer)
    length = cache.lengths[layer]  # Only now is it sure to stay.
    step = _step_fields(cache.id, queries, tokens) + _wire.varint(length)
    return length, _wire.prefix(_STEPS, len(step)) + step


def run(route: Route, step: Step) -> Any:
    try:
        result = route.run(step)
    except BaseException:
        step.end(succeeded=False)
        raise
    step.end(succeeded=True)
    return result


def submit(route: Route, step: Step) -> Future[Any]:
    """The future is one of our own, so that the step has ended before anyone sees it done."""
    future: Future[Any] = Future()
    sent = route.submit(step)
    # Emptied at the end, since a future keeps its callbacks and they would keep the tensors.
    pending = [(step, sent)]

    def on_answer(answer: Future[Any]) -> None:
        if future.set_running_or_notify_cancel():
            error = answer.exception()
            pending.pop()[0].end(succeeded=error is None)
            if error is None:
                future.set_result(answer.result())
            else:
                future.set_exception(error)

    def on_done(done: Future[Any]) -> None:
        if done.cancelled():
            given_up, answer = pending.pop()
            given_up.end(succeeded=False)
            answer.cancel()

    future.add_done_callback(on_done)
    sent.add_done_callback(on_answer)
    return future


@functools.cache
def layer_field(layer: int) -> bytes:
    return _wire.serialize(_Request, layer=operator.index(layer))


@functools.lru_cache(4096)
def _step_fields(cache_id: bytes, queries: int, new_tokens: int) -> bytes:
    """A serialised KvStep, up to the value of its length."""
    fields = _wire.serialize(_Step, id=cache_id, queries=queries, new_tokens=new_tokens)
    return fields + _wire.varint(_Step.LENGTH_FIELD_NUMBER << 3)


@functools.lru_cache(1024, typed=True)
def _options(
    causal: bool,
    q_offset: int | None,
    window_left: int | None,
    window_right: int | None,
    scale: float | None,
    softcap: float | None,
    round_mode: str,
    return_lse: bool,
    return_timing: bool,
) -> bytes:
    _arrays.refuse_as_keys(causal, q_offset, window_left, window_right, scale, softcap)
    return _wire.serialize(
        _Attention,
        causal=bool(causal),
        q_offset=q_offset,
        window_left=window_left,
        window_right=window_right,
        scale=scale,
        softcap=softcap,
        round_mode=_errors.choose("round_mode", round_mode, _attention.ROUND_MODES),
        return_lse=bool(return_lse),
        return_timing=bool(return_timing),
    )


def _options_of_tensors(*values: Any) -> bytes:
    try:
        return _options(*map(_arrays.plain, values))
    except TypeError as error:
        raise _errors.invalid(
            f"q_offset, window, scale and softcap must be plain numbers: {error}"
        ) from None


def _add_packed(step: Step, name: str, field: int, value: TensorLike) -> Tensor:
    tensor = step.add_input(name, field, value, _arrays.ACTIVATIONS)
    if tensor.ndim != 3:
        raise _errors.invalid(
            f"{name} has shape {tuple(tensor.shape)}; it must be [tokens, heads, dim]"
        )
    return tensor


def _shares(name: str, given: Sequence[int] | None, tensor: str, rows: int, caches: int) -> Any:
    """How many of a tensor's rows are each cache's."""
    if given is None:
        if rows % max(caches, 1) or (rows and not caches):
            raise _errors.invalid(
                f"{tensor} has {rows} tokens, which {caches} caches cannot share evenly; "
                f"{name} must say how many each has"
            )
        return [rows // max(caches, 1)] * caches
    try:
        counts = [operator.index(count) for count in given]
        if len(counts) == caches and sum(counts) == rows and min(counts, default=0) >= 0:
            return counts
    except TypeError:
        pass
    raise _errors.invalid(
        f"{name} is {given!r}; it must have a count for each of the {caches} caches, and they "
        f"must add up to the {rows} tokens of {tensor}"
    )


def attend(
    caches: Sequence[Ledger],
    layer: int,
    q: "TensorLike | None",
    k: "TensorLike | None" = None,
    v: "TensorLike | None" = None,
    *,
    queries: Sequence[int] | None = None,
    new_tokens: Sequence[int] | None = None,
    causal: bool = True,
    q_offset: int | None = None,
    window: Sequence[int | None] | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    mask: "TensorLike | None" = None,
    alibi_slopes: "TensorLike | None" = None,
    sinks: "TensorLike | None" = None,
    round_mode: Literal["rtne", "rtna", "rtz"] = "rtne",
    return_lse: bool = False,
    return_timing: bool = False,
    out: "Tensor | None" = None,
    timeout: float | None = None,
) -> Step:
    """Appends k and v to a layer, and attends over all that the layer then holds.

    A call that fails, also by its timeout or by being cancelled, has appended nothing. The options
    not listed here are those of `Client.attention`, with positions counted from the cache's start.

    Args:
        q: [tokens, heads, dim], of the cache's type; float16 or bfloat16 if that is float8.
        k, v: [tokens, kv_heads, dim], of q's type. Without them nothing is appended.
        queries, new_tokens: For several caches, how many of the tokens of q, and of k and v, are
            each cache's, one cache after another. By default they have equal shares, except that
            `new_tokens` follows `queries` if k has as many tokens as q.
        window: Its left side is by default the cache's window.
        mask: For a single cache. Broadcasts to [1, heads, queries, the layer's new length].

    Returns:
        As `Client.attention` does for packed tensors: the lse is [heads, tokens].
    """
    left, right = _attention.window_sides(window)
    given = causal, q_offset, left, right, scale, softcap, round_mode, return_lse, return_timing
    try:
        options = _options(*given)
    except TypeError:
        options = _options_of_tensors(*given)
    step = Step(options, timeout, k if q is None else q)
    step.return_timing = return_timing

    query_rows = new_rows = 0
    value_dim = caches[0].value_dim if caches else 0
    if k is not None:
        new_rows = _add_packed(step, "k", _K, k).shape[0]
    if v is not None:
        value_dim = _add_packed(step, "v", _V, v).shape[2]
    if q is not None:
        tensor = _add_packed(step, "q", _Q, q)
        query_rows, heads, _ = tensor.shape
        step.outputs.append(
            Output(
                "attention.out",
                _OUT,
                _arrays.numpy_dtype("q", tensor.dtype),
                (query_rows, heads, value_dim),
                None if out is None else checked_out(out),
            )
        )
        if return_lse:
            field = _Attention.LSE_PLACEMENT_FIELD_NUMBER
            shape = (heads, query_rows)
            step.outputs.append(Output("attention.lse", field, _arrays.FLOAT32, shape))
    elif out is not None or return_lse:
        raise _errors.invalid("q is None; out and return_lse need queries")
    if mask is not None:
        step.add_input("mask", _Attention.MASK_FIELD_NUMBER, mask, _arrays.MASK)
    if alibi_slopes is not None:
        field = _Attention.ALIBI_SLOPES_FIELD_NUMBER
        step.add_host_input("alibi_slopes", field, alibi_slopes, _arrays.FACTORS)
    if sinks is not None:
        step.add_host_input("sinks", _Attention.SINKS_FIELD_NUMBER, sinks, _arrays.FACTORS)

    if len(caches) == 1 and queries is None and new_tokens is None:
        step.begin(caches, layer, (query_rows,), (new_rows,))
        return step
    queries = _shares("queries", queries, "q", query_rows, len(caches))
    if new_tokens is None and new_rows == query_rows:
        new_tokens = queries
    step.begin(
        caches, layer, queries, _shares("new_tokens", new_tokens, "k", new_rows, len(caches))
    )
    return step
