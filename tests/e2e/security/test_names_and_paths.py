"""What a client calls something is never a path, a line of the log or a metric."""

import ctypes
import functools
import os
import re
import select

import numpy as np
import pytest
from google.protobuf import message_factory
from support.any_rpc import outcome_of, served_methods
from support.calls import assert_same_bits, read_rows
from support.raw_rpc import open_channel

FORGED = 'x"} 1\nFORGED{a="\x1b[2J%s%n\r\0\\'


@pytest.fixture
def outside(tmp_path):
    """A folder with a table's file in it, and a function that says whether either was touched."""
    folder = tmp_path / "outside"
    folder.mkdir()
    np.save(folder / "t.npy", np.ones((2, 2), np.float32))
    libc = ctypes.CDLL(None)
    events = libc.inotify_init()
    in_all_events = 0xFFF
    assert libc.inotify_add_watch(events, bytes(folder), in_all_events) >= 0
    yield folder, lambda: bool(select.select([events], [], [], 0)[0])
    os.close(events)


def text_fields(message, path=()):
    """The way to each string field of a message and of its parts."""
    for field in message.fields:
        if field.type == field.TYPE_STRING:
            yield (*path, field)
        elif field.message_type:
            yield from text_fields(field.message_type, (*path, field))


def with_text(fields, path, text):
    """`fields` with `text` at the end of `path`."""
    first, *rest = path
    if first.message_type and first.message_type.GetOptions().map_entry:
        key, _, *inner = (text, None) if rest[0].name == "key" else ("features", *rest)
        return fields | {first.name: {key: with_text({}, inner, text) if inner else {}}}
    old = fields.get(first.name, [{}] if first.is_repeated else {})
    new = with_text(old[0] if first.is_repeated else old, rest, text) if rest else text
    return fields | {first.name: [new] if first.is_repeated else new}


def plausible_fields(message):
    """Enough for a request to get as far as its other names."""
    one = {"dtype": "DATA_TYPE_INT32", "shape": [1], "data": b"\1\0\0\0"}
    spec = {"layers": 1, "kv_heads": 1, "head_dim": 8, "dtype": "DATA_TYPE_FLOAT32"}
    known = {"model": "m", "ids": one, "lengths": one, "rows": one, "grads": one, "spec": spec}
    known["model_name"] = "m"
    if message.name == "PutTablesRequest":
        table = {"name": "t", "dtype": "DATA_TYPE_FLOAT32", "rows": 2, "dim": 1, "zeros": True}
        known["tables"] = [table]
    return {name: value for name, value in known.items() if name in message.fields_by_name}


@functools.cache
def our_methods(server):
    return {name: m for name, m in served_methods(server).items() if not name.startswith("grpc.")}


def send_everywhere(server, text):
    """Puts it in each string field of each request in turn. Returns the errors' texts."""
    errors = []
    with open_channel(server) as channel:
        for name, method in our_methods(server).items():
            kind = message_factory.GetMessageClass(method.input_type)
            for path in text_fields(method.input_type):
                request = kind(**with_text(plausible_fields(method.input_type), path, text))
                errors.append(outcome_of(channel, name, request.SerializeToString())[1])
    assert len(errors) > 20
    return errors


def test_no_text_of_a_request_is_opened_as_a_path(start_server, tmp_path, outside):
    folder, touched = outside
    server = start_server("--data-dir", tmp_path / "data")
    paths = [f"{folder}/t.npy", f"{folder}/new", "../outside/t.npy", "../../outside/new"]
    table = np.arange(4, dtype=np.float32).reshape(2, 2)
    with server.connect() as sw:
        sw.put_tables("m", {"t": table})
        for path in paths:
            send_everywhere(server, path)
            sw.put_tables(path, {path: table})
    server.stop()
    server.start()
    with server.connect() as sw:
        for path in paths:
            assert_same_bits(read_rows(sw, path, path, [0, 1]), table)
    assert sorted(os.listdir(tmp_path)) == ["data", "outside"]
    assert not [file for file in (tmp_path / "data").rglob("*") if re.search("new|npy", file.name)]
    assert all(re.fullmatch(r"\d+\.safetensors", n) for n in os.listdir(tmp_path / "data/versions"))
    assert not touched()

    start_server("--model", f"m={folder}/t.npy")
    assert touched()


def test_a_name_stays_text_in_errors_and_logs(start_server, tmp_path):
    server = start_server("--data-dir", tmp_path)
    table = np.ones((2, 2), np.float32)
    with server.connect() as sw:
        sw.put_tables("m", {"t": table})
        errors = send_everywhere(server, FORGED) + send_everywhere(server, FORGED * 5000)
        sw.put_tables(FORGED, {FORGED: table})
    server.stop()
    server.start()
    assert r"\nFORGED" in server.log()
    assert any(r"\nFORGED" in error for error in errors)
    assert all(error.isprintable() and len(error) < 1500 for error in errors)
    assert all(re.match(r"[IWE]\d{4} ", x) and x.isprintable() for x in server.log().splitlines())


def test_names_add_no_series(start_server):
    server = start_server()

    def series_after(names):
        for name in names:
            send_everywhere(server, name)
        metrics = server.metrics()
        assert "FORGED" not in metrics.text
        return {(name, *labels.items()) for name, labels, _ in metrics.samples}

    with server.connect() as sw:
        sw.put_tables("m", {"t": np.ones((2, 2), np.float32)})
    assert series_after([FORGED, "first"]) == series_after(f"FORGED{i}" for i in range(10))
