"""Joining attention over parts of the keys."""

from math import inf, log, nan

import numpy as np
import pytest
import sidewarp
import torch
from support import reference
from support.calls import fails_with, random_qkv
from support.reference import BFLOAT16


def part(out, lse):
    return np.full((1, 1, 1, 1), out, np.float32), np.full((1, 1, 1), lse, np.float32)


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([(0, log(2)), (1, log(8))], (0.8, log(10))),
        ([(0, -inf), (0, -inf)], (0, -inf)),
        ([(nan, -inf), (3, -1000)], (3, -1000)),
        ([(1, 1000), (3, 1000)], (2, 1000 + log(2))),
        ([(1, nan), (3, 0)], (nan, nan)),
    ],
)
def test_known_answer(parts, expected):
    merged = sidewarp.merge([part(*pair) for pair in parts])
    np.testing.assert_allclose([x.item() for x in merged], expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BFLOAT16], ids=np.dtype)
@pytest.mark.parametrize("layout", ["bshd", "bhsd", "packed"])
def test_parts_give_the_whole(layout, dtype):
    q, k, v = random_qkv(0, 5, 30, batch=2, dim=8, dtype=dtype)

    def over(start, end):
        out, lse = reference.attention(q, k[:, start:end], v[:, start:end])
        out, lse = out.astype(dtype), lse.astype(np.float32)
        return {"bshd": (out, lse), "bhsd": (out.swapaxes(1, 2), lse), "packed": (out[0], lse[0])}[
            layout
        ]

    parts = [over(0, 3), over(3, 3), over(3, 30)]
    out, lse = sidewarp.merge(parts, layout="bshd" if layout == "packed" else layout)
    whole, whole_lse = over(0, 30)
    assert (out.dtype, lse.dtype) == (dtype, np.float32)
    tolerance = {4: 1e-6, 2: 2e-3}[out.itemsize] * (8 if dtype == BFLOAT16 else 1)
    np.testing.assert_allclose(out.astype(float), whole.astype(float), atol=tolerance, strict=True)
    np.testing.assert_allclose(lse, whole_lse, atol=1e-6, strict=True)


def test_tensors_give_tensors():
    parts = [(torch.full((2, 3, 4), x, dtype=torch.bfloat16), torch.zeros(3, 2)) for x in (1, 2)]
    out, lse = sidewarp.merge(parts)
    torch.testing.assert_close(out, torch.full((2, 3, 4), 1.5, dtype=torch.bfloat16))
    torch.testing.assert_close(lse, torch.full((3, 2), log(2)))


OUT, LSE = part(0, 0)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ([], "parts is empty"),
        ((OUT, LSE), "parts[0] is a ndarray"),
        ([(OUT[0, 0], LSE)], "4 axes"),
        ([(OUT, LSE), (OUT, LSE[0])], "the lse of parts[1] has shape (1, 1)"),
        ([(OUT, LSE), (OUT.astype(np.float16), LSE)], "parts[1] is float16"),
        ([(OUT.astype(np.int32), LSE)], "int32"),
    ],
)
def test_bad_parts_are_named(parts, words):
    with fails_with("INVALID_ARGUMENT", words):
        sidewarp.merge(parts)
