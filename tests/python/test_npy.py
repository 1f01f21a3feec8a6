""".npy files in any float type, byte order and memory order."""

import numpy as np
import pytest
import sidewarp
from hypothesis import given
from hypothesis import strategies as st
from support.calls import assert_same_bits, fails_with
from support.reference import BFLOAT16
from support.table_files import read_table, read_tables, written_by

GOOD = written_by(lambda file: np.save(file, np.ones((3, 2), np.float32)))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "item.npy"


@given(
    shape=st.tuples(st.integers(1, 20), st.integers(1, 9)),
    code=st.sampled_from("efdg"),
    byte_order=st.sampled_from("<>"),
    order=st.sampled_from("CF"),
    version=st.sampled_from([(1, 0), (2, 0), (3, 0)]),
)
def test_any_array_of_floats_is_read(path, shape, code, byte_order, order, version):
    values = np.random.default_rng(0).standard_normal(shape).astype(code)
    with path.open("wb") as file:
        np.lib.format.write_array(file, values.astype(byte_order + code, order), version)
    assert_same_bits(read_table(path)[0], values.astype("e" if code == "e" else "f"))


def test_bfloat16_is_read_and_the_table_is_named_after_the_file(path):
    values = np.arange(6).reshape(2, 3).astype(BFLOAT16)
    np.save(path, values)
    assert_same_bits(read_tables(path)["item"][0], values)


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.array([[1.0], None], object), ["pickle", "allow_pickle"]),
        (np.ones((2, 2), np.int64), ["int64", "floats"]),
        (np.ones((2, 2), np.complex64), ["complex64"]),
        (np.ones(2, [("a", "f4")]), ["('a', '<f4')"]),
        (np.ones(5, np.float32), ["(5,)", "(rows, dim)"]),
        (np.array([[1.0], [2.0], [3.0], [1e300]]), ["1e+300", "row 3", "float32"]),
    ],
)
def test_an_array_that_is_no_table_is_explained(path, array, words):
    np.save(path, array)
    with fails_with("INVALID_ARGUMENT", path, *words):
        read_table(path)


def test_a_file_cut_anywhere_is_called_truncated(path):
    for size in range(len(GOOD)):
        path.write_bytes(GOOD[:size])
        with fails_with("INVALID_ARGUMENT", path, "truncated", f"has {size} bytes"):
            read_table(path)


@given(
    position=st.integers(6, 75),
    patch=st.binary(min_size=1, max_size=2)
    | st.text("0129-(),'{}:OUf<>", max_size=3).map(str.encode),
)
def test_a_changed_header_gives_a_table_or_an_error_that_names_the_file(path, position, patch):
    path.write_bytes(GOOD[:position] + patch + GOOD[position + len(patch) :])
    try:
        assert read_table(path)[0].nbytes <= len(GOOD)
    except sidewarp.Error as error:
        assert str(path) in error.message
