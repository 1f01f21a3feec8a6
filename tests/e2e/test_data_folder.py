"""What a server with --data-dir has acknowledged survives kills, full disks and damage."""

import contextlib
import itertools
import resource
import signal
import time

import grpc
import numpy as np
import pytest
import sidewarp
from support.calls import (
    assert_same_tables,
    fails_with,
    random_array,
    read_rows,
    run_together,
)
from support.server import wait_until
from support.starts import HEEDING_MODES, failed_start

DIM = 32


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def durable(start_server, device, folder):
    return start_server("--data-dir", folder, devices=device)


def restart(server):
    server.stop(signal.SIGKILL)
    server.start()


def put_model(sw, model):
    rng = np.random.default_rng(0)
    tables = {name: random_array(rng, (200, DIM)) for name in ("keyed", "half", "packed")}
    return sw.put_tables(
        model,
        tables,
        keys={"keyed": -np.arange(200)},
        capacity=50_000,
        quantize={"half": "float16", "packed": "int8"},
        in_host_memory={"half": True},
    )


def write(sw, model, number):
    """The same write for the same number."""
    rng = np.random.default_rng(number)
    options = {"token": f"write {number}", "retry": 0}
    rows = random_array(rng, (4, 2 * DIM))
    if number % 3 == 0:
        return sw.upsert(model, "keyed", [number, 0, -7, number - 3], rows[:, :DIM], **options)
    if number % 3 == 1:
        return sw.upsert(model, "packed", rng.integers(0, 200, 4), rows[:, :DIM], **options)
    ids = [number - 2, 0, -7, -9, *rng.integers(0, 200, 4)]
    return sw.update(model, ["keyed", "half"], ids, lengths=[1] * 8, grads=rows, lr=0.1, **options)


@contextlib.contextmanager
def until_the_server_dies():
    with pytest.raises(sidewarp.Error) as caught:
        yield
    assert caught.value.code == grpc.StatusCode.UNAVAILABLE, str(caught.value)


def test_kills_at_random_moments_lose_no_acknowledged_write(durable, grpc_sw, device):
    """A twin on a server that is never killed gets each write once, and must end up the same."""
    rng = np.random.default_rng(0)
    written = loaded = 0

    def keep_writing(sw):
        nonlocal written
        with until_the_server_dies():
            while True:
                write(sw, "m", written)
                written += 1

    def keep_loading(sw):
        nonlocal loaded
        with until_the_server_dies():
            for value in itertools.count(loaded + 1):
                sw.put_tables("loaded", {"t": np.full((500, DIM), value, np.float32)})
                loaded = value

    def kill(_):
        try:
            wait_until(lambda: written > first + 1 and loaded > 0)
            time.sleep(rng.uniform(0, 0.04))
        finally:
            durable.stop(signal.SIGKILL)

    put_model(grpc_sw, "twin")
    with durable.connect() as sw:
        put_model(sw, "m")
        sw.put_tables("loaded", {"t": sidewarp.Zeros(500, DIM)})
    kills = 50 if device == "cpu" else 8  # A GPU takes a second to open.
    for round_number in range(kills):
        first = written
        with durable.connect(["grpc", "shm"][round_number % 2]) as sw:
            run_together(lambda _: keep_writing(sw), lambda _: keep_loading(sw), kill)
        durable.start()
        with durable.connect() as sw:
            stored = sw.describe_model("m").writes
            assert stored in (written, written + 1)
            assert write(sw, "m", written).repeated == (stored > written)
            written += 1
            for number in range(first, written):
                write(grpc_sw, "twin", number)
            assert_same_tables(sw.get_tables("m"), grpc_sw.get_tables("twin"))
            [value] = np.unique(sw.get_tables("loaded")["t"].rows)
            assert value in (loaded, loaded + 1)
            loaded = int(value)


def test_the_client_carries_its_writes_across_kills(durable, transport):
    with durable.connect(transport) as sw:
        sw.put_tables("m", {"t": [[0]]})
        steps = 0

        def train(ended):
            nonlocal steps
            while not ended.is_set():
                sw.update("m", kept, grads=[[-1]], optimizer="sgd", lr=1, retry=60)
                steps += 1

        def kill(_):
            for _ in range(3):
                wait_until(lambda before=steps: steps > before + 1)
                restart(durable)

        _, kept = read_rows(sw, "m", "t", [0], keep_ids=True)
        run_together(train, kill)
        sw.update("m", kept, grads=[[-1]], optimizer="sgd", lr=1, retry=60)
        assert read_rows(sw, "m", "t", [0]).item() == steps + 1


def test_versions_rollbacks_and_unloads_survive(durable):
    with durable.connect() as sw:
        assert sw.status().durable
        first = put_model(sw, "m")
        write(sw, "m", 2)
        expected = sw.get_tables("m")
        second = sw.put_tables("m", {"t": [[1]]})
        sw.roll_back_model("m")
        last = sw.put_tables("../gone", {"t": [[2]]})
        sw.unload_model("../gone")
    restart(durable)
    with durable.connect() as sw:
        [model] = sw.list_models()
        assert (model.version, model.previous_version) == (first.version, second.version)
        assert_same_tables(sw.get_tables("m"), expected)
        assert write(sw, "m", 2).repeated
        sw.roll_back_model("m")
        assert read_rows(sw, "m", "t", [0]).item() == 1
        assert sw.put_tables("new", {"t": [[3]]}).version > last.version


def test_a_full_disk_fails_writes_and_loses_nothing(durable):
    """A limit on the size of files stands in for it."""

    def limit_files(size):
        resource.prlimit(durable.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    ids, rows = np.arange(1000, 11_000), np.ones((10_000, DIM), np.float32)
    with durable.connect() as sw:
        model = put_model(sw, "m")
        write(sw, "m", 2)
        before = sw.get_tables("m")
        limit_files(100_000)
        with fails_with("RESOURCE_EXHAUSTED"):
            sw.put_tables("m", {"t": rows})
        with fails_with("RESOURCE_EXHAUSTED"):
            sw.upsert("m", "keyed", ids, rows, token="large")
        limit_files(0)
        with fails_with("RESOURCE_EXHAUSTED"):
            write(sw, "m", 5)
        assert sw.describe_model("m").version == model.version
        assert_same_tables(sw.get_tables("m"), before)
        assert not read_rows(sw, "m", "keyed", ids).any()

        limit_files(resource.RLIM_INFINITY)
        assert sw.upsert("m", "keyed", ids, rows, token="large").new_keys == len(ids)
        after = sw.get_tables("m")
    restart(durable)
    with durable.connect() as sw:
        assert_same_tables(sw.get_tables("m"), after)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "a bit": flip_a_bit,
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "missing": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_base_is_named_and_never_served(durable, folder, damage):
    with durable.connect() as sw:
        path = folder / "versions" / f"{put_model(sw, 'm').version}.safetensors"
        sw.put_tables("whole", {"t": [[1]]})
    durable.stop()
    DAMAGE[damage](path)
    durable.start()
    with durable.connect() as sw:
        with fails_with("DATA_LOSS", path.name):
            read_rows(sw, "m", "half", [0])
        assert path.name in sw.describe_model("m").failure
        assert read_rows(sw, "whole", "t", [0]).item() == 1
        assert not put_model(sw, "m").failure


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_log_of_writes_stops_the_server(durable, folder, damage):
    with durable.connect() as sw:
        put_model(sw, "m")
        for number in range(9):
            write(sw, "m", number)
    durable.stop(signal.SIGKILL)
    DAMAGE[damage](max((folder / "db").glob("*.log"), key=lambda path: path.stat().st_size))
    with pytest.raises(RuntimeError, match=str(folder / "db")):
        durable.start()


def test_a_folder_serves_one_server_at_a_time(start_server, folder):
    first = start_server("--data-dir", folder)
    with first.connect() as sw:
        put_model(sw, "m")
        with pytest.raises(RuntimeError, match=f"{folder}.* in use"):
            start_server("--data-dir", folder)
        write(sw, "m", 0)
    first.stop(signal.SIGKILL)
    with start_server("--data-dir", folder).connect() as sw:
        assert sw.describe_model("m").writes == 1


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [("FORMAT", "sidewarp data folder, format 999\n", "999"), ("notes.txt", "mine", "notes.txt")],
)
def test_a_folder_of_another_kind_is_left_alone(start_server, folder, name, content, words):
    folder.mkdir()
    (folder / name).write_text(content)
    with pytest.raises(RuntimeError, match=words):
        start_server("--data-dir", folder)
    assert (folder / name).read_text() == content
    assert not (folder / "db").exists()


@pytest.mark.parametrize(
    "loads",
    [
        # Neither by name nor the largest first.
        [("c", 34), ("a", 55), ("d", 33), ("b", 45), ("e", 33)],
        # Neither by name nor in the order of their loads.
        [("x", 90), ("a", 45), ("b", 45), ("x", None), ("c", 90)],
    ],
)
def test_models_that_fitted_two_devices_fit_them_again(start_server, folder, loads):
    server = start_server("--data-dir", folder, "--table-memory", "101KiB", devices="cpu,cpu")
    tables = {}
    with server.connect() as sw:
        for model, kibibytes in loads:
            if kibibytes is None:
                sw.unload_model(model)
                del tables[model]
            else:
                tables[model] = np.full((kibibytes, 256), len(tables), np.float32)
                sw.put_tables(model, {"t": tables[model]})
    restart(server)
    with server.connect() as sw:
        for model, table in tables.items():
            assert sw.lookup(model, ["t"], ids=[0], lengths=[1]).tolist() == table[:1].tolist()


def test_a_folder_that_is_closed_to_the_server_is_said_to_be(folder):
    folder.mkdir(mode=0)
    error = failed_start("--data-dir", folder, launcher=HEEDING_MODES)
    folder.rmdir()
    assert f"cannot read and write {folder} (Permission denied); change its owner" in error
