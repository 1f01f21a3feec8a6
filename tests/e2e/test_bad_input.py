"""Bad calls get a code and a message that names what is wrong, and do no other harm."""

import datetime

import numpy as np
import pytest
from support.calls import assert_same_bits, fails_with, put_random_tables, random_qkv


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


PACKED = {"q": zeros(5, 4, 8), "k": zeros(6, 2, 8), "v": zeros(6, 2, 8)}
BAD_ATTENTION = {
    "rank": ({"q": zeros(5, 8)}, ["q", "5, 8"]),
    "scalar": ({"q": zeros(), "return_lse": True}, ["q"]),
    "mixed types": ({"k": zeros(1, 6, 2, 8, dtype=np.float16)}, ["k", "float16", "float32"]),
    "float64": ({"v": zeros(1, 6, 2, 8, dtype=float)}, ["v", "float64", "bfloat16"]),
    "ragged": ({"q": [[1.0], [1.0, 2.0]]}, ["q", "rectangular"]),
    "head dims": ({"k": zeros(1, 6, 2, 9)}, ["k", "9", "8"]),
    "wide heads": ({"v": zeros(1, 6, 2, 257)}, ["257", "256"]),
    "head counts": ({"q": zeros(1, 5, 3, 8)}, ["3", "2", "heads"]),
    "key counts": ({"v": zeros(1, 7, 2, 8)}, ["v", "7", "6"]),
    "mask shape": ({"mask": zeros(5, 7)}, ["mask", "7"]),
    "mask type": ({"mask": zeros(5, 6, dtype=int)}, ["mask", "int64", "bool"]),
    "slopes": ({"alibi_slopes": [1, 2, 3]}, ["alibi_slopes", "3", "4"]),
    "sinks": ({"sinks": [1]}, ["sinks", "1", "4"]),
    "layout": ({"layout": "sbhd"}, ["layout", "'sbhd'", "'bshd'"]),
    "round mode": ({"round_mode": "up"}, ["round_mode", "'up'", "'rtz'"]),
    "window form": ({"window": 3}, ["window", "3", "pair"]),
    "window side": ({"window": (-2, 0)}, ["window_left", "-2"]),
    "q_offset": ({"q_offset": 1.5}, ["q_offset", "1.5"]),
    "scale": ({"scale": float("nan")}, ["scale", "nan"]),
    "softcap": ({"softcap": -1}, ["softcap", "-1"]),
    "descale": ({"q_descale": 2}, ["q_descale", "float8"]),
    "half packed": (PACKED | {"cu_seqlens_q": [0, 5]}, ["cu_seqlens_k"]),
    "packing": (PACKED | {"cu_seqlens_q": [0, 4], "cu_seqlens_k": [0, 6]}, ["cu_seqlens_q", "4"]),
    "out shape": ({"out": zeros(1, 5, 4, 9)}, ["out", "(1, 5, 4, 9)", "(1, 5, 4, 8)"]),
    "out type": ({"out": zeros(1, 5, 4, 8, dtype=np.float16)}, ["out", "float16", "float32"]),
    "out kind": ({"out": [0.0]}, ["out", "list"]),
    "out read-only": ({"out": np.broadcast_to(zeros(), (1, 5, 4, 8))}, ["out", "read-only"]),
    "timeout": ({"timeout": float("nan")}, ["timeout", "nan"]),
    "timeout kind": ({"timeout": datetime.timedelta(1)}, ["timeout", "timedelta", "seconds"]),
    "no values": ({"v": None}, ["v is None"]),
}
BAD_LOOKUPS = {
    "no features": ({"features": []}, ["features"]),
    "one string": ({"features": "t0"}, ["features", "'t0'", "list"]),
    "a number for a name": ({"features": [0, 1]}, ["features", "(0, 1)"]),
    "float ids": ({"ids": [0.5, 1.0]}, ["ids", "float64", "int64"]),
    "ids of two axes": ({"ids": zeros(2, 1, dtype=int)}, ["ids"]),
    "a list for each bag": ({"ids": [[0, 1], [1]], "lengths": None}, ["ids", "lists", "lengths"]),
    "words": ({"ids": ["the", "cat"]}, ["ids", "word_keys"]),
    "a short type name": ({"out_dtype": "bf16"}, ["out_dtype", "bf16", "bfloat16"]),
    "no bounds": ({"lengths": None}, ["lengths", "offsets"]),
    "both bounds": ({"offsets": [0, 1, 2]}, ["lengths", "offsets"]),
    "uneven bags": ({"lengths": [1, 1, 0]}, ["3", "2"]),
    "negative length": ({"lengths": [-1, 3]}, ["lengths", "-1"]),
    "weights": ({"weights": [1.0]}, ["weights", "1", "2"]),
    "pooling word": ({"pooling": "min"}, ["pooling", "'min'", "'mean'"]),
    "pooling count": ({"pooling": ["sum"] * 3}, ["pooling", "3", "2"]),
    "on_bad_id": ({"on_bad_id": "clamp"}, ["on_bad_id", "'clamp'", "'skip'"]),
    "out_dtype": ({"out_dtype": "int32"}, ["out_dtype", "int32", "float16"]),
    "narrow out": ({"out": zeros(1, 39)}, ["out", "(1, 39)", "(1, 40)"]),
    "wide out": ({"out": zeros(1, 41)}, ["out", "(1, 41)", "(1, 40)"]),
}


@pytest.mark.parametrize("name", BAD_ATTENTION)
def test_bad_attention(cpu_sw, name):
    changes, words = BAD_ATTENTION[name]
    good = dict(zip("qkv", random_qkv(0, 5, 6, dim=8, dtype=np.float32), strict=True))
    expected = cpu_sw.attention(**good)
    with fails_with("INVALID_ARGUMENT", *words):
        cpu_sw.attention(**good | changes)
    assert_same_bits(cpu_sw.attention(**good), expected)


@pytest.mark.parametrize("name", BAD_LOOKUPS)
def test_bad_lookup(cpu_sw, name):
    changes, words = BAD_LOOKUPS[name]
    tables = put_random_tables(cpu_sw, "bad")
    good = {"features": ["t0", "t1"], "ids": [0, 1], "lengths": [1, 1]}
    with fails_with("INVALID_ARGUMENT", *words):
        cpu_sw.lookup("bad", **good | changes)
    assert np.array_equal(cpu_sw.lookup("bad", **good)[0], [*tables["t0"][0], *tables["t1"][1]])


def test_unknown_names_are_not_found(cpu_sw):
    put_random_tables(cpu_sw, "bad")
    with fails_with("NOT_FOUND", "nowhere"):
        cpu_sw.lookup("nowhere", ["t0"], [0], lengths=[1])
    with fails_with("NOT_FOUND", "nothing"):
        cpu_sw.lookup("bad", ["nothing"], [0], lengths=[1])
    with fails_with("NOT_FOUND", "nowhere"):
        cpu_sw.unload_model("nowhere")


def test_paths_and_arrays_are_told_apart(cpu_sw):
    with fails_with("INVALID_ARGUMENT", "'t'", "load_tables"):
        cpu_sw.put_tables("bad", {"t": "items.npy"})
    with fails_with("INVALID_ARGUMENT", "list", "dictionary"):
        cpu_sw.load_tables("bad", ["users.npy", "items.npy"])
    with fails_with("INVALID_ARGUMENT", "path is ['t0']"):
        cpu_sw.export_tables("bad", ["t0"])


def test_a_small_call_with_a_giant_result_is_refused(cpu_sw):
    cpu_sw.put_tables("giant", {"t": zeros(1, 65536)})
    with fails_with("RESOURCE_EXHAUSTED"):
        cpu_sw.lookup("giant", ["t"] * 64, [], lengths=zeros(64 * 8192, dtype=np.int32))
