"""A call that is launched in slices has the bits of one launch."""

import numpy as np
import pytest
from support.calls import assert_same_bits, random_array, random_qkv

HEADS = 6


def options_of(case, tokens):
    rng = np.random.default_rng(1)
    per_head = {name: random_array(rng, HEADS) / 64 for name in ("alibi_slopes", "sinks")}
    if case == "packed":
        starts = np.array([0, 5, 2 * tokens, 3 * tokens], np.int32)
        return per_head | {"cu_seqlens_q": starts, "cu_seqlens_k": starts}
    return per_head | {"layout": case, "mask": rng.random((3, HEADS, 1, tokens)) < 0.9}


@pytest.mark.too_large_to_emulate
@pytest.mark.parametrize("case", ["bshd", "bhsd", "packed"])
def test_slices_change_no_bit(start_server, device, case):
    # Nine KV heads in all, and slices of about two, so that some reach across two sequences.
    tokens = 256 if device == "cpu" else 16384
    qkv = random_qkv(
        0, tokens, tokens, batch=3, heads=HEADS, kv_heads=3, dim=64 if device == "cpu" else 128
    )
    if case == "bhsd":
        qkv = [tensor.swapaxes(1, 2).copy() for tensor in qkv]
    elif case == "packed":
        qkv = [tensor.reshape(-1, *tensor.shape[2:]) for tensor in qkv]
    options = options_of(case, tokens) | {"return_lse": True}

    server = start_server("--max-batch-us", 1000, "--cpu-threads", 1, devices=device)
    with server.connect("shm") as sw:
        whole = sw.attention(*qkv, **options)
        sw.attention(*random_qkv(1, 1, 1))  # From now on long calls are sliced.
        for actual, expected in zip(sw.attention(*qkv, **options), whole, strict=True):
            assert_same_bits(actual, expected)
