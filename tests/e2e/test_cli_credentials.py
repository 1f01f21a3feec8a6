"""Tokens and TLS in the `sidewarp` command, and so in the C++ client."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support.certificates import Certificates
from support.command import run_command

ADMIN, COMPUTE = "an-admin-token-for-tests", "a-compute-token-for-tests"
BRIEFLY = "--seconds 0.05 --warmup 0"
# Its 12 MiB need held buffers over gRPC, and more than a lane starts with.
LARGE = "attention q.npy k.npy k.npy -o out.npy"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tokens").write_text(f"admin {ADMIN}\ncompute {COMPUTE}\n")
    Path("admin").write_text(f"{ADMIN}\n")
    np.save("t.npy", np.ones((4, 2), np.float32))
    np.save("q.npy", np.zeros((1, 24576, 1, 64), np.float32))
    np.save("k.npy", np.full((1, 1, 1, 64), 3, np.float32))


@pytest.fixture
def certificates(tmp_path):
    return Certificates(tmp_path / "ours")


def check_every_kind_of_call(flags, **env):
    run_command(f"{LARGE} {flags}", **env)
    assert (np.load("out.npy") == 3).all()
    run_command(f"load m t.npy {flags}", **env)
    run_command(f"export m m.safetensors {flags}", **env)
    run_command(f"bench lookup --tables 1 --rows 9 {BRIEFLY} {flags}", **env)
    run_command(f"bench decode --length 8 --heads 8 {BRIEFLY} {flags}", **env)


def test_a_token_goes_with_every_call(start_server, tmp_path):
    server = start_server("--token-file", tmp_path / "tokens")
    for where in [f"-a {server.address}", f"-a {server.unix_address} --transport lane"]:
        check_every_kind_of_call(f"{where} --token-file admin", SIDEWARP_TOKEN="overridden")
        run_command(f"status {where}", SIDEWARP_TOKEN=COMPUTE)
        assert "admin" in run_command(f"unload m {where}", fails=1, SIDEWARP_TOKEN=COMPUTE)
        for token in ["", "not-a-token-of-this-server"]:
            error = run_command(f"status {where}", fails=1, SIDEWARP_TOKEN=token)
            assert "$SIDEWARP_TOKEN" in error


def test_mutual_tls_is_on_every_connection(start_server, certificates):
    server = start_server(*certificates.server_flags(mutual=True))
    cert, key = certificates.client
    flags = f"-a {server.address} --tls-cert {cert} --tls-key {key}"
    check_every_kind_of_call(flags, SIDEWARP_CLIENT_TLS_CA=certificates.ca)
    env = {"CA": certificates.ca, "CERT": cert, "KEY": key, "SERVER_NAME": "localhost"}
    env = {f"SIDEWARP_CLIENT_TLS_{name}": value for name, value in env.items()}
    for address in [server.address, f"{server.unix_address} --transport unary"]:
        run_command(f"status -a {address}", **env)
    error = run_command(f"status -a {server.address} --tls-ca {certificates.ca}", fails=1)
    assert "a client certificate" in error


def test_a_failed_handshake_is_explained(start_server, cpu_server, certificates, tmp_path):
    server = start_server(*certificates.server_flags())
    trusting = f"--tls-ca {certificates.ca}"
    for flags in [
        f"-a {server.address} --tls",
        f"-a {server.address} --tls-ca {Certificates(tmp_path / 'others').ca}",
        f"-a {server.address} {trusting} --tls-server-name other.test",
        f"-a {cpu_server.address} {trusting}",
    ]:
        assert "the TLS handshake with 127.0.0.1" in run_command(f"status {flags}", fails=1)
    assert "it may want TLS" in run_command(f"status -a {server.address}", fails=1)


def test_a_pinned_connection_checks_the_balanced_name(start_server, tmp_path):
    certificates = Certificates(tmp_path / "named", names=["DNS:localhost"])
    server = start_server(*certificates.server_flags())
    trusting = f"--tls-ca {certificates.ca}"
    assert "TLS handshake" in run_command(f"status -a {server.address} {trusting}", fails=1)
    run_command(f"{LARGE} -a dns:///{server.address.replace('127.0.0.1', 'localhost')} {trusting}")


def test_files_that_cannot_be_used_are_named(cpu_server, certificates):
    cert, key = certificates.client
    shutil.copy(certificates.server.key, "other.key")
    Path("cut.crt").write_text("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
    for flags, words in [
        ("--token-file missing", "missing: No such file"),
        ("--token-file .", "Is a directory"),
        ("--token-file tokens", "one token and nothing else"),
        ("--tls-ca missing", "cannot read the TLS ca: missing"),
        ("--tls-ca tokens", "tokens, has no CERTIFICATE"),
        ("--tls-ca cut.crt", "cut.crt"),
        (f"--tls-cert {cert}", "both or neither"),
        (f"--tls-cert {key} --tls-key {cert}", "has no CERTIFICATE"),
        (f"--tls-cert {cert} --tls-key other.key", "other.key"),
    ]:
        error = run_command(f"status -a {cpu_server.address} {flags}", fails=1)
        assert words in error and ADMIN not in error
    error = run_command(f"status -a {cpu_server.address}", fails=1, SIDEWARP_TOKEN="two\nlines")
    assert "one word" in error
