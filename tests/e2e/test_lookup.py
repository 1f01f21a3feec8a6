"""Lookups with known answers, and random ones against float64."""

import ml_dtypes
import numpy as np
import pytest
import sidewarp
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import reference
from support.calls import (
    assert_same_bits,
    fails_with,
    put_random_tables,
    random_array,
    random_bags,
    read_rows,
)
from support.reference import BFLOAT16

TYPES = [np.dtype(np.float32), np.dtype(np.float16), BFLOAT16]
TABLE = np.array([[1], [5], [9]])
CASES = {
    "dim 1": ({"ids": [0, 2], "offsets": [0, 2]}, [[10]]),
    "an empty batch": ({"ids": [], "offsets": [0]}, np.zeros((0, 1))),
    "an empty bag": ({"ids": [1], "lengths": [0, 1], "pooling": "mean"}, [[0], [5]]),
    "padding is not in the mean": (
        {"ids": [0, 1, 2], "lengths": [3], "pooling": "mean", "padding_id": 1},
        [[5]],
    ),
    "ids after padding count": (
        {"ids": [0, -1, 2, 1], "lengths": [3, 1], "padding_id": -1},
        [[10], [5]],
    ),
    "one table pooled in two ways": (
        {"features": ["w", "w"], "ids": [0, 2] * 2, "lengths": [2, 2], "pooling": ["sum", "mean"]},
        [[10, 5]],
    ),
    "weights": ({"ids": [0, 2], "lengths": [2], "weights": [2, 0.5]}, [[6.5]]),
}


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("name", CASES)
def test_known_answer(sw, name, dtype):
    arguments, expected = CASES[name]
    sw.put_tables("cases", {"w": TABLE.astype(dtype)})
    out = sw.lookup("cases", **{"features": ["w"]} | arguments)
    np.testing.assert_array_equal(out, np.array(expected, np.float32), strict=True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"ids": [0, 3], "lengths": [2]}, ['"w"', "ids[1] is 3"]),
        ({"ids": [-7], "lengths": [1]}, ['"w"', "ids[0] is -7"]),
        ({"ids": [2**40], "lengths": [1]}, ['"w"', 2**40]),
        ({"ids": [0, 1, 2], "offsets": [0, 2]}, ["offsets[1] is 2", "ids, 3"]),
        ({"ids": [], "offsets": [0, 2, 0]}, ["offsets[1] is 2", "ids, 0"]),
    ],
    ids=["the row count", "negative", "past 32 bits", "ids left over", "an offset past the end"],
)
def test_bad_ids_and_offsets_are_named(sw, arguments, words):
    sw.put_tables("cases", {"w": TABLE.astype(np.float32)})
    with fails_with("INVALID_ARGUMENT", *words):
        sw.lookup("cases", ["w"], **arguments)


def test_every_row_of_a_wide_table_is_whole_at_batch_4096(sw):
    table = put_random_tables(sw, "wide", dims=[1280])["t0"]
    ids = np.arange(4096) % len(table)
    assert np.array_equal(sw.lookup("wide", ["t0"], ids, lengths=np.ones_like(ids)), table[ids])


def test_details_name_the_version_and_the_timing(sw):
    bags = random_bags(0, put_random_tables(sw, "versions"))
    model = sw.put_tables("versions", {name: np.ones((100, 4), "f4") for name in bags["features"]})
    _, details = sw.lookup("versions", **bags, return_details=True)
    assert (details.model_version, details.timing.device) == (model.version, model.device)
    assert details.timing.requests_in_launch == 1
    assert details.timing.total_nanos > 0


def test_results_follow_a_model_whose_width_changes(sw):
    for dim in (8, 600_000, 3, 3, 200, 5):
        table = put_random_tables(sw, "changing", rows=4, dims=[dim])["t0"]
        out = sw.lookup("changing", ["t0"], [3, 2, 1, 0], lengths=[1] * 4, out_dtype=BFLOAT16)
        assert np.array_equal(out, table[::-1].astype(BFLOAT16))


@settings(max_examples=60)
@given(data=st.data())
def test_random_lookups(sw, data):
    draw = data.draw
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    specs = st.tuples(st.integers(1, 40), st.integers(1, 300), st.sampled_from(TYPES))
    tables = {
        f"t{index}": random_array(rng, (rows, dim), dtype)
        for index, (rows, dim, dtype) in enumerate(draw(st.lists(specs, min_size=1, max_size=3)))
    }
    features = draw(st.lists(st.sampled_from(list(tables)), min_size=1, max_size=4))
    modes = st.sampled_from(["sum", "mean", "max"])
    integers = st.sampled_from([np.int32, np.int64])
    lengths = rng.integers(0, draw(st.integers(1, 70)), len(features) * draw(st.integers(0, 5)))
    ids = rng.integers(-2, 42, lengths.sum()).astype(draw(integers))
    options = {
        "pooling": draw(modes | st.tuples(*[modes] * len(features))),
        "padding_id": draw(st.none() | st.integers(-1, 3)),
        "weights": random_array(rng, len(ids)) if draw(st.booleans()) else None,
    }
    bounds = draw(st.sampled_from([("lengths", lengths), ("offsets", np.cumsum([0, *lengths]))]))
    out_dtype = draw(st.sampled_from(TYPES))

    sw.put_tables("random", tables)
    out, details = sw.lookup(
        "random",
        features,
        ids,
        **{bounds[0]: bounds[1].astype(draw(integers))},
        **options,
        on_bad_id="skip",
        out_dtype=out_dtype,
        return_details=True,
    )

    expected, skipped = reference.lookup(tables, features, ids, lengths, **options)
    assert (out.dtype, out.shape, details.skipped_ids) == (out_dtype, expected.shape, skipped)
    last_place = float(ml_dtypes.finfo(out_dtype).eps)
    np.testing.assert_allclose(out.astype(np.float64), expected, rtol=last_place, atol=2e-5)


def test_a_repeated_feature_list_follows_its_pooling_and_its_model(sw):
    bags = {"features": ["t"], "ids": [0, 1], "lengths": [2]}
    for rows in ([[1], [5]], [[10, 20], [50, 60]]):
        table = np.array(rows, np.float32)
        sw.put_tables("repeated", {"t": table})
        for pooling in ("sum", "sum", "mean", "sum"):
            expected = getattr(table, pooling)(axis=0)
            assert np.array_equal(sw.lookup("repeated", **bags, pooling=pooling)[0], expected)


def test_a_padding_id_that_is_a_tensor_is_read_anew_by_each_call(cpu_sw):
    cpu_sw.put_tables("padded", {"t": [[1], [2]]})
    padding = torch.tensor(0)
    for expected in (2, 1):
        assert cpu_sw.lookup("padded", ["t"], [0, 1], lengths=[2], padding_id=padding) == expected
        padding += 1


def test_without_pooling_each_id_gets_its_row(sw):
    tables = put_random_tables(sw, "unpooled", dims=[5, 5])
    out = sw.lookup(
        "unpooled", ["t0", "t1"], [4, -1, 7, 4], lengths=[2, 0, 1, 1], pooling="none", padding_id=-1
    )
    expected = [tables["t0"][4], np.zeros(5), tables["t1"][7], tables["t1"][4]]
    assert np.array_equal(out, expected)


@pytest.mark.parametrize("once", [["t0"], [0], np.array([0])], ids=repr)
def test_a_feature_given_once_is_repeated_in_every_sample(sw, once):
    put_random_tables(sw, "once")
    options = {"features": ["t0", "t1"], "pooling": "mean"}
    out = sw.lookup("once", ids=[7, 8, 1, 2, 3], lengths=[2, 1, 0, 2], once=once, **options)
    spelt_out = sw.lookup("once", ids=[7, 8] * 3 + [1, 2, 3], lengths=[2, 2, 2, 1, 0, 2], **options)
    assert_same_bits(out, spelt_out)


def test_keys_are_any_64_bits_and_unknown_ones_are_counted(sw):
    keys = np.array([0, 2**64 - 1, 2**63, 2**63 - 1, 2**32, 1], np.uint64)
    sw.put_tables("keyed", {"t": 2.0 ** np.arange(6, dtype="f4")[:, None]}, keys=keys)
    for ids in (keys, keys.tolist(), keys.view(np.int64).tolist()):
        assert read_rows(sw, "keyed", "t", ids).ravel().tolist() == [1, 2, 4, 8, 16, 32]
    out, details = sw.lookup(
        "keyed", ["t"], np.int32([-1, 5, 1, 6]), lengths=[3, 1], pooling="mean", return_details=True
    )
    assert (out.tolist(), details.unknown_ids, details.skipped_ids) == ([[17], [0]], 2, 0)


@pytest.mark.parametrize("padding_id", [2**63, 2**64 - 1, np.uint64(2**64 - 1), 2**63 - 1])
def test_any_key_can_be_the_padding_of_a_lookup_and_an_update(sw, padding_id):
    keys = [7, int(padding_id)]
    sw.put_tables("padded", {"t": np.float32([[1], [2]])}, keys=keys)
    bag = {"ids": keys, "lengths": [2], "padding_id": padding_id}
    assert sw.lookup("padded", ["t"], **bag).tolist() == [[1]]
    sw.update("padded", ["t"], **bag, grads=np.float32([[1]]), optimizer="sgd", lr=0.5)
    assert read_rows(sw, "padded", "t", keys).tolist() == [[0.5], [2]]


@pytest.mark.parametrize("padding_id", [2**64, -(2**63) - 1])
def test_a_padding_id_of_more_than_64_bits_is_refused(sw, padding_id):
    put_random_tables(sw, "padded")
    with fails_with("INVALID_ARGUMENT", "padding_id", padding_id):
        sw.lookup("padded", ["t0"], ids=[1], lengths=[1], padding_id=padding_id)


@pytest.mark.parametrize("cache_rows", [0, 50, None])
@pytest.mark.parametrize("row_format", ["float16", "int4"])
def test_a_table_in_host_memory_gives_the_same_bits(grpc_sw, row_format, cache_rows):
    rng = np.random.default_rng(0)
    table = random_array(rng, (2000, 40))
    grpc_sw.put_tables(
        "host",
        {"device": table, "host": table},
        quantize=row_format,
        in_host_memory={"host": True},
        cache_rows=cache_rows,
    )
    for _ in range(30):
        ids = rng.zipf(1.3, 640) % len(table)
        changed = random_array(rng, (3, 40))
        for name in ("device", "host"):
            grpc_sw.upsert("host", name, ids[:3], changed)
        out = grpc_sw.lookup("host", ["device", "host"], np.tile(ids, 2), lengths=[10] * 128)
        assert_same_bits(*np.hsplit(out, 2))


def test_the_last_row_of_a_table_of_more_than_2_to_the_31_elements(grpc_sw):
    rows, row = 2**21 + 3, np.arange(1024, dtype=np.float32) % 4
    grpc_sw.put_tables("vast", {"t": sidewarp.Zeros(rows, 1024, "int2")})
    try:
        grpc_sw.upsert("vast", "t", [rows - 1], row[None])
        out = read_rows(grpc_sw, "vast", "t", np.int32([rows - 1, rows - 2, 2]))
    finally:
        grpc_sw.unload_model("vast")
    assert np.array_equal(out[0], row) and not out[1:].any()


def test_an_int4_table_of_dim_3_writes_exactly_3_values(sw):
    rows = np.float32([[0, 15, 4], [30, 2, 0]])
    sw.put_tables("narrow", {"t": rows}, quantize="int4")
    room = sw.empty(3 * 1024 + 8)
    room[:] = -7
    read_rows(sw, "narrow", "t", [0, 1] * 512, out=room[:-8].reshape(-1, 3))
    assert room.tolist() == rows.ravel().tolist() * 512 + [-7] * 8


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"pooling": "none"}, ["dim", "16", "24"]),
        ({"pooling": ["none", "sum"]}, ["none", "all"]),
        ({"once": ["t2"]}, ["once", "'t2'", "0 times"]),
        ({"once": "t0"}, ["once", "list"]),
        ({"once": [2]}, ["once", "2"]),
        ({"ids": None}, ["ids", "missing"]),
        ({"ids": ["cat", "dog"]}, ["ids", "int64"]),
    ],
    ids=repr,
)
def test_bad_options_are_named(sw, arguments, words):
    put_random_tables(sw, "options")
    with fails_with("INVALID_ARGUMENT", *words):
        sw.lookup("options", ["t0", "t1"], **{"ids": [1, 2], "lengths": [1, 1]} | arguments)
