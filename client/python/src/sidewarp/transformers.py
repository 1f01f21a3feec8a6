"""Lets a Hugging Face Transformers model send all of its attention to Sidewarp.

name = sidewarp.transformers.register(sw)
model = AutoModelForCausalLM.from_pretrained("openai-community/gpt2", attn_implementation=name)
with sidewarp.transformers.SidewarpCache(sw, model.config) as cache:
    ids = model.generate(**inputs, cache=cache)
"""

import functools

from sidewarp import _errors, _extras
from sidewarp._client import Client

with _extras.importing(__name__, "torch", "transformers"):
    import torch
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.masking_utils import sdpa_mask

    from sidewarp._transformers_cache import SidewarpCache, implementations, new_tokens_of

__all__ = ["SidewarpCache", "register"]


def register(client: Client, name: str = "sidewarp", *, timeout: float | None = None) -> str:
    """Registers an attention implementation, for inference, and returns its `name`.

    `timeout` is for each call, of which a model makes one a layer and step.
    """
    AttentionInterface.register(name, functools.partial(_attend, client, timeout))
    # Without a mask function Transformers passes no mask, and padding would be attended to.
    AttentionMaskInterface.register(name, sdpa_mask)
    implementations.add(name)
    return name


def _attend(
    client: Client,
    timeout: float | None,
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    position_bias: torch.Tensor | None = None,
    sliding_window: int | None = None,
    **_: object,
) -> tuple[torch.Tensor, None]:
    if dropout or (module.training and (query.requires_grad or value.requires_grad)):
        raise _errors.invalid(
            "the model is in training mode; Sidewarp has no dropout or gradients: call model.eval()"
        )
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    # The mask is left out in two cases: one query sees all keys, or query i sees keys 0 to i.
    causal = bool(is_causal) and attention_mask is None and query.shape[2] > 1
    mask = None if attention_mask is None else attention_mask[..., : key.shape[2]]
    if position_bias is not None:
        mask = _with_bias(mask, position_bias)
    if key.is_meta:
        options = {"scale": scaling, "softcap": softcap, "sinks": s_aux, "timeout": timeout}
        return new_tokens_of(key, value).attend(query, causal, mask, sliding_window, options), None
    out = client.attention(
        query,
        key,
        value,
        layout="bhsd",
        causal=causal,
        q_offset=0 if causal else None,
        scale=scaling,
        softcap=softcap,
        mask=mask,
        sinks=s_aux,
        timeout=timeout,
    )
    return out.transpose(1, 2).contiguous(), None


def _with_bias(mask: torch.Tensor | None, bias: torch.Tensor) -> torch.Tensor:
    if mask is None:
        return bias
    return torch.where(mask, bias, -torch.inf) if mask.dtype == torch.bool else mask + bias
