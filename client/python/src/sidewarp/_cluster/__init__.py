"""Many servers behind one client, by the rules of docs/many-servers.md."""

import os
from collections.abc import Sequence

from sidewarp import _endpoint, _errors
from sidewarp._cluster import balanced
from sidewarp._cluster.server_list import ServerList
from sidewarp._router import Router
from sidewarp._server import Server
from sidewarp._target import Target


def default_address() -> str:
    return os.environ.get("SIDEWARP_ADDRESS") or "127.0.0.1:7410"


def target_of(
    address: str | Sequence[str] | None,
    transport: str,
    cuda_ipc: bool,
    token: str | None,
    tls: _endpoint.Tls | None,
) -> Target:
    """Takes the arguments of `connect`."""
    addresses = _addresses(default_address() if address is None else address)
    settings = _endpoint.settings(token, tls)
    if balanced.is_name(addresses[0]):
        return balanced.BalancedName(settings.at(addresses[0]), transport, cuda_ipc)
    servers = [Server(Router(settings.at(each), transport, cuda_ipc)) for each in addresses]
    return servers[0] if len(servers) == 1 else ServerList(servers)


def _split_at_commas(text: str) -> list[str]:
    """As the C++ client does. A socket's path with a comma stays whole, to be refused as one."""
    pieces = text.split(",")
    is_list = len(pieces) > 1 and all(":" in piece for piece in pieces)
    if text.startswith(("ipv4:", "ipv6:")) or (text.startswith("unix:") and not is_list):
        return [text]
    return [piece.strip() for piece in pieces]


def _addresses(given: object) -> list[str]:
    listed = _split_at_commas(given) if isinstance(given, str) else given
    if not (
        isinstance(listed, Sequence)
        and listed
        and all(isinstance(each, str) and each for each in listed)
    ):
        raise _errors.invalid(
            f"address is {given!r}; it must be 'host:port', 'unix:PATH', a list of those, or a "
            "balanced name such as 'dns:///host:port'"
        )
    for each in listed:
        _refuse_misspelling(each)
        if each.startswith("unix:") and "," in each:
            raise _errors.invalid(
                f"address has {each!r}; a socket's path must have no comma, since gRPC would "
                "split it there"
            )
        if listed.count(each) > 1:
            raise _errors.invalid(f"address has {each!r} twice; a list names each server once")
        if len(listed) > 1 and balanced.is_name(each):
            raise _errors.invalid(
                f"address has the balanced name {each!r}; each item of a list must be one server"
            )
    return list(listed)


def _refuse_misspelling(address: str) -> None:
    """gRPC would take these for names of hosts, and report that it cannot resolve them."""
    if address.startswith(("/", "./", "../")):
        raise _errors.invalid(f"address is {address!r}; a socket's is 'unix:{address}'")
    scheme, _, rest = address.partition("://")
    if scheme in ("http", "https", "grpc", "grpcs", "tcp") and rest:
        raise _errors.invalid(
            f"address is {address!r}; it must be 'host:port' without {scheme}://, and TLS is "
            "turned on by tls="
        )
