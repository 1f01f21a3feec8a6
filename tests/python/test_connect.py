"""What the client says before it has reached any server."""

import inspect
import pickle

import grpc
import pytest
import sidewarp
from support.calls import fails_with


@pytest.fixture
def absent(tmp_path):
    return f"unix:{tmp_path}/s"


def test_bad_arguments_are_named(absent):
    with fails_with("INVALID_ARGUMENT", "address", "one server"):
        sidewarp.connect([absent, absent])
    with fails_with("INVALID_ARGUMENT", "transport", "'tcp'", "'grpc'"):
        sidewarp.connect(absent, transport="tcp")
    with fails_with("INVALID_ARGUMENT", "'shm'", "unix:PATH"):
        sidewarp.connect("127.0.0.1:0", transport="shm")
    with sidewarp.connect(absent) as sw:
        with fails_with("INVALID_ARGUMENT", "shape", "(2, -1)"):
            sw.empty((2, -1))
        with fails_with("INVALID_ARGUMENT", "dtype", "complex64"):
            sw.empty(2, "complex64")


def test_an_absent_server_is_unavailable(absent):
    with sidewarp.connect(absent) as sw, fails_with("UNAVAILABLE"):
        sw.ping()


def test_errors_cross_process_boundaries():
    error = pickle.loads(pickle.dumps(sidewarp.Error(grpc.StatusCode.NOT_FOUND, "no model")))
    assert (error.code, str(error)) == (grpc.StatusCode.NOT_FOUND, "NOT_FOUND: no model")


def test_help_shows_a_calls_parameters(absent):
    with sidewarp.connect(absent) as sw:
        for method in (sw.attention, sw.submit_attention, sidewarp.aio.connect(absent).attention):
            assert list(inspect.signature(method).parameters)[:4] == ["q", "k", "v", "layout"]
