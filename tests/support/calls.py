"""Inputs for calls, and checks of what comes back."""

import contextlib

import grpc
import numpy as np
import pytest
import sidewarp

from support.reference import BFLOAT16

_CORE_OPTIONS = {"layout", "causal", "q_offset", "scale", "return_lse"}


def random_array(rng, shape, dtype=np.float32):
    return rng.standard_normal(shape, np.float32).astype(dtype)


def random_qkv(seed, queries=33, keys=47, *, batch=1, heads=4, kv_heads=2, dim=64, dtype=BFLOAT16):
    """In the bshd layout. The defaults suit every backend."""
    rng = np.random.default_rng(seed)
    q = random_array(rng, (batch, queries, heads, dim), dtype)
    return q, *(random_array(rng, (batch, keys, kv_heads, dim), dtype) for _ in "kv")


def put_random_tables(sw, model, seed=0, rows=100, dims=(16, 24)):
    """Returns the tables, which are called t0, t1 and so on."""
    rng = np.random.default_rng(seed)
    tables = {f"t{index}": random_array(rng, (rows, dim)) for index, dim in enumerate(dims)}
    sw.put_tables(model, tables)
    return tables


def random_bags(seed, tables, batch=3):
    """The arguments of a lookup of each table."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, 9, len(tables) * batch, np.int32)
    rows = min(len(table) for table in tables.values())
    ids = rng.integers(0, rows, lengths.sum(), np.int32)
    return {"features": list(tables), "ids": ids, "lengths": lengths}


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    bits = f"u{actual.itemsize}"
    assert np.array_equal(actual.view(bits), expected.view(bits))


@contextlib.contextmanager
def fails_with(code, *words):
    """Expects an Error with that code's name, whose message has each of `words`."""
    with pytest.raises(sidewarp.Error) as caught:
        yield
    assert caught.value.code == grpc.StatusCode[code], str(caught.value)
    for word in words:
        assert str(word) in caught.value.message


@contextlib.contextmanager
def skipping_if_refused(device):
    """Skips the test if a GPU's backend says that it lacks an option. The CPU's has them all."""
    try:
        yield
    except sidewarp.Error as error:
        refused = error.code == grpc.StatusCode.INVALID_ARGUMENT and "backend" in error.message
        if device == "cpu" or not refused:
            raise
        pytest.skip(error.message)


def attend(sw, device, q, k, v, **options):
    """Calls attention. Skips the test if refused, unless every backend must serve the call."""
    is_core = (
        q.dtype in (BFLOAT16, np.float16)
        and q.shape[-1] == v.shape[-1] in (64, 128)
        and options.keys() <= _CORE_OPTIONS
    )
    with contextlib.nullcontext() if is_core else skipping_if_refused(device):
        return sw.attention(q, k, v, **options)
