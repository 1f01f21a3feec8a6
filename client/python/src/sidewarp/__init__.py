"""Client for Sidewarp, a server for attention and embedding lookups.

with sidewarp.connect("127.0.0.1:7410") as sw:
    out = sw.attention(q, k, v, causal=True)
"""

from sidewarp import aio
from sidewarp._client import Client, connect
from sidewarp._embedding.bags import KeptIds
from sidewarp._embedding.keys import word_keys
from sidewarp._embedding.rows import Zeros
from sidewarp._endpoint import Tls
from sidewarp._errors import Error
from sidewarp._files.text_layout import TextFormat
from sidewarp._kv.cache import KvCache
from sidewarp._merge import merge
from sidewarp._results import (
    DeviceStatus,
    LookupDetails,
    ModelStatus,
    Status,
    TableData,
    TableSpec,
    Timing,
    UpdateResult,
    UpsertResult,
)

__all__ = [
    "Client",
    "DeviceStatus",
    "Error",
    "KeptIds",
    "KvCache",
    "LookupDetails",
    "ModelStatus",
    "Status",
    "TableData",
    "TableSpec",
    "TextFormat",
    "Timing",
    "Tls",
    "UpdateResult",
    "UpsertResult",
    "Zeros",
    "aio",
    "connect",
    "merge",
    "word_keys",
]
