"""Client for Sidewarp, a server for attention and embedding lookups.

with sidewarp.connect("127.0.0.1:7410") as sw:
    out = sw.attention(q, k, v, causal=True)
"""

from sidewarp import aio
from sidewarp._client import Client, connect
from sidewarp._errors import Error
from sidewarp._kv.cache import KvCache
from sidewarp._merge import merge
from sidewarp._results import DeviceStatus, LookupDetails, ModelStatus, Status, TableSpec, Timing

__all__ = [
    "Client",
    "DeviceStatus",
    "Error",
    "KvCache",
    "LookupDetails",
    "ModelStatus",
    "Status",
    "TableSpec",
    "Timing",
    "aio",
    "connect",
    "merge",
]
