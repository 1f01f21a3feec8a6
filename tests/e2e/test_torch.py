"""The stand-in for PyTorch's scaled_dot_product_attention, against the real one."""

import subprocess
import sys

import pytest
import sidewarp.torch
import torch
from support.calls import fails_with
from support.server import python_env
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.functional import scaled_dot_product_attention


def randn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(len(shape) + sum(shape)))


def tensors(q_outer=(2, 4), kv_outer=(2, 4)):
    return randn(*q_outer, 5, 16), randn(*kv_outer, 9, 16), randn(*kv_outer, 9, 24)


CALLS = {
    "plain": (tensors(), {}),
    "causal from the first key": (tensors(), {"is_causal": True, "scale": 0.3}),
    "upper left": (tensors(), {"attn_mask": causal_upper_left(5, 9)}),
    "lower right": (tensors(), {"attn_mask": causal_lower_right(5, 9)}),
    "bool mask": (tensors(), {"attn_mask": randn(5, 9) > -1}),
    "float mask": (tensors(), {"attn_mask": randn(2, 1, 1, 9)}),
    "grouped": (tensors(kv_outer=(2, 2)), {"enable_gqa": True}),
    "one shared key": (tensors(kv_outer=(1, 1)), {}),
    "one shared query": (tensors(q_outer=(1,)), {}),
    "two axes": (tensors((), ()), {"is_causal": True}),
    "three axes": (tensors((3,), (3,)), {"attn_mask": randn(3, 5, 9)}),
    "five axes": (tensors((2, 3, 4), (3, 4)), {"attn_mask": randn(2, 1, 4, 5, 9)}),
    "empty batch": (tensors((0, 4), (0, 4)), {}),
}


@pytest.mark.parametrize("name", CALLS)
def test_it_gives_what_pytorch_gives(sw, name):
    qkv, options = CALLS[name]
    out = sidewarp.torch.scaled_dot_product_attention(*qkv, **options, client=sw)
    torch.testing.assert_close(out, scaled_dot_product_attention(*qkv, **options))


def test_served_by_takes_pytorchs_own_calls_and_no_others(cpu_server, cpu_sw):
    q, k, v = tensors()
    before = cpu_server.metrics().total("sidewarp_requests_total", op="attention")
    with sidewarp.torch.served_by(cpu_sw):
        out = scaled_dot_product_attention(q + 1, k, v, None, 0.0, True)
    torch.testing.assert_close(out, scaled_dot_product_attention(q + 1, k, v, is_causal=True))
    assert cpu_server.metrics().total("sidewarp_requests_total", op="attention") == before + 1


def test_the_default_client_follows_the_environment(cpu_server):
    program = (
        "import torch, sidewarp.torch as st; x = torch.full((1, 1), 7.0);"
        "print(st.scaled_dot_product_attention(x, x, x).item())"
    )
    env = python_env() | {"SIDEWARP_ADDRESS": cpu_server.unix_address}
    assert subprocess.check_output([sys.executable, "-c", program], env=env, text=True) == "7.0\n"


@pytest.mark.parametrize(
    ("qkv", "options", "words"),
    [
        (tensors(), {"dropout_p": 0.1}, "dropout_p is 0.1"),
        (tensors(), {"attn_mask": randn(5, 9).requires_grad_()}, "attn_mask requires a gradient"),
        (tensors(), {"attn_mask": randn(3, 1, 5, 9)}, "attn_mask has shape [3, 1, 5, 9]"),
        (tensors(kv_outer=(2, 2)), {}, "unless enable_gqa"),
        ((randn(4),) * 3, {}, "must end with [tokens, dim]"),
    ],
)
def test_what_it_cannot_do_is_refused(cpu_sw, qkv, options, words):
    with fails_with("INVALID_ARGUMENT", words):
        sidewarp.torch.scaled_dot_product_attention(*qkv, **options, client=cpu_sw)
