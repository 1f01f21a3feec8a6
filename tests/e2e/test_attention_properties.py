"""Random attention calls against float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import reference
from support.calls import random_array
from support.reference import BFLOAT16, FLOAT8

pytestmark = pytest.mark.parametrize("device", ["cpu", "cuda", "mma", "hip"], indirect=True)

EXTRAS = ["window", "softcap", "mask", "alibi", "sinks", "packed", "dims", "float32", "float8"]


def draw_mask(draw, rng, full_shape, dtype):
    shape = [draw(st.sampled_from([size, 1])) for size in full_shape][draw(st.integers(0, 3)) :]
    keep = rng.random(shape) < 0.7
    if draw(st.booleans()):
        return keep
    mask_type = draw(st.sampled_from([np.float32, BFLOAT16 if dtype == FLOAT8 else dtype]))
    return np.where(keep, random_array(rng, shape), -np.inf).astype(mask_type)


def draw_options(draw, rng, extras, heads):
    options = draw(
        st.fixed_dictionaries(
            {"causal": st.booleans()},
            optional={"q_offset": st.integers(-20, 200), "scale": st.sampled_from([0.03, 0.125])},
        )
    )
    if "window" in extras:
        options["window"] = draw(st.tuples(st.integers(0, 90), st.none() | st.integers(0, 90)))
    if "softcap" in extras:
        options["softcap"] = draw(st.sampled_from([0.5, 30.0]))
    if "alibi" in extras:
        options["alibi_slopes"] = rng.random(heads, np.float32) / 8
    if "sinks" in extras:
        options["sinks"] = random_array(rng, heads)
    if "float8" in extras:
        options |= {"q_descale": 0.5, "k_descale": 1.5, "v_descale": 3.0}
    return options


@st.composite
def calls(draw, extras, fewest_queries=1):
    """(q, k, v, options) that use the common options, and `extras`."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    dtype = draw(st.sampled_from([BFLOAT16, np.dtype(np.float16)]))
    dtype = FLOAT8 if "float8" in extras else np.float32 if "float32" in extras else dtype
    dim = value_dim = draw(st.sampled_from([64, 128]))
    if "dims" in extras:
        dim, value_dim = draw(st.integers(1, 256)), draw(st.integers(1, 256))
    kv_heads = draw(st.integers(1, 2))
    heads = kv_heads * draw(st.integers(1, 2))
    options = draw_options(draw, rng, extras, heads)
    more_queries = st.integers(0, 8) | st.integers(0, 139)
    lengths = st.tuples(more_queries.map(lambda more: fewest_queries + more), st.integers(0, 300))

    if "packed" in extras:
        starts = np.cumsum([(0, 0), *draw(st.lists(lengths, min_size=1, max_size=3))], axis=0)
        starts = starts.astype(draw(st.sampled_from([np.int32, np.int64])))
        options |= {"cu_seqlens_q": starts[:, 0], "cu_seqlens_k": starts[:, 1]}
        outer, (queries, keys) = (), starts[-1]
    else:
        outer, (queries, keys) = (draw(st.integers(1, 2)),), draw(lengths)
        options["layout"] = draw(st.sampled_from(["bshd", "bhsd"]))
        if "mask" in extras:
            options["mask"] = draw_mask(draw, rng, (*outer, heads, queries, keys), dtype)

    shapes = [(queries, heads, dim), (keys, kv_heads, dim), (keys, kv_heads, value_dim)]
    tensors = [random_array(rng, outer + shape, dtype) for shape in shapes]
    if options.get("layout") == "bhsd":
        tensors = [tensor.swapaxes(1, 2) for tensor in tensors]
    return *tensors, options


def check(sw, call, **allowed):
    *qkv, options = call
    out, lse = sw.attention(*qkv, return_lse=True, **options)
    reference.assert_attention(out, lse, *qkv, **allowed, **options)


@settings(max_examples=30)
@given(call=calls(()))
def test_the_common_options(sw, call):
    check(sw, call)


@pytest.mark.parametrize("extra", EXTRAS)
@settings(max_examples=8)
@given(data=st.data())
def test_each_further_option(sw, extra, data):
    check(sw, data.draw(calls({extra})))


@settings(max_examples=40)
@given(call=st.sets(st.sampled_from(EXTRAS), min_size=2).flatmap(calls))
def test_mixes_of_options(sw, call):
    check(sw, call)


@pytest.mark.too_large_to_emulate
@settings(max_examples=12)
@given(extras=st.sets(st.sampled_from(EXTRAS[:6])), data=st.data())
def test_float8_prompts(sw, extras, data):
    """From 256 queries on, Hopper keeps about 14 bits of a score, and its weights are float8."""
    call = data.draw(calls(extras | {"float8"}, fewest_queries=256))
    check(sw, call, lse_error=5e-3, weight_bits=4)
