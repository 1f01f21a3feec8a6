"""safetensors files, whole and sharded, and the files that are mistaken for them."""

import contextlib
import json
import pickle

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import sidewarp
import torch
from hypothesis import given
from hypothesis import strategies as st
from sidewarp._files import open_tables
from support.calls import fails_with
from support.table_files import read_tables, written_by

A, B = np.arange(12, dtype=np.float32).reshape(3, 4), np.ones((2, 2), np.float16)
GOOD = safetensors.numpy.save({"a": A, "b": B})
CODES = np.array([[0, 7, 255], [255, 0, 9]], np.uint8)
HALVES = np.array([[0.5], [2]], np.float16)
WEIGHT = "embedding_bags.t.weight"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def with_entry(**changes):
    entry = {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]} | changes
    header = json.dumps({"t": entry}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(8)


def legacy_torch_file(file):
    torch.save({}, file, _use_new_zipfile_serialization=False)


save = safetensors.numpy.save
BAD_FILES = {
    "torch": (written_by(lambda file: torch.save({}, file)), ["torch.save", "pickle", "save_file"]),
    "old torch": (written_by(legacy_torch_file), ["pickle", "save_file"]),
    "pickle": (pickle.dumps({"t": [1.0]}), ["pickle", "put_tables"]),
    "text pickle": (pickle.dumps({"t": [1.0]}, protocol=0), ["pickle"]),
    "npz": (written_by(lambda file: np.savez(file, A)), ["zip", "numpy.savez"]),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", ["git lfs pull"]),
    "text": (b"userId,movieId,rating\n", ["not a safetensors file"]),
    "json": (GOOD[:12] + b"\xff" + GOOD[13:], ["damaged header"]),
    "entry": (with_entry(shape=[-1, -2]), ["damaged header", "'t'"]),
    "size": (with_entry(shape=[2, 2]), ["'t'", "8 bytes", "16"]),
    "type": (with_entry(dtype="F8_E5M2"), ["'t'", "F8_E5M2", "BF16"]),
    "no table": (with_entry(shape=[2]), ["no table", "two axes"]),
    "rank": (save({WEIGHT: A[0]}), [WEIGHT, "F32 [4]", "two axes"]),
    "one name": (save({WEIGHT: A, "t": A}), [WEIGHT, "both name"]),
    "keys": (save({"t": A, "t.keys": np.arange(2)}), ["'t.keys'", "I64 [2]", "I64 [3]"]),
    "no bias": (save({WEIGHT: CODES, f"{WEIGHT}_qscale": HALVES}), ["_qbias"]),
    "scale": (
        save({WEIGHT: CODES, f"{WEIGHT}_qscale": A, f"{WEIGHT}_qbias": HALVES}),
        ["_qscale", "F16 [2]"],
    ),
    "options": (
        save({"t": A}, {"sidewarp.tables": '{"t": {"dim": "4"}}'}),
        ["damaged header", "'dim': '4'"],
    ),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_wrong_file_is_explained(path, name):
    content, words = BAD_FILES[name]
    path.write_bytes(content)
    with fails_with("INVALID_ARGUMENT", path, *words):
        read_tables(path)


def test_a_state_dict_gives_its_tables_and_passes_over_the_rest(path):
    tensors = {
        "sparse.ebc.embedding_bags.user.weight": torch.from_numpy(A).bfloat16(),
        "wide": torch.from_numpy(A).double(),
        "wide.keys": torch.tensor([7, -1, 2**40]),
        "head.bias": torch.ones(3),
        "position_ids": torch.arange(4)[None],
    }
    safetensors.torch.save_file(tensors, path, metadata={"format": "pt"})
    tables = read_tables(path)
    assert {name: rows.dtype.name for name, (rows, _) in tables.items()} == {
        "user": "bfloat16",
        "wide": "float32",
    }
    assert all(np.array_equal(rows.astype("f4"), A) for rows, _ in tables.values())
    assert tables["wide"][1].keys.tolist() == [7, -1, 2**40]
    assert list(read_tables(path, ["user"])) == ["user"]
    with fails_with("INVALID_ARGUMENT", "'item'", "'user'"):
        read_tables(path, ["item"])


@pytest.mark.parametrize("scale", [HALVES, HALVES[:, 0], HALVES.view(np.uint8)])
def test_torchrec_scales_and_biases_are_put_before_their_rows(path, scale):
    tensors = {WEIGHT: CODES, f"{WEIGHT}_qscale": scale, f"{WEIGHT}_qbias": -HALVES}
    safetensors.numpy.save_file(tensors, path)
    [(name, (rows, source))] = read_tables(path, step=1).items()
    assert (name, source.options) == ("t", {"format": "fbgemm_int8"})
    assert np.array_equal(rows, np.hstack([HALVES.view("u1"), (-HALVES).view("u1"), CODES]))


def write_shards(folder, homes):
    safetensors.numpy.save_file({"a": A}, folder / "1.safetensors")
    safetensors.numpy.save_file({"b": B, "a.keys": np.arange(3)}, folder / "2.safetensors")
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": homes}))
    return index


def test_shards_are_found_by_their_index_or_their_folder(tmp_path):
    homes = {"a": "1.safetensors", "a.keys": "2.safetensors", "b": "2.safetensors"}
    for path in (write_shards(tmp_path, homes), tmp_path):
        tables = read_tables(path)
        assert np.array_equal(tables["a"][0], A) and np.array_equal(tables["b"][0], B)
        assert tables["a"][1].keys.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("homes", "code", "words"),
    [
        ({"a": "3.safetensors"}, "NOT_FOUND", ["3.safetensors"]),
        ({"a": "2.safetensors"}, "INVALID_ARGUMENT", ["'a'", "does not hold it"]),
        ({"a": "../1.safetensors"}, "INVALID_ARGUMENT", ["beside the index"]),
        (["a"], "INVALID_ARGUMENT", ["weight_map"]),
    ],
)
def test_a_wrong_index_is_explained(tmp_path, homes, code, words):
    with fails_with(code, *words):
        read_tables(write_shards(tmp_path, homes))


def test_a_file_cut_anywhere_is_called_truncated(path):
    for size in range(len(GOOD)):
        path.write_bytes(GOOD[:size])
        with fails_with("INVALID_ARGUMENT", path, "truncated", f"has {size} bytes", "again"):
            read_tables(path)


def test_a_file_cut_while_it_is_read(path):
    safetensors.numpy.save_file({"t": np.ones((1 << 20, 1), np.float32)}, path)
    with fails_with("INVALID_ARGUMENT", "truncated"), open_tables(path) as tables:
        path.write_bytes(b"")
        list(tables["t"].blocks(1 << 18))


def test_paths_that_are_no_files(tmp_path):
    with fails_with("NOT_FOUND", tmp_path / "absent"):
        read_tables(tmp_path / "absent")
    with fails_with("INVALID_ARGUMENT", tmp_path, "directory"):
        read_tables(tmp_path)


@given(position=st.integers(0, len(GOOD) - 1), byte=st.sampled_from(b'\x00\x80019-"[{},: '))
def test_a_changed_byte_gives_whole_tables_or_our_error(path, position, byte):
    path.write_bytes(GOOD[:position] + bytes([byte]) + GOOD[position + 1 :])
    with contextlib.suppress(sidewarp.Error):
        assert sorted(rows.nbytes for rows, _ in read_tables(path).values()) == [8, 48]


JSON = st.recursive(
    st.none() | st.integers(-1, 9) | st.sampled_from(["F32", "U8", "I64", "F16", 2**63]),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=4,
)
ENTRIES = JSON | st.fixed_dictionaries(
    {
        "dtype": st.sampled_from(["F32", "U8", "I64", "F16", "C64"]),
        "shape": st.lists(st.integers(0, 2), max_size=3) | JSON,
        "data_offsets": st.sampled_from([[0, 0], [0, 2], [0, 4], [0, 8], [0, 16], [8, 0]]),
    }
)
NAMES = st.sampled_from(
    [WEIGHT + suffix for suffix in ("", "_qscale", "_qbias", ".keys", ".moments")]
    + ["__metadata__"]
)


@given(header=st.dictionaries(NAMES, ENTRIES))
def test_any_header_gives_tables_or_an_error_that_names_the_file(path, header):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + bytes(16))
    try:
        assert list(read_tables(path)) == ["t"]
    except sidewarp.Error as error:
        assert str(path) in error.message
