"""Who can reach the server, and for how long."""

import os
import stat

import grpc
import pytest
from sidewarp.v1 import buffer_pb2
from support.certificates import Certificates
from support.raw_rpc import call, open_channel
from support.server import wait_until
from support.starts import failed_start


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--tls-cert", "c"], "--tls-cert requires --tls-key"),
        (["--tls-key", "k"], "--tls-key requires --tls-cert"),
        (["--tls-client-ca", "a"], "--tls-client-ca requires --tls-cert"),
        (["--metrics-token"], "--metrics-token requires --token-file"),
        (["--token-file", ""], "--token-file: it must name a file"),
        (["--socket-mode", "680"], "--socket-mode: it must be octal"),
        (["--socket-mode", "4755"], "--socket-mode: it must be octal"),
    ],
)
def test_half_a_protection_is_an_error(flags, words):
    assert words in failed_start(*flags)


def warning_for(address, *flags):
    """The warning comes first, and the unknown device then ends the start before it listens."""
    log = failed_start("--listen", address, "--devices", "nothing", *flags)
    assert "nothing" in log
    return "".join(line for line in log.splitlines() if "beyond loopback" in line)


def test_only_addresses_beyond_loopback_are_warned_of():
    near = "127.0.0.1:0,127.8.9.1:0,[::1]:0,[::ffff:127.0.0.1]:0,localhost:0,unix:s"
    assert warning_for(near) == ""
    far = ["0.0.0.0:0", "[::]:0", "192.0.2.1:0", "127.0.0.1.invalid:0"]
    warning = warning_for(",".join([near, *far]))
    assert f"INSECURE: listening beyond loopback, on {' and '.join(far)}, with neither" in warning


def test_the_warning_names_what_is_missing(tmp_path):
    certificates = Certificates(tmp_path)
    (tmp_path / "tokens").write_text("admin t\n")
    tokens, tls = ["--token-file", tmp_path / "tokens"], certificates.server_flags()
    assert "without --tls-cert" in warning_for("0.0.0.0:0", *tokens)
    assert "without --token-file" in warning_for("0.0.0.0:0", *tls)
    assert warning_for("0.0.0.0:0", *tls, *tokens) == ""
    assert warning_for("0.0.0.0:0", *certificates.server_flags(mutual=True)) == ""


@pytest.mark.parametrize(("flags", "mode"), [([], 0o600), (["--socket-mode", "0660"], 0o660)])
def test_sockets_have_their_mode_whatever_the_umask(start_server, flags, mode):
    before = os.umask(0)
    try:
        server = start_server(*flags)
    finally:
        os.umask(before)
    for name in ("s", "s.lane"):
        assert stat.S_IMODE((server.folder / name).stat().st_mode) == mode


def test_an_old_connection_is_retired_and_its_rpcs_go_on(start_server):
    server = start_server("--max-connection-age-seconds", 1)
    states = []
    with open_channel(server) as channel:
        channel.subscribe(states.append)
        hold = call(channel, "HoldBuffer", buffer_pb2.HoldBufferRequest(size=8))
        buffer = next(hold).buffer
        ready = grpc.ChannelConnectivity.READY
        wait_until(lambda: ready in states and states[-1] != ready)
        channel.unsubscribe(states.append)
        read = buffer_pb2.ReadBufferRequest(buffer=buffer, size=8)
        assert [piece.data for piece in call(channel, "ReadBuffer", read)] == [bytes(8)]
        assert hold.is_active()
