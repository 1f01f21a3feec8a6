"""Files that are not whole safetensors files of tables get an error that says what they are."""

import contextlib
import io
import json
import pickle

import numpy as np
import pytest
import safetensors.numpy
import sidewarp
import torch
from hypothesis import given
from hypothesis import strategies as st
from sidewarp._safetensors import open_tables
from support.calls import fails_with

GOOD = safetensors.numpy.save({"a": np.ones((3, 4), np.float32), "b": np.ones((2, 2), np.float16)})


def written_by(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def with_entry(**changes):
    entry = {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]} | changes
    header = json.dumps({"t": entry}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(8)


def read(path):
    with open_tables(path) as tables:
        return {table.name: b"".join(table.pieces) for table in tables}


BAD_FILES = {
    "zip": (written_by(lambda file: torch.save({}, file)), ["torch.save", "save_file"]),
    "pickle": (pickle.dumps({"t": [1.0]}), ["pickle"]),
    "npy": (written_by(lambda file: np.save(file, [1.0])), [".npy", "put_tables"]),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", ["git lfs pull"]),
    "text": (b"userId,movieId,rating\n", ["not a safetensors file"]),
    "json": (GOOD[:12] + b"\xff" + GOOD[13:], ["damaged header"]),
    "entry": (with_entry(shape=[-1, -2]), ["damaged header", "'t'"]),
    "size": (with_entry(shape=[2, 2]), ["'t'", "8 bytes", "16"]),
    "type": (with_entry(dtype="I64"), ["'t'", "I64", "BF16"]),
    "rank": (with_entry(shape=[2]), ["'t'", "(2,)", "(rows, dim)"]),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_wrong_file_is_explained(tmp_path, name):
    content, words = BAD_FILES[name]
    (tmp_path / "file").write_bytes(content)
    with fails_with("INVALID_ARGUMENT", *words):
        read(tmp_path / "file")


def test_a_file_cut_anywhere_is_called_truncated(tmp_path):
    for size in range(len(GOOD)):
        (tmp_path / "file").write_bytes(GOOD[:size])
        with fails_with("INVALID_ARGUMENT", tmp_path / "file", "truncated", f"has {size} bytes"):
            read(tmp_path / "file")


def test_a_file_cut_while_it_is_read(tmp_path):
    path = tmp_path / "file"
    safetensors.numpy.save_file({"t": np.ones((1 << 20, 1), np.float32)}, path)
    with fails_with("INVALID_ARGUMENT", "truncated"), open_tables(path) as [table]:
        path.write_bytes(b"")
        list(table.pieces)


def test_paths_that_are_no_files(tmp_path):
    with fails_with("NOT_FOUND", tmp_path / "absent"):
        read(tmp_path / "absent")
    with fails_with("INVALID_ARGUMENT", tmp_path, "directory"):
        read(tmp_path)


@given(position=st.integers(0, len(GOOD) - 1), byte=st.sampled_from(b'\x00\x80019-"[{},: '))
def test_a_changed_byte_gives_whole_tables_or_our_error(tmp_path, position, byte):
    (tmp_path / "file").write_bytes(GOOD[:position] + bytes([byte]) + GOOD[position + 1 :])
    with contextlib.suppress(sidewarp.Error):
        assert sorted(map(len, read(tmp_path / "file").values())) == [8, 48]
