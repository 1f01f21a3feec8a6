"""Loading, listing and unloading models."""

import tracemalloc

import numpy as np
import pytest
import safetensors.torch
import sidewarp
import torch
from support.calls import fails_with, put_random_tables


def read_back(sw, model, name, rows):
    ids = torch.arange(rows)
    return sw.lookup(model, [name], ids, lengths=torch.ones_like(ids))


@pytest.fixture
def grpc_sw(server):
    """Tables always travel over gRPC."""
    with server.connect() as client:
        yield client


def test_status_lists_a_model_until_it_is_unloaded(grpc_sw, device):
    model = grpc_sw.put_tables("listed", {"a": [[1, 2, 3]], "b": np.ones((4, 8), np.float16)})
    assert model.tables == (
        sidewarp.TableSpec("a", "float32", 1, 3),
        sidewarp.TableSpec("b", "float16", 4, 8),
    )
    status = grpc_sw.status()
    assert model in status.models
    assert [member.name for member in status.devices] == [model.device]
    assert model.device.startswith(device)

    grpc_sw.unload_model("listed")
    assert "listed" not in [model.name for model in grpc_sw.status().models]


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


def test_a_model_that_cannot_fit_is_refused_before_it_is_sent(grpc_sw):
    with fails_with("RESOURCE_EXHAUSTED"):
        grpc_sw.put_tables("huge", {"t": np.broadcast_to(np.float32(0), (2**31 - 1, 1024))})
