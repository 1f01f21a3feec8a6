"""Joins attention over parts of the keys. The parts are here already, so no call is made."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from sidewarp import _arrays, _attention, _deadlines, _errors
from sidewarp._arrays import Array, TensorLike


def _part(index: int, part: Any, layout: str) -> tuple[Array, Array]:
    name = f"parts[{index}]"
    if not isinstance(part, tuple | list) or len(part) != 2:
        raise _errors.invalid(f"{name} is a {type(part).__name__}; it must be a pair (out, lse)")
    out = _arrays.to_host(f"the out of {name}", part[0], _arrays.ROWS)
    lse = _arrays.to_host(f"the lse of {name}", part[1], _arrays.FACTORS)
    if out.ndim not in (3, 4):
        raise _errors.invalid(
            f"the out of {name} has shape {out.shape}; it must have 4 axes, or 3 if packed"
        )
    if lse.shape != (expected := _attention.lse_shape(out.shape, layout)):
        raise _errors.invalid(
            f"the lse of {name} has shape {lse.shape}; for an out of shape {out.shape} in layout "
            f"{layout!r} it must have shape {expected}"
        )
    return out, lse


def merge(
    parts: Sequence[tuple[TensorLike, TensorLike]],
    *,
    layout: Literal["bshd", "bhsd"] = "bshd",
    timeout: float | None = None,
) -> tuple[Any, Any]:
    """Joins results of the same queries, each over its own keys, into the result over all keys.

    Args:
        parts: (out, lse) pairs as `return_lse` gives them, all of one shape and type. Where an lse
            is -inf, its part adds nothing. A sink belongs in only one of the parts.
        layout: Of each out, unless that is packed [tokens, heads, dim].
        timeout: Taken as by every call, though this one waits for nothing.

    Returns:
        (out, lse), of the kind and device of the first out. Sums are kept in float32.
    """
    _errors.choose("layout", layout, _attention.LAYOUTS)
    _deadlines.after(timeout)
    if not isinstance(parts, Sequence) or not parts:
        found = "empty" if isinstance(parts, Sequence) else f"a {type(parts).__name__}"
        raise _errors.invalid(f"parts is {found}; it must be a list of one or more (out, lse)")
    outs, lses = zip(*(_part(index, part, layout) for index, part in enumerate(parts)), strict=True)
    first = outs[0]
    for index, out in enumerate(outs):
        if (out.dtype, out.shape) != (first.dtype, first.shape):
            raise _errors.invalid(
                f"the out of parts[{index}] is {out.dtype} {out.shape}; it must be {first.dtype} "
                f"{first.shape}, as that of parts[0] is"
            )

    logs = np.stack(lses)
    if layout == "bshd" or first.ndim == 3:
        logs = logs.swapaxes(-1, -2)
    sums = np.zeros(first.shape, np.float32)
    with np.errstate(all="ignore"):
        top = logs.max(axis=0)
        top[top == -np.inf] = 0
        weights = np.exp(logs - top)
        total = weights.sum(axis=0)
        for out, log, share in zip(outs, logs[..., None], weights / total, strict=True):
            # By selection, so that whatever an empty part holds has no effect.
            np.add(sums, out.astype(np.float32) * share[..., None], sums, where=log != -np.inf)
        lse = top + np.log(total)
    if layout == "bshd" or first.ndim == 3:
        lse = lse.swapaxes(-1, -2)

    out, lse = sums.astype(first.dtype, copy=False), np.ascontiguousarray(lse)
    if _arrays.is_torch(leader := parts[0][0]):
        return _arrays.to_torch(out).to(leader.device), _arrays.to_torch(lse).to(leader.device)
    return out, lse
