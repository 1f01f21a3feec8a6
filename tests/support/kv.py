"""Caches and tokens for tests, and checks of what a step returns."""

import numpy as np

from support import reference
from support.calls import random_qkv
from support.reference import BFLOAT16


def random_tokens(seed, count, **shape):
    """q, k and v, packed. The defaults suit `open_cache`."""
    return [tensor[0] for tensor in random_qkv(seed, count, count, **shape)]


def span(tensors, start, end):
    return [tensor[start:end] for tensor in tensors]


def open_cache(sw, **spec):
    return sw.kv_cache(**{"layers": 1, "kv_heads": 2, "head_dim": 64, "dtype": BFLOAT16} | spec)


def assert_step(result, q, k, v, **options):
    """`result` is an out or (out, lse), and k and v are all that the layer holds."""
    out, lse = result if isinstance(result, tuple) else (result, None)
    lse = None if lse is None else lse[None]
    reference.assert_attention(
        out[None], lse, q[None], k[None], v[None], **{"causal": True} | options
    )


def assert_holds(kv, k, v, layer=0):
    for exported, expected in zip(kv.export(layer), (k, v), strict=True):
        assert exported.dtype == expected.dtype
        assert np.array_equal(exported, expected)


def pages_used(sw):
    return sum(device.kv_pages_used for device in sw.status().devices)
