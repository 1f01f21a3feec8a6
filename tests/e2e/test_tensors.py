"""Every form in which a tensor may be passed gives the same bits, in the same kind of result."""

import numpy as np
import pytest
import torch
from support.calls import assert_same_bits, put_random_tables, random_bags, random_qkv
from support.reference import BFLOAT16, FLOAT8


def as_torch(array):
    return torch.from_numpy(array.astype(np.float32)).to(getattr(torch, array.dtype.name))


def strided(array):
    return np.repeat(array, 2, axis=-1)[..., ::2]


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


FORMS = {
    "strided": strided,
    "column-major": np.asfortranarray,
    "backwards": lambda array: array[:, ::-1].copy()[:, ::-1],
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "read-only": read_only,
    "list": np.ndarray.tolist,
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_arrays(cpu_sw, form):
    qkv = random_qkv(0, dtype=np.float32)
    assert_same_bits(cpu_sw.attention(*map(FORMS[form], qkv)), cpu_sw.attention(*qkv))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BFLOAT16, FLOAT8], ids=np.dtype)
def test_torch_in_gives_torch_out(cpu_sw, dtype):
    qkv = random_qkv(0, dtype=dtype)
    expected = cpu_sw.attention(*qkv, return_lse=True)
    tensors = [as_torch(x).transpose(1, 3).contiguous().transpose(1, 3) for x in qkv]
    tensors[0].requires_grad_()
    for result, array in zip(cpu_sw.attention(*tensors, return_lse=True), expected, strict=True):
        torch.testing.assert_close(result, as_torch(array), rtol=0, atol=0)


TORCH_FORMS = {
    "plain": torch.clone,
    "inside a larger one": lambda tensor: torch.cat([tensor, tensor])[len(tensor) :],
    "negated lazily": lambda tensor: torch._neg_view(-tensor),
    "a parameter": torch.nn.Parameter,
    "with a gradient": lambda tensor: tensor.clone().requires_grad_() * 1,
}


@pytest.mark.parametrize("form", TORCH_FORMS)
def test_forms_of_torch_tensors(cpu_sw, form):
    qkv = random_qkv(0, dtype=np.float32)
    future = cpu_sw.submit_attention(*(TORCH_FORMS[form](as_torch(x)) for x in qkv))
    assert_same_bits(future.result().numpy(), cpu_sw.attention(*qkv))


@pytest.mark.parametrize("convert", [list, np.uint8, np.int16, np.uint32, np.int64, torch.tensor])
def test_forms_of_ids(cpu_sw, convert):
    bags = random_bags(0, put_random_tables(cpu_sw, "forms"))
    out = cpu_sw.lookup(
        "forms", bags["features"], convert(bags["ids"]), lengths=convert(bags["lengths"])
    )
    assert isinstance(out, torch.Tensor if convert is torch.tensor else np.ndarray)
    assert_same_bits(np.asarray(out), cpu_sw.lookup("forms", **bags))


@pytest.mark.parametrize("out_dtype", ["bfloat16", BFLOAT16, torch.bfloat16], ids=type)
def test_spellings_of_a_type(cpu_sw, out_dtype):
    bags = random_bags(0, put_random_tables(cpu_sw, "forms"))
    out = cpu_sw.lookup("forms", **bags, out_dtype=out_dtype)
    assert_same_bits(out, cpu_sw.lookup("forms", **bags).astype(BFLOAT16))


@pytest.mark.parametrize("batch", [3, 70_000], ids=["small", "large"])
@pytest.mark.parametrize("form", [np.copy, strided, torch.from_numpy])
def test_out_is_filled_and_returned(cpu_sw, form, batch):
    bags = random_bags(0, put_random_tables(cpu_sw, "forms"), batch)
    expected = cpu_sw.lookup("forms", **bags, out_dtype=np.float16)
    out = form(np.zeros_like(expected))
    assert cpu_sw.lookup("forms", **bags, out=out) is out
    assert_same_bits(np.asarray(out), expected)


def test_a_result_is_the_callers_own(cpu_sw):
    first = cpu_sw.attention(*random_qkv(0))
    kept = first.copy()
    cpu_sw.attention(*random_qkv(1))
    assert_same_bits(first, kept)
    assert first.flags.writeable


def test_timing_comes_last(sw):
    out, lse, timing = sw.attention(*random_qkv(0), return_lse=True, return_timing=True)
    assert (out.ndim, lse.ndim, timing.requests_in_launch) == (4, 3, 1)
    assert timing.total_nanos > 0
