"""A KV cache stays with the server that made it."""

from collections.abc import Mapping, Sequence

from sidewarp import _errors
from sidewarp._kv.ledger import Ledger
from sidewarp._server import Server


def owner(caches: Sequence[Ledger], by_address: Mapping[str, Server]) -> Server:
    addresses = sorted({cache.address for cache in caches})
    if not addresses:
        raise _errors.invalid("caches is empty; it must have at least one cache")
    if len(addresses) > 1:
        raise _errors.invalid(
            f"caches are on the servers {', '.join(addresses)}; one call steps caches of one "
            "server, so open them with beside="
        )
    if (server := by_address.get(addresses[0])) is None:
        raise _errors.invalid(
            f"the cache is on {addresses[0]}, where this client has none; use the client that "
            "opened it"
        )
    return server
