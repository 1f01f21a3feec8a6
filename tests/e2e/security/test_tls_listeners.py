"""TLS and mutual TLS, and certificates that change."""

import shutil
import subprocess

import grpc
import pytest
from support.certificates import Certificates
from support.server import wait_until
from support.starts import failed_start

OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1)]


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("old"))


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("new"))


def secure_channel(server, trusting, identity=None):
    files = [trusting.ca, *(reversed(identity) if identity else ())]
    credentials = grpc.ssl_channel_credentials(*(file.read_bytes() for file in files))
    return grpc.secure_channel(server.address, credentials, OWN_CONNECTION)


def ping(channel, **options):
    try:
        channel.unary_unary("/sidewarp.v1.SidewarpService/Ping")(b"", timeout=60, **options)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def connects(server, trusting, identity=None):
    with secure_channel(server, trusting, identity) as channel:
        return {"OK": True, "UNAVAILABLE": False}[ping(channel)]


class Secret:
    """A folder laid out as Kubernetes mounts a Secret: links into a link that is swapped."""

    def __init__(self, folder, certificates):
        self.folder = folder
        self._swaps = 0
        self.swap(certificates)
        self.flags = ["--reload-seconds", 0.02]
        for name in ("cert", "key", "client-ca"):
            (folder / name).symlink_to(f"..data/{name}")
            self.flags += [f"--tls-{name}", folder / name]

    def swap(self, certificates):
        self._swaps += 1
        data = self.folder / f"..{self._swaps}"
        data.mkdir()
        shutil.copy(certificates.server.cert, data / "cert")
        shutil.copy(certificates.server.key, data / "key")
        shutil.copy(certificates.ca, data / "client-ca")
        (self.folder / "..new").symlink_to(data.name)
        (self.folder / "..new").replace(self.folder / "..data")


def test_tcp_is_encrypted_and_both_listeners_want_the_token(start_server, old, new, tmp_path):
    (tmp_path / "tokens").write_text("compute t\n")
    server = start_server(*old.server_flags(), "--token-file", tmp_path / "tokens")
    assert not connects(server, new)
    with grpc.insecure_channel(server.address) as plain:
        assert ping(plain) == "UNAVAILABLE"
    with secure_channel(server, old) as tcp, grpc.insecure_channel(server.unix_address) as unix:
        for channel in (tcp, unix):
            assert ping(channel) == "UNAUTHENTICATED"
            assert ping(channel, metadata=[("authorization", "Bearer t")]) == "OK"


def test_mutual_tls_takes_only_the_authoritys_clients(start_server, old, new):
    server = start_server(*old.server_flags(mutual=True))
    assert connects(server, old, old.client)
    for identity in (None, new.client, old.issue("lapsed", expired=True)):
        assert not connects(server, old, identity)


def test_a_swapped_secret_is_served_and_connections_live_on(start_server, old, new, tmp_path):
    secret = Secret(tmp_path, old)
    server = start_server(*secret.flags)
    with secure_channel(server, old, old.client) as earlier:
        assert ping(earlier) == "OK"
        secret.swap(new)
        wait_until(lambda: connects(server, new, new.client))
        assert not connects(server, old, new.client)
        assert not connects(server, new, old.client)
        assert ping(earlier) == "OK"


def test_files_that_are_half_written_leave_the_old_ones_in_use(start_server, old, new, tmp_path):
    server = start_server(*Secret(tmp_path, old).flags)
    cert, key, ca = (file.read_text() for file in (*new.server, new.ca))
    for name, text, words in [
        ("cert", cert[:200], "certificate 1 is damaged or cut short"),
        ("cert", cert + ca[:200], "certificate 2 is damaged or cut short"),
        ("cert", cert + ca + ca[:8], "certificate 3 is damaged or cut short"),
        ("cert", cert, "is not the key of the first certificate"),
        ("key", key[:100], "has no whole private key"),
    ]:
        (tmp_path / name).write_text(text)
        wait_until(lambda words=words: words in server.log())
        assert connects(server, old, old.client)
    (tmp_path / "key").write_text(key)
    wait_until(lambda: connects(server, new, old.client))
    assert key.splitlines()[1] not in server.log()


def test_an_expired_certificate_is_logged(start_server, old):
    cert, key = old.issue("stale", expired=True)
    assert f"{cert} has expired" in start_server("--tls-cert", cert, "--tls-key", key).log()


def test_bad_files_stop_the_start(old, new, tmp_path):
    cert, key = old.server
    locked, missing = tmp_path / "locked", tmp_path / "missing"
    lock = ["openssl", "pkey", "-in", key, "-aes256", "-passout", "pass:word", "-out", locked]
    subprocess.run(lock, check=True)
    for files, words in [
        ((missing, key), f"{missing}: No such file"),
        ((key, key), f"{key}: has no certificate"),
        ((cert, locked), f"{locked}: has no whole private key in PEM form without a passphrase"),
        ((cert, new.server.key), f"{new.server.key}: is not the key of"),
        ((cert, key, key), f"{key}: has no certificate"),
    ]:
        flags = zip(("--tls-cert", "--tls-key", "--tls-client-ca"), files, strict=False)
        assert words in failed_start(*(word for flag in flags for word in flag))
