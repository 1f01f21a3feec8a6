"""Builds attention calls. The server checks that the tensors and options fit together."""

from collections.abc import Sequence
from typing import Any, Literal

from sidewarp import _arrays, _errors, _results, _wire
from sidewarp._arrays import Shape, Tensor, TensorLike
from sidewarp._call import Call, Output, checked_out
from sidewarp.v1 import attention_pb2, call_pb2

_Request = attention_pb2.AttentionRequest
LAYOUTS = {"bshd": attention_pb2.LAYOUT_BSHD, "bhsd": attention_pb2.LAYOUT_BHSD}
ROUND_MODES = {
    "rtne": attention_pb2.ROUND_MODE_RTNE,
    "rtna": attention_pb2.ROUND_MODE_RTNA,
    "rtz": attention_pb2.ROUND_MODE_RTZ,
}


class _AttentionCall(Call):
    KIND = "attention"
    FIELD = call_pb2.CallRequest.ATTENTION_FIELD_NUMBER
    RPC = "Attention"

    return_timing = False

    def result(self, reply: attention_pb2.AttentionResponse) -> Any:
        results: list[object] = [self.deliver(output) for output in self.outputs]
        if self.return_timing:
            results.append(_results.timing(reply.timing))
        return results[0] if len(results) == 1 else tuple(results)


def window_sides(window: Sequence[int | None] | None) -> tuple[int | None, int | None]:
    try:
        left, right = (None, None) if window is None else window
    except (TypeError, ValueError):
        raise _errors.invalid(f"window is {window!r}; it must be a pair (left, right)") from None
    return left, right


def lse_shape(q_shape: Shape, layout: str) -> Shape:
    rows = q_shape[:-1]
    if layout == "bhsd" and len(rows) == 3:
        return rows
    return rows[:-2] + rows[-2:][::-1]


def attention(
    q: TensorLike,
    k: TensorLike,
    v: TensorLike,
    *,
    layout: Literal["bshd", "bhsd"] = "bshd",
    causal: bool = False,
    q_offset: int | None = None,
    window: Sequence[int | None] | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    mask: "TensorLike | None" = None,
    alibi_slopes: "TensorLike | None" = None,
    sinks: "TensorLike | None" = None,
    cu_seqlens_q: "TensorLike | None" = None,
    cu_seqlens_k: "TensorLike | None" = None,
    q_descale: float | None = None,
    k_descale: float | None = None,
    v_descale: float | None = None,
    round_mode: Literal["rtne", "rtna", "rtz"] = "rtne",
    return_lse: bool = False,
    return_timing: bool = False,
    out: "Tensor | None" = None,
    timeout: float | None = None,
) -> Call:
    """Computes softmax(scale * q k^T) v for each sequence and head.

    Args:
        q, k, v: [batch, tokens, heads, dim], or as `layout` says. k and v may have fewer heads.
        causal: Shows each query the keys up to its own position.
        q_offset: Query i stands at position i + q_offset. By default keys - queries; 0 is
            PyTorch's `is_causal`.
        window: (left, right) shows that many keys on either side. None is unbounded.
        scale: By default 1 / sqrt(dim).
        softcap: Turns a score s into softcap * tanh(s / softcap).
        mask: Broadcasts to [batch, heads, queries, keys]. A bool keeps where true; a float is
            added to the score.
        alibi_slopes: [heads]. Adds -slope * distance to each score.
        sinks: [heads]. A logit counted once in each denominator.
        cu_seqlens_q, cu_seqlens_k: Where each sequence starts in packed [tokens, heads, dim].
        q_descale, k_descale, v_descale: What to multiply float8 inputs by.
        round_mode: How float32 becomes bfloat16 in the output.
        out: Where to put the output.
        timeout: In seconds.

    Returns:
        The output, of q's kind, device, layout and type (bfloat16 for float8). With `return_lse`
        or `return_timing`, a tuple of it, the float32 log-sum-exp and the `Timing`, as asked for.
    """
    window_left, window_right = window_sides(window)
    options = _wire.serialize(
        _Request,
        layout=_errors.choose("layout", layout, LAYOUTS),
        causal=bool(causal),
        q_offset=q_offset,
        window_left=window_left,
        window_right=window_right,
        scale=scale,
        softcap=softcap,
        q_descale=q_descale,
        k_descale=k_descale,
        v_descale=v_descale,
        round_mode=_errors.choose("round_mode", round_mode, ROUND_MODES),
        return_lse=bool(return_lse),
        return_timing=bool(return_timing),
    )
    call = _AttentionCall(options, timeout, q)
    call.return_timing = return_timing
    queries = call.add_input("q", _Request.Q_FIELD_NUMBER, q, _arrays.ACTIVATIONS)
    call.add_input("k", _Request.K_FIELD_NUMBER, k, _arrays.ACTIVATIONS)
    values = call.add_input("v", _Request.V_FIELD_NUMBER, v, _arrays.ACTIVATIONS)
    if mask is not None:
        call.add_input("mask", _Request.MASK_FIELD_NUMBER, mask, _arrays.MASK)
    for name, value, role in (
        ("alibi_slopes", alibi_slopes, _arrays.FACTORS),
        ("sinks", sinks, _arrays.FACTORS),
        ("cu_seqlens_q", cu_seqlens_q, _arrays.INTEGERS),
        ("cu_seqlens_k", cu_seqlens_k, _arrays.INTEGERS),
    ):
        if value is not None:
            call.add_host_input(name, _Request.DESCRIPTOR.fields_by_name[name].number, value, role)

    q_shape = tuple(queries.shape)
    dtype = _arrays.numpy_dtype("q", queries.dtype)
    call.outputs.append(
        Output(
            "out",
            _Request.OUT_PLACEMENT_FIELD_NUMBER,
            _arrays.BFLOAT16 if dtype == _arrays.FLOAT8 else dtype,
            q_shape[:-1] + tuple(values.shape[-1:]),
            None if out is None else checked_out(out),
        )
    )
    if return_lse:
        field = _Request.LSE_PLACEMENT_FIELD_NUMBER
        call.outputs.append(Output("lse", field, _arrays.FLOAT32, lse_shape(q_shape, layout)))
    return call
