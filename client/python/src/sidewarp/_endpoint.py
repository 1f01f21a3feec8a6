"""Where a server is, and the token and the TLS settings with which to reach it."""

import dataclasses
import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import grpc

from sidewarp import _errors

_TOKEN_VARIABLE = "SIDEWARP_TOKEN"
_TLS_VARIABLES = "SIDEWARP_CLIENT_TLS_"
_UNIX_SCHEMES = ("unix:", "unix-abstract:")


@dataclass(frozen=True)
class Tls:
    """For `connect`. The files are PEM, and are read when the client is made.

    Args:
        ca: The authorities whose servers to trust. By default the public ones.
        cert, key: The client's own certificate chain and private key, for mutual TLS.
        server_name: What the server's certificate must name. By default the address's host.
    """

    ca: str | os.PathLike[str] | None = None
    cert: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None
    server_name: str | None = None


@dataclass(frozen=True)
class Endpoint:
    """`balanced` says that `address` stands for many servers, among which gRPC chooses."""

    address: str
    token: str = field(default="", repr=False)
    credentials: grpc.ChannelCredentials | None = None
    server_name: str | None = None
    balanced: bool = False

    @property
    def is_unix(self) -> bool:
        return self.address.startswith(_UNIX_SCHEMES)

    @property
    def uses_tls(self) -> bool:
        """A server's unix sockets never do."""
        return self.credentials is not None and not self.is_unix

    def at(self, address: str) -> "Endpoint":
        """One server, reached with the same settings."""
        return dataclasses.replace(self, address=address, balanced=False)


def settings(token: str | None, tls: Tls | None) -> Endpoint:
    """An endpoint that has no address yet. What is None comes from the environment."""
    tls, labels = (_tls_of_environment(), _TLS_VARIABLES) if tls is None else (tls, "tls.")
    if tls is None:
        return Endpoint("", _checked_token(token))
    if not isinstance(tls, Tls):
        raise _errors.invalid(f"tls is {tls!r}; it must be a sidewarp.Tls, or None")
    if not isinstance(tls.server_name, str | None):
        raise _errors.invalid(f"tls.server_name is {tls.server_name!r}; it must be a string")
    return Endpoint("", _checked_token(token), _credentials(tls, labels), tls.server_name)


def _checked_token(given: str | None) -> str:
    token = os.environ.get(_TOKEN_VARIABLE, "") if given is None else given
    # One that was read from a file mostly ends in a newline.
    if isinstance(token, str) and re.fullmatch("[!-~]*", token := token.strip()):
        return token
    name = _TOKEN_VARIABLE if given is None else "token"
    raise _errors.invalid(f"{name} must be a string of printable ASCII without spaces")


def _tls_of_environment() -> Tls | None:
    names = (setting.name for setting in dataclasses.fields(Tls))
    found = {name: os.environ.get(_TLS_VARIABLES + name.upper()) or None for name in names}
    return Tls(**found) if any(found.values()) else None


def _refuse_password() -> NoReturn:
    raise ValueError("the key is encrypted")


def _credentials(tls: Tls, labels: str) -> grpc.ChannelCredentials:
    def label(name: str) -> str:
        return labels + (name.upper() if labels.isupper() else name)

    def describe(name: str) -> str:
        return f"{label(name)} is {str(getattr(tls, name))!r:.200}"

    def read(name: str) -> bytes | None:
        if (path := getattr(tls, name)) is None:
            return None
        if not isinstance(path, str | os.PathLike) or "-----BEGIN" in str(path):
            raise _errors.invalid(f"{label(name)} must be the path of a PEM file")
        try:
            return Path(path).read_bytes()
        except (OSError, ValueError) as error:
            why = getattr(error, "strerror", error)
            raise _errors.invalid(f"{describe(name)}, which cannot be read: {why}") from None

    if (tls.cert is None) != (tls.key is None):
        raise _errors.invalid(f"{label('cert')} and {label('key')} must be given together")
    ca, cert, key = read("ca"), read("cert"), read("key")
    # gRPC would take any bytes, and then fail every connection without naming the file.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for name in ("ca", "cert"):
        try:
            if (path := getattr(tls, name)) is not None:
                context.load_verify_locations(path)
        except OSError:
            raise _errors.invalid(f"{describe(name)}, which holds no PEM certificate") from None
    try:
        if tls.cert is not None:
            context.load_cert_chain(tls.cert, tls.key, _refuse_password)
    except (OSError, ValueError):
        raise _errors.invalid(
            f"{describe('key')}; it must hold the unencrypted PEM key of {label('cert')}"
        ) from None
    return grpc.ssl_channel_credentials(ca, key, cert)
