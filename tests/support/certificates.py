"""Makes certificates for a test, with the `openssl` command."""

import subprocess
from pathlib import Path
from typing import NamedTuple

LOOPBACK = ("DNS:localhost", "IP:127.0.0.1", "IP:::1")


class Identity(NamedTuple):
    cert: Path
    key: Path


def _make(folder, name, *options):
    made = Identity(folder / f"{name}.crt", folder / f"{name}.key")
    command = ["openssl", "req", "-x509", "-config", "/dev/null", "-subj", f"/CN={name}"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
    command += ["-keyout", made.key, "-out", made.cert, *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return made


class Certificates:
    """A new authority in `folder`, whose certificate is the file `ca`.

    It has issued two identities: `server`, for loopback or else `names`, and `client`.
    """

    def __init__(self, folder, names=LOOPBACK):
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._authority = _make(
            self._folder,
            "ca",
            *("-addext", "basicConstraints=critical,CA:TRUE"),
            *("-addext", "keyUsage=critical,keyCertSign"),
        )
        self.ca = self._authority.cert
        self.server = self.issue("server", names)
        self.client = self.issue("client", ["DNS:client"])

    def issue(self, name, names=LOOPBACK, *, expired=False):
        """`names` are written as "DNS:host" or "IP:address"."""
        past = ["-not_before", "20200101000000Z", "-not_after", "20200102000000Z"]
        return _make(
            self._folder,
            name,
            *("-CA", self._authority.cert, "-CAkey", self._authority.key),
            *("-addext", f"subjectAltName={','.join(names)}"),
            *("-addext", "extendedKeyUsage=serverAuth,clientAuth"),
            *(past if expired else []),
        )

    def server_flags(self, *, mutual=False):
        flags = ["--tls-cert", str(self.server.cert), "--tls-key", str(self.server.key)]
        return flags + (["--tls-client-ca", str(self.ca)] if mutual else [])
