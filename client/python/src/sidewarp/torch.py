"""Stand-ins for PyTorch's attention, for inference only, and for TorchRec's embedding bags.

out = sidewarp.torch.scaled_dot_product_attention(q, k, v, is_causal=True)
with sidewarp.torch.served_by(sw):
    out = model(x)
"""

import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

from sidewarp import _errors, _extras
from sidewarp._client import Client, connect

with _extras.importing(__name__, "torch"):
    import torch
    from torch.nn.attention.bias import CausalBias, CausalVariant
    from torch.overrides import TorchFunctionMode

    from sidewarp._embedding.collection import EmbeddingBagCollection

__all__ = ["EmbeddingBagCollection", "scaled_dot_product_attention", "served_by"]


def scaled_dot_product_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    client: Client | None = None,
    timeout: float | None = None,
) -> torch.Tensor:
    """Takes PyTorch's arguments, with its broadcasting and its causal alignment.

    Args:
        client: By default a shared one, from `sidewarp.connect()`.
        timeout: In seconds.
    """
    if dropout_p:
        raise _errors.invalid(f"dropout_p is {dropout_p}; Sidewarp has no dropout")
    q_offset: int | None = 0
    if isinstance(attn_mask, CausalBias):
        q_offset = 0 if attn_mask.variant == CausalVariant.UPPER_LEFT else None
        attn_mask, is_causal = None, True
    for name, tensor in {
        "query": query,
        "key": key,
        "value": value,
        "attn_mask": attn_mask,
    }.items():
        if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
            raise _errors.invalid(
                f"{name} requires a gradient; Sidewarp computes none: use torch.no_grad()"
            )

    outer, kv_heads = _outer_shape(query, key, value, enable_gqa)
    *batch, heads = outer or (1,)
    out: torch.Tensor = (client or _shared_client(os.getpid())).attention(
        _as_bhsd(query, batch, heads),
        _as_bhsd(key, batch, kv_heads),
        _as_bhsd(value, batch, kv_heads),
        layout="bhsd",
        causal=is_causal,
        q_offset=q_offset,
        scale=scale,
        mask=None if attn_mask is None else _flat_mask(attn_mask, batch),
        timeout=timeout,
    )
    return out.reshape(*outer, *out.shape[2:])


class served_by(TorchFunctionMode):
    """Within it, this thread's calls of PyTorch's own function go to `client`."""

    def __init__(self, client: Client, *, timeout: float | None = None) -> None:
        super().__init__()
        self._attend = functools.partial(
            scaled_dot_product_attention, client=client, timeout=timeout
        )

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        ours = func is torch.nn.functional.scaled_dot_product_attention
        return (self._attend if ours else func)(*args, **(kwargs or {}))


@functools.cache
def _shared_client(_process: int) -> Client:
    """A forked process must not use its parent's."""
    return connect()


def _outer_shape(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, enable_gqa: bool
) -> tuple[tuple[int, ...], int]:
    """The output's axes before [queries, dim], of which the last is the heads; and the KV heads."""
    shapes = f"query, key and value have shapes {[list(x.shape) for x in (query, key, value)]}"
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise _errors.invalid(f"{shapes}; each must end with [tokens, dim]")
    try:
        kv = torch.broadcast_shapes(key.shape[:-2], value.shape[:-2])
        grouped = (*kv[:-1], 1) if enable_gqa and kv else kv
        return tuple(torch.broadcast_shapes(query.shape[:-2], grouped)), kv[-1] if kv else 1
    except RuntimeError:
        raise _errors.invalid(
            f"{shapes}; all but their last two axes must broadcast, heads too unless enable_gqa"
        ) from None


def _as_bhsd(tensor: torch.Tensor, batch: Sequence[int], heads: int) -> torch.Tensor:
    rows = tensor.shape[-2:]
    return tensor.expand(*batch, heads, *rows).reshape(math.prod(batch), heads, *rows)


def _flat_mask(mask: torch.Tensor, batch: Sequence[int]) -> torch.Tensor:
    """The server broadcasts it over one batch axis, and a mask that all share is sent once."""
    inner = mask.shape[-3:]
    if math.prod(mask.shape[:-3]) == 1:
        return mask.reshape(inner)
    try:
        return mask.expand(*batch, *inner).reshape(math.prod(batch), *inner)
    except RuntimeError:
        raise _errors.invalid(
            f"attn_mask has shape {list(mask.shape)}; it must broadcast to the batch, {list(batch)}"
        ) from None
