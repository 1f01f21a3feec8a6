"""What the server says about itself and about a call."""

import dataclasses
from dataclasses import dataclass
from typing import Any, TypeVar

from sidewarp import _arrays
from sidewarp.v1 import embedding_pb2, service_pb2, tensor_pb2

_T = TypeVar("_T")
_TYPE_NAMES = {number: dtype.name for dtype, number in _arrays.WIRE_TYPES.items()}


@dataclass(frozen=True)
class Timing:
    """Where a call's time went in the server. Copy and kernel times are its whole launch's."""

    queue_nanos: int
    copy_nanos: int
    kernel_nanos: int
    total_nanos: int
    requests_in_launch: int
    device: str


@dataclass(frozen=True)
class LookupDetails:
    """`skipped_ids` counts the ids that `on_bad_id="skip"` passed over."""

    skipped_ids: int
    model_version: int
    timing: Timing


@dataclass(frozen=True)
class TableSpec:
    name: str
    dtype: str
    rows: int
    dim: int


@dataclass(frozen=True)
class ModelStatus:
    """A set of tables. `version` rises with every load into one server process."""

    name: str
    version: int
    device: str
    tables: tuple[TableSpec, ...]
    size_bytes: int


@dataclass(frozen=True)
class DeviceStatus:
    """`backend` says which kernels it runs and `reason` why. `failure` is empty while it works."""

    name: str
    model: str
    backend: str
    reason: str
    failure: str
    queued_requests: int
    table_bytes: int
    table_bytes_limit: int
    launched_requests: int
    launches: int
    kv_page_bytes: int
    kv_pages_used: int
    kv_pages_free: int
    kv_caches: int


@dataclass(frozen=True)
class Status:
    version: str
    devices: tuple[DeviceStatus, ...]
    models: tuple[ModelStatus, ...]


def _convert(result_type: type[_T], message: Any, **converted: object) -> _T:
    fields = dataclasses.fields(result_type)  # type: ignore[arg-type]
    return result_type(**{field.name: getattr(message, field.name) for field in fields} | converted)


def timing(message: tensor_pb2.Timing) -> Timing:
    return _convert(Timing, message)


def model_status(message: embedding_pb2.ModelStatus) -> ModelStatus:
    tables = (
        _convert(TableSpec, table, dtype=_TYPE_NAMES.get(table.dtype, "unknown"))
        for table in message.tables
    )
    return _convert(ModelStatus, message, tables=tuple(tables))


def status(message: service_pb2.GetStatusResponse) -> Status:
    devices = tuple(_convert(DeviceStatus, device) for device in message.devices)
    return Status(message.version, devices, tuple(map(model_status, message.models)))
