"""What the client knows of a cache.

Its lengths are the truth: they count the tokens of the calls that the caller saw succeed. The
server's layer is longer if an append took place whose answer was lost. Each step states its length,
so the next one finds that out, rolls the layer back and goes again.
"""

import grpc

from sidewarp import _arrays, _errors
from sidewarp.v1 import kv_cache_pb2

_TYPES = {number: dtype for dtype, number in _arrays.WIRE_TYPES.items()}


class Ledger:
    """The cache is released when this dies, so a call keeps it until its end."""

    def __init__(self, info: kv_cache_pb2.KvCacheInfo) -> None:
        self.id: bytes = info.id
        self.spec = info.spec
        self.device: str = info.device
        self.address = ""  # Of its server, once its lease is being kept.
        self.dtype = _TYPES[info.spec.dtype]
        self.value_dim: int = info.spec.value_dim
        self.lengths: list[int] = list(info.lengths)
        # By layer, the one call that may change it. `setdefault` is atomic, so there is no lock.
        self.owners: dict[int, object] = {}

    def length(self, layer: int) -> int:
        try:
            if layer >= 0:
                return self.lengths[layer]
        except (IndexError, TypeError):
            pass
        last = len(self.lengths) - 1
        raise _errors.invalid(f"layer is {layer!r}; it must be a whole number from 0 to {last}")

    def claim(self, layer: int, owner: object) -> bool:
        return self.owners.setdefault(layer, owner) is owner

    def release(self, layer: int, owner: object) -> None:
        if self.owners.get(layer) is owner:
            del self.owners[layer]


def busy(layer: int) -> _errors.Error:
    return _errors.Error(
        grpc.StatusCode.ABORTED,
        f"layer is {layer}, which another call is changing; wait for that call to end",
    )
