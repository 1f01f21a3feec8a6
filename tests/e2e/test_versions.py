"""Models that change while they are served: swaps, failed loads, rollbacks and exports."""

import numpy as np
import pytest
import safetensors.torch
import sidewarp
from support.calls import (
    assert_same_bits,
    assert_same_tables,
    fails_with,
    random_array,
    read_rows,
    run_together,
)
from support.server import wait_until


def filled(value, rows=500):
    return {name: np.full((rows, 64), value, np.float32) for name in ("a", "b")}


def value_of(sw, model):
    return read_rows(sw, model, "a", [0])[0, 0]


def test_no_reply_mixes_versions_under_concurrent_swaps(sw):
    values = {sw.put_tables("swapped", filled(0)).version: 0}
    seen = set()

    def swap(first):
        def work(_):
            for value in range(first, first + 20):
                values[sw.put_tables("swapped", filled(value)).version] = value
                if value % 5 == 0:
                    sw.roll_back_model("swapped")

        return work

    def read(ended):
        ids = np.arange(1000) % 500
        while not ended.is_set():
            out, details = sw.lookup(
                "swapped", ["a", "b"], ids, lengths=np.ones_like(ids), return_details=True
            )
            assert out.min() == out.max()
            seen.add((details.model_version, out.min()))

    run_together(swap(1), swap(101), read, read)
    assert len(values) == 41 and len(seen) > 1
    assert seen <= values.items()


def test_a_rollback_returns_to_the_previous_version_with_its_writes(grpc_sw):
    first = grpc_sw.put_tables("rolled", filled(1), keep_previous=False)
    with fails_with("FAILED_PRECONDITION", "previous"):
        grpc_sw.roll_back_model("rolled")
    grpc_sw.upsert("rolled", "a", [0], np.full((1, 64), 7, np.float32))
    second = grpc_sw.put_tables("rolled", filled(2))
    assert second.previous_version == first.version < second.version

    for _ in range(2):
        model = grpc_sw.roll_back_model("rolled", first.version)
        assert (model.version, model.previous_version) == (first.version, second.version)
        assert value_of(grpc_sw, "rolled") == 7
    assert grpc_sw.roll_back_model("rolled").version == second.version
    assert value_of(grpc_sw, "rolled") == 2


def test_loads_that_fail_leave_the_old_version_and_give_their_memory_back(start_server, device):
    with start_server("--table-memory", "16MiB", devices=device).connect() as sw:
        old = sw.put_tables("m", filled(1, rows=8000))
        used = sw.status().devices[0].table_bytes

        def give_up(done, total):
            assert value_of(sw, "m") == 1
            if done == total:
                raise InterruptedError

        with fails_with("RESOURCE_EXHAUSTED", "--table-memory"):
            sw.put_tables("m", filled(2, rows=30_000))
        with pytest.raises(InterruptedError):
            sw.put_tables("m", filled(3, rows=8000), progress=give_up)
        with fails_with("INVALID_ARGUMENT", '"b"'):
            sw.put_tables("m", filled(4), keys={"b": np.arange(500) // 2})
        assert (sw.describe_model("m"), value_of(sw, "m")) == (old, 1)
        wait_until(lambda: sw.status().devices[0].table_bytes == used)

        for value in range(5, 10):  # Previous versions make way.
            sw.put_tables("m", filled(value, rows=14_000))
        assert value_of(sw, "m") == 9


@pytest.fixture
def trained(grpc_sw):
    """A model with every kind of table, some of them written to."""
    rng = np.random.default_rng(0)
    formats = ["int4", "float8_e4m3", "float16", "fbgemm_int8", "bfloat16", "float32"]
    grpc_sw.put_tables(
        "trained",
        {name: random_array(rng, (7, 5)) for name in formats} | {"big": filled(3, 9000)["a"]},
        quantize={name: name for name in formats},
        keys={"int4": list("abcdefg"), "float32": np.arange(7) - 3},
        capacity=9,
        in_host_memory={"float16": True},
        cache_rows=2,
    )
    grpc_sw.upsert("trained", "float32", [2**40], random_array(rng, (1, 5)))
    step(grpc_sw, "trained")
    return grpc_sw


def step(sw, model):
    grads = np.ones((1, 5), np.float32)
    sw.update(model, ["float32"], [2**40, -3], lengths=[2], grads=grads, lr=0.1)


def test_an_export_is_loaded_again_and_trains_on(trained, tmp_path):
    path = tmp_path / "model.safetensors"
    exported = trained.export_tables("trained", path)
    assert list(tmp_path.iterdir()) == [path]
    assert trained.load_tables("from file", path).size_bytes <= exported.size_bytes
    trained.put_tables("from arrays", trained.get_tables("trained"))
    for model in ("trained", "from file", "from arrays"):
        step(trained, model)
    expected = trained.get_tables("trained")
    assert expected["float32"].moments.tolist() == [2, 0, 0, 0, 0, 0, 0, 2]
    for model in ("from file", "from arrays"):
        assert_same_tables(trained.get_tables(model), expected)


def test_an_export_is_read_by_the_safetensors_package_and_the_server(
    trained, tmp_path, start_server, device
):
    path = tmp_path / "model.safetensors"
    trained.export_tables("trained", path)
    tables, tensors = trained.get_tables("trained"), safetensors.torch.load_file(path)
    assert_same_bits(tensors["float32"].numpy(), tables["float32"].rows)
    assert_same_bits(tensors["int4.keys"].numpy(), sidewarp.word_keys(list("abcdefg")))
    with start_server("--model", f"m={path}", devices=device).connect() as sw:
        assert_same_tables(sw.get_tables("m"), tables)


def test_an_export_of_some_tables_is_quantised_on_its_way_back(trained):
    tables = trained.get_tables("trained", ["float32"])
    [spec] = trained.put_tables("small", tables, quantize="int8").tables
    assert (spec.format, spec.rows, spec.capacity, spec.has_moments) == ("int8", 8, 9, False)
    out = read_rows(trained, "small", "float32", tables["float32"].keys)
    np.testing.assert_allclose(out, tables["float32"].rows, atol=0.02)


def test_an_export_that_fails_leaves_the_file_and_lets_writes_go_on(trained, tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_text("the last export")
    with pytest.raises(ZeroDivisionError):
        trained.export_tables("trained", path, progress=lambda *_: 1 / 0)
    with fails_with("NOT_FOUND", "absent"):
        trained.export_tables("trained", path, tables=["absent"])
    with fails_with("INVALID_ARGUMENT", tmp_path / "absent", "cannot be written"):
        trained.export_tables("trained", tmp_path / "absent" / "file")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "the last export")
    step(trained, "trained")


def test_an_export_under_writes_is_of_one_moment(grpc_sw):
    ids = np.array([0, 19_999])
    grpc_sw.put_tables("moment", filled(0, rows=20_000))
    grads = np.ones((1, 128), np.float32)

    def write(ended):
        while not ended.is_set():
            bags = {"ids": np.tile(ids, 2), "lengths": [2, 2]}
            grpc_sw.update("moment", ["a", "b"], **bags, grads=grads, optimizer="sgd", lr=1)

    def export(_):
        values = set()
        while len(values) < 4:
            corners = np.array([t.rows[ids] for t in grpc_sw.get_tables("moment").values()])
            assert corners.min() == corners.max()
            values.add(corners.min())

    run_together(write, export)
