"""Inputs of the kinds that have broken attention kernels, with their known answers."""

import functools
import itertools
from math import inf, log, nan

import ml_dtypes
import numpy as np
import pytest
from support import reference
from support.calls import random_qkv
from support.reference import BFLOAT16, FLOAT8

pytestmark = pytest.mark.parametrize("device", ["cpu", "cuda", "mma", "hip"], indirect=True)

# One sequence and one head; q, k, v and out have one number a token, in the first dimension.
CASES = {
    "a lone key wins however low its score": {"q": [-240], "k": [250], "v": [3], "out": [3]},
    "a causal query before the first key sees nothing": {
        "q": [1, 1], "k": [0], "v": [7], "causal": True, "out": [0, 7], "lse": [-inf, 0]
    },
    "no keys": {"q": [1], "k": [], "v": [], "out": [0], "lse": [-inf]},
    "causal aligns the ends": {"q": [0], "k": [0, 0], "v": [0, 1], "causal": True, "out": [0.5]},
    "q_offset 0 aligns the starts": {
        "q": [0], "k": [0, 0], "v": [0, 1], "causal": True, "q_offset": 0, "out": [0]
    },
    "a window has both of its ends": {
        "q": [0] * 3, "k": [0] * 3, "v": [0, 1, 2], "window": (1, 0), "out": [0, 0.5, 1.5]
    },
    "a masked NaN key is unseen": {
        "q": [1], "k": [0, nan], "v": [4, 9], "mask": [True, False], "out": [4]
    },
    "a NaN query stays in its row": {"q": [nan, 0], "k": [1, 1], "v": [2, 4], "out": [nan, 3]},
    "a sink is counted once": {
        "q": [0], "k": [0], "v": [1], "sinks": [0], "out": [0.5], "lse": [log(2)]
    },
    "a capped score stays masked": {
        "q": [1], "k": [1, 1], "v": [2, 100], "softcap": 1.0, "mask": [0.0, -inf], "out": [2]
    },
}  # fmt: skip


def padded(numbers, dim, dtype):
    tensor = np.zeros((1, len(numbers), 1, dim), np.float32)
    tensor[0, :, 0, 0] = numbers
    return tensor.astype(dtype)


def attend_through_cache(sw, q, k, v, **options):
    """Float8 pages take 16-bit queries."""
    with sw.kv_cache(layers=1, kv_heads=1, head_dim=k.shape[-1], dtype=k.dtype) as kv:
        qkv = (x[0].astype(BFLOAT16 if x.dtype == FLOAT8 else x.dtype) for x in (q, k, v))
        out, lse = kv.attend(0, *qkv, return_lse=True, **{"causal": False} | options)
    return out[None], lse[None]


def check_case(name, dtype, dim, attention):
    options = dict(CASES[name])
    q, k, v = (padded(options.pop(key), dim, dtype) for key in "qkv")
    expected, expected_lse = padded(options.pop("out"), dim, np.float32), options.pop("lse", None)
    expected[np.isnan(expected[..., 0])] = nan

    out, lse = attention(q, k, v, scale=1.0, **options)

    tolerance = float(ml_dtypes.finfo(out.dtype).eps)
    np.testing.assert_allclose(
        out.astype(np.float32), expected, rtol=tolerance, strict=True, err_msg=name
    )
    if expected_lse is not None:
        np.testing.assert_allclose(lse, [[expected_lse]], atol=1e-6)


@pytest.mark.parametrize("dim", [1, 64, 128, 256])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, BFLOAT16, FLOAT8], ids=np.dtype)
@pytest.mark.parametrize("name", CASES)
def test_known_answer(sw, name, dtype, dim):
    check_case(name, dtype, dim, functools.partial(sw.attention, return_lse=True))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BFLOAT16, FLOAT8], ids=np.dtype)
def test_known_answers_from_a_kv_cache(sw, dtype):
    for name, dim in itertools.product(CASES, [1, 64, 128, 256]):
        check_case(name, dtype, dim, functools.partial(attend_through_cache, sw))


@pytest.mark.too_large_to_emulate
def test_each_of_65536_one_token_sequences_gives_its_own_v(sw):
    q, k, v = random_qkv(0, 1, 1, batch=65536, heads=1, kv_heads=1)
    assert np.array_equal(sw.attention(q, k, v), v)


@pytest.mark.too_large_to_emulate
def test_float8_keeps_its_sum_over_131072_keys(sw):
    q, keys = np.zeros((1, 1, 1, 64), FLOAT8), np.ones((1, 131072, 1, 64), FLOAT8)
    assert (sw.attention(q, keys, keys) == 1).all()


@pytest.mark.parametrize("dim", [32, 64, 80, 128, 224])
def test_seven_query_heads_share_one_kv_head(sw, dim):
    qkv = random_qkv(dim, heads=7, kv_heads=1, dim=dim)
    reference.assert_attention(sw.attention(*qkv), None, *qkv)


def test_the_lowest_finite_mask_over_a_whole_tile_leaves_the_last_key(sw):
    q, k, v = random_qkv(0, 1, 129, heads=1, kv_heads=1)
    mask = np.array([np.finfo(np.float32).min] * 128 + [0], np.float32)
    assert np.array_equal(sw.attention(q, k, v, mask=mask), v[:, -1:])
    assert np.array_equal(attend_through_cache(sw, q, k, v, mask=mask)[0], v[:, -1:])


@pytest.mark.parametrize(
    ("mode", "steps"), [("rtne", [0, 2, -2]), ("rtna", [1, 2, -2]), ("rtz", [0, 1, -1])]
)
def test_round_mode_decides_ties(sw, mode, steps):
    step = 2.0**-7  # Between 1 and the next bfloat16.
    v = np.zeros((1, 2, 1, 64), np.float32)
    v[0, :, 0, :3] = [[1, 1 + step, -1 - step], [1 + step, 1 + 2 * step, -1 - 2 * step]]
    zeros = np.zeros(v.shape, BFLOAT16)
    out = sw.attention(zeros[:, :1], zeros, v.astype(BFLOAT16), round_mode=mode)
    assert out[0, 0, 0, :3].tolist() == (np.array([1, 1, -1]) + step * np.array(steps)).tolist()


@pytest.mark.parametrize("empty", [{"batch": 0}, {"queries": 0}], ids=["batch", "queries"])
def test_an_empty_call_gives_an_empty_result(sw, empty):
    qkv = random_qkv(0, **empty)
    reference.assert_attention(*sw.attention(*qkv, return_lse=True), *qkv)
