"""What the client says before it has reached any server."""

import asyncio
import gc
import inspect
import pickle

import grpc
import pytest
import sidewarp
from sidewarp import Tls
from sidewarp._cluster import default_address
from sidewarp._grpc.stream import CallStream
from support.calls import fails_with
from support.certificates import Certificates
from support.server import wait_until


@pytest.fixture
def absent(tmp_path):
    return f"unix:{tmp_path}/s"


def test_bad_arguments_are_named(absent):
    with fails_with("INVALID_ARGUMENT", "address", "twice"):
        sidewarp.connect([absent, absent])
    for nothing in ([], "", [absent, 7], 7, "127.0.0.1:0,"):
        with fails_with("INVALID_ARGUMENT", "address", "a list of those"):
            sidewarp.connect(nothing)
    with fails_with("INVALID_ARGUMENT", f"a socket's is '{absent}'"):
        sidewarp.connect(absent.removeprefix("unix:"))
    with fails_with("INVALID_ARGUMENT", f"sidewarp.connect('{absent}')"):
        sidewarp.Client(absent)
    with fails_with("INVALID_ARGUMENT", "without http://"):
        sidewarp.connect("http://127.0.0.1:0")
    with fails_with("INVALID_ARGUMENT", "balanced name", "one server"):
        sidewarp.connect([absent, "ipv4:127.0.0.1:0"])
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
    for address in (absent, "127.0.0.1:0"):
        with sidewarp.connect(address) as sw:
            for call in (sw.ping, lambda: sw.submit_lookup("m", ["t"], [0], lengths=[1]).result()):
                with fails_with("UNAVAILABLE", f"no server listens at {address}", "--listen"):
                    call()
    with fails_with("UNAVAILABLE", "no server offers a lane", f"--listen {absent},"):
        sidewarp.connect(absent, transport="shm")


def test_the_environment_names_the_server_unless_the_caller_does(absent, monkeypatch):
    async def ping():
        async with sidewarp.aio.connect() as sw:
            await sw.ping()

    monkeypatch.setenv("SIDEWARP_ADDRESS", f"{absent}-named")
    with sidewarp.connect() as sw, fails_with("UNAVAILABLE", f"{absent}-named"):
        sw.ping()
    with fails_with("UNAVAILABLE", f"{absent}-named"):
        asyncio.run(ping())
    with sidewarp.connect(f"{absent}-given") as sw, fails_with("UNAVAILABLE", f"{absent}-given"):
        sw.ping()


def test_the_address_has_a_default(monkeypatch):
    monkeypatch.setenv("SIDEWARP_ADDRESS", "")
    assert default_address() == "127.0.0.1:7410"
    monkeypatch.delenv("SIDEWARP_ADDRESS")
    assert default_address() == "127.0.0.1:7410"


def test_calls_to_an_absent_server_leave_no_streams_behind(absent):
    def streams():
        gc.collect()
        return sum(type(each) is CallStream for each in gc.get_objects())

    with sidewarp.connect(absent, transport="grpc") as sw:
        before = streams()
        for _ in range(20):
            with fails_with("UNAVAILABLE"):
                sw.submit_lookup("m", ["t"], [0], lengths=[1]).result()
        wait_until(lambda: streams() <= before + 1)


def test_errors_cross_process_boundaries():
    error = pickle.loads(pickle.dumps(sidewarp.Error(grpc.StatusCode.NOT_FOUND, "no model")))
    assert (error.code, str(error)) == (grpc.StatusCode.NOT_FOUND, "NOT_FOUND: no model")


def test_help_shows_a_calls_parameters(absent):
    with sidewarp.connect(absent) as sw:
        for method in (sw.attention, sw.submit_attention, sidewarp.aio.connect(absent).attention):
            assert list(inspect.signature(method).parameters)[:4] == ["q", "k", "v", "layout"]


def test_a_bad_token_is_refused_and_not_shown(absent, monkeypatch):
    for token in ("two words", "caf\xe9", b"bytes"):
        with pytest.raises(sidewarp.Error, match="token must be") as caught:
            sidewarp.connect(absent, token=token)
        assert str(token) not in str(caught.value)
    monkeypatch.setenv("SIDEWARP_TOKEN", "two words")
    with fails_with("INVALID_ARGUMENT", "SIDEWARP_TOKEN"):
        sidewarp.aio.connect(absent)


def test_tls_files_that_cannot_serve_are_named(absent, tmp_path, monkeypatch):
    made = Certificates(tmp_path)
    cert, key = made.client
    for tls, *words in [
        (Tls(ca=tmp_path / "none"), "tls.ca", tmp_path / "none", "No such file"),
        (Tls(ca=tmp_path), "tls.ca", "directory"),
        (Tls(ca=key), "tls.ca", "no PEM certificate"),
        (Tls(cert=key, key=key), "tls.cert", "no PEM certificate"),
        (Tls(cert=cert), "tls.cert and tls.key"),
        (Tls(cert=cert, key=made.server.key), "tls.key", made.server.key, "key of tls.cert"),
        (Tls(cert=cert, key=key.read_text()), "tls.key must be the path"),
        (True, "sidewarp.Tls"),
    ]:
        with fails_with("INVALID_ARGUMENT", *words):
            sidewarp.connect(absent, tls=tls)
    monkeypatch.setenv("SIDEWARP_CLIENT_TLS_CA", str(tmp_path / "none"))
    with fails_with("INVALID_ARGUMENT", "SIDEWARP_CLIENT_TLS_CA", "No such file"):
        sidewarp.connect(absent)
    sidewarp.connect(absent, tls=Tls(made.ca, cert, key)).close()
