"""Small Transformers models with random weights, and inputs for them."""

import torch
import transformers

SIZES = {
    "vocab_size": 50,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.3,  # Large enough for attention to be far from uniform.
    "pad_token_id": 0,
}
GROUPED = SIZES | {"num_key_value_heads": 2, "head_dim": 16}
DECODERS = {
    "grouped heads": ("llama", GROUPED),
    "softcap and window": (
        "gemma2",
        GROUPED | {"sliding_window": 4, "attn_logit_softcapping": 1.0},
    ),
    "sinks": ("gpt_oss", GROUPED | {"num_local_experts": 2, "num_experts_per_tok": 1}),
}


def build(auto_class, kind, settings, implementation):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **settings)
    return auto_class.from_config(config, attn_implementation=implementation).eval()


def batch(padded):
    ids = torch.randint(3, 50, (2, 9), generator=torch.Generator().manual_seed(0))
    mask = torch.ones_like(ids)
    mask[0, : 3 * padded] = 0
    return {"input_ids": ids, "attention_mask": mask}


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)
