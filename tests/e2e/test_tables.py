"""Loading, listing and unloading models."""

import tracemalloc

import numpy as np
import pytest
import safetensors.torch
import sidewarp
import torch
from support.calls import fails_with, put_random_tables, read_rows
from support.samples import sample


def read_back(sw, model, name, rows):
    return read_rows(sw, model, name, torch.arange(rows))


def test_status_lists_a_model_until_it_is_unloaded(grpc_sw, device):
    model = grpc_sw.put_tables("listed", {"a": [[1, 2, 3]], "b": np.ones((4, 8), np.float16)})
    assert [(t.name, t.dtype, t.format, t.rows, t.dim, t.row_bytes) for t in model.tables] == [
        ("a", "float32", "float32", 1, 3, 12),
        ("b", "float16", "float16", 4, 8, 16),
    ]
    assert model == grpc_sw.describe_model("listed")
    assert model in grpc_sw.list_models()
    status = grpc_sw.status()
    assert model in status.models
    assert [member.name for member in status.devices] == [model.device]
    assert model.device.startswith(device)

    grpc_sw.unload_model("listed")
    assert "listed" not in [model.name for model in grpc_sw.status().models]
    with fails_with("NOT_FOUND", "listed"):
        grpc_sw.describe_model("listed")


def test_strided_tables_larger_than_a_message_arrive_whole(grpc_sw):
    table = torch.randn(96, 9000, requires_grad=True).bfloat16().T
    grpc_sw.put_tables("strided", {"t": table})
    assert torch.equal(read_back(grpc_sw, "strided", "t", len(table)), table.float())


def test_a_model_goes_to_the_device_that_is_named(start_server):
    with start_server(devices="cpu,cpu").connect() as sw:
        for member in sw.status().devices:
            assert sw.put_tables("m", {"t": [[1.0]]}, device=member.name).device == member.name


def test_a_safetensors_file_is_streamed(grpc_sw, tmp_path):
    tables = {
        "large": torch.randn(100_000, 64),
        "half": torch.randn(7, 3).half(),
        "brain": torch.randn(5, 9).bfloat16(),
    }
    path = tmp_path / "model.safetensors"
    safetensors.torch.save_file(tables, path, metadata={"made by": "a test"})
    tracemalloc.start()
    try:
        grpc_sw.load_tables("file", path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 3
    for name, table in tables.items():
        assert torch.equal(read_back(grpc_sw, "file", name, len(table)), table.float())


def test_a_load_that_fails_midway_leaves_the_old_model(grpc_sw):
    old = put_random_tables(grpc_sw, "kept")["t0"]
    unreadable = torch.empty(4, 4, device="meta")
    with pytest.raises(NotImplementedError, match="meta"):
        grpc_sw.put_tables("kept", {"t0": old + 1, "t1": unreadable})
    assert np.array_equal(read_back(grpc_sw, "kept", "t0", len(old)), old)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (np.zeros(4, np.float32), ["'t'", "(4,)", "(rows, dim)"]),
        (np.zeros((4, 4)), ["'t'", "float64", "float32"]),
        (torch.zeros(4, 4, dtype=torch.int32), ["'t'", "int32", "float32"]),
    ],
)
def test_a_bad_table_is_named(grpc_sw, table, words):
    with fails_with("INVALID_ARGUMENT", *words):
        grpc_sw.put_tables("bad", {"t": table})


@pytest.mark.filterwarnings("error")
def test_an_option_that_applies_to_no_table_is_warned_of(grpc_sw):
    tables = {"t": [[1.0]], "u": [[2.0]]}
    with pytest.warns(UserWarning, match="format= applies to no table.*quantize="):
        grpc_sw.put_tables("unused", tables, format="int8")
    with pytest.warns(UserWarning, match="capacity= applies to no table.*keys="):
        grpc_sw.put_tables("unused", tables, capacity=9)
    status = grpc_sw.put_tables("unused", tables, capacity=9, keys={"u": [7]})
    assert [table.capacity for table in status.tables] == [0, 9]


def test_a_model_that_cannot_fit_is_refused_before_it_is_sent(grpc_sw):
    with fails_with("RESOURCE_EXHAUSTED"):
        grpc_sw.put_tables("huge", {"t": np.broadcast_to(np.float32(0), (2**31 - 1, 1024))})


def test_files_of_every_kind_make_one_model(grpc_sw, tmp_path):
    rows = np.array([[0.5, -1], [2, 3]])
    np.save(tmp_path / "a.npy", np.asfortranarray(rows.astype(">f8")))
    (tmp_path / "b.csv").write_text("id;x;y\n70;0,5;-1\n-9;2;3\n")
    (tmp_path / "c.vec").write_text("2 2\ncat 0.5 -1\ndog 2 3\n")
    safetensors.torch.save_file({"w": torch.tensor(rows).half()}, tmp_path / "d.safetensors")
    files = {path.stem: path for path in sorted(tmp_path.iterdir())}
    text = {"b": sidewarp.TextFormat(decimal=",")}
    model = grpc_sw.load_tables("kinds", files, text=text, quantize={"c": "bfloat16"}, capacity=5)
    assert [(t.format, t.keyed and t.capacity) for t in model.tables] == [
        ("float32", False),
        ("float32", 5),
        ("bfloat16", 5),
        ("float16", False),
    ]
    ids = {"a": [0, 1], "b": [70, -9], "c": sidewarp.word_keys(["cat", "dog"]), "d": [0, 1]}
    for name in files:
        assert np.array_equal(read_rows(grpc_sw, "kinds", name, ids[name]), rows)


def test_real_glove_vectors_are_found_by_their_words(grpc_sw):
    path = sample("test_glove.txt")
    lines = [line.split(" ") for line in path.read_text(encoding="utf-8").splitlines()]
    grpc_sw.load_tables("glove", {"word": path})
    ids = sidewarp.word_keys([line[0] for line in lines] + ["no such word"])
    out, details = read_rows(grpc_sw, "glove", "word", ids, return_details=True)
    assert np.array_equal(out[:-1], np.array([line[1:] for line in lines], np.float32))
    assert (out[-1].any(), details.unknown_ids) == (False, 1)


def test_a_file_whose_last_value_is_bad_leaves_the_old_model(grpc_sw, tmp_path):
    old = grpc_sw.put_tables("spoilt", {"t": [[1.0]]})
    lines = [f"w{n}" + " 0.5" * 512 for n in range(600)]
    (tmp_path / "t.txt").write_text("\n".join(lines) + "x")
    with fails_with("INVALID_ARGUMENT", "'0.5x'", "line 600"):
        grpc_sw.load_tables("spoilt", tmp_path / "t.txt")
    assert grpc_sw.describe_model("spoilt") == old


def test_progress_is_told_and_shown(grpc_sw, capsys):
    tables = {"t": np.ones((3000, 256), np.float32)}
    told = []
    grpc_sw.put_tables("progress", tables, progress=lambda *bytes: told.append(bytes))
    assert told == [(min(n << 20, 3_072_000), 3_072_000) for n in (1, 2, 3)]
    grpc_sw.get_tables("progress")
    assert not capsys.readouterr().err
    grpc_sw.get_tables("progress", progress=True)
    assert "progress: 100%" in capsys.readouterr().err


FLOATS, BYTES = np.ones((2, 8), np.float32), np.ones((2, 12), np.uint8)


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        (FLOATS, {"quantize": "int3"}, ["quantize", "'int3'", "'int4'"]),
        (FLOATS, {"quantize": {"u": "int8"}}, ["quantize", "'u'", "['t']"]),
        (FLOATS, {"format": {"t": "int8"}}, ["'t'", "float32", "quantize"]),
        (FLOATS, {"keys": [1]}, ["'t'", "2 rows and 1 keys"]),
        (FLOATS, {"keys": [1.5, 2]}, ["keys", "float64"]),
        (FLOATS, {"keys": [77, 77]}, ['"t"', "77"]),
        (FLOATS, {"keys": ["a", "a"]}, ["'t'", "'a'", "0 and 1"]),
        (FLOATS, {"capacity": {"t": 9}}, ["capacity", "9"]),
        (FLOATS, {"keys": [1, 2], "capacity": "many"}, ["capacity", "'many'"]),
        (FLOATS, {"in_host_memory": True, "cache_rows": -1}, ["cache_rows", "-1"]),
        (FLOATS * np.nan, {"quantize": "int8"}, ['"t"', "finite"]),
        (BYTES, {}, ["'t'", "uint8", "format="]),
        (BYTES, {"format": "int8", "dim": 5}, ["12", "13"]),
        (BYTES[:, :8], {"format": "int8"}, ["'t'", "8 bytes", "int8"]),
        (BYTES, {"format": "int8", "quantize": "int4"}, ["int8", "int4"]),
        (sidewarp.Zeros(1e3, 4), {}, ["'t'", "1000.0", "whole"]),
        (sidewarp.Zeros(-1, 4), {}, ["rows", "-1"]),
    ],
)
def test_a_bad_option_is_named_and_changes_nothing(grpc_sw, table, options, words):
    old = grpc_sw.put_tables("options", {"t": [[1.0]]})
    with fails_with("INVALID_ARGUMENT", *words):
        grpc_sw.put_tables("options", {"t": table}, **options)
    assert grpc_sw.describe_model("options") == old


@pytest.mark.parametrize("keyed", [False, True])
def test_large_lookups_of_a_cached_host_table_see_each_write(sw, keyed):
    """They have ids enough for a GPU to fetch their misses beforehand."""
    rng = np.random.default_rng(0)
    table = rng.standard_normal((40_000, 4), np.float32)
    keys = np.arange(len(table)) * (7919 if keyed else 1)
    options = {"keys": keys} if keyed else {}
    sw.put_tables("far", {"t": table}, in_host_memory=True, cache_rows=32_768, **options)
    rows = rng.integers(len(table), size=5000)
    for _ in range(3):
        out = sw.lookup("far", ["t"], ids=keys[rows], lengths=np.ones(len(rows), np.int32))
        np.testing.assert_array_equal(out, table[rows])
        written = np.unique(rows)[::2]
        table[written] += 1
        sw.upsert("far", "t", keys[written], table[written])
