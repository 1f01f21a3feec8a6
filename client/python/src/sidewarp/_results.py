"""What the server says about itself and about a call."""

import dataclasses
from dataclasses import dataclass
from typing import Any, TypeVar

from sidewarp import _arrays
from sidewarp._arrays import Array
from sidewarp._embedding.rows import FORMATS
from sidewarp.v1 import embedding_pb2, service_pb2, tensor_pb2

_T = TypeVar("_T")
_TYPE_NAMES = {number: dtype.name for dtype, number in _arrays.WIRE_TYPES.items()}
_FORMAT_NAMES = {number: name for name, number in FORMATS.items()}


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
    """`skipped_ids` were passed over by `on_bad_id="skip"`, and `unknown_ids` were no keys."""

    skipped_ids: int
    model_version: int
    timing: Timing
    unknown_ids: int


@dataclass(frozen=True)
class UpsertResult:
    """If `repeated`, a write with this token had already been applied, and `new_keys` is 0."""

    model_version: int
    repeated: bool
    new_keys: int
    timing: Timing | None


@dataclass(frozen=True)
class UpdateResult:
    """If `repeated`, a write with this token had already been applied, and the counts are 0."""

    model_version: int
    repeated: bool
    skipped_ids: int
    unknown_ids: int
    timing: Timing | None


@dataclass(frozen=True)
class TableSpec:
    """`dtype` is that of the table's exported rows: uint8 where `format` is a quantised one."""

    name: str
    dtype: str
    rows: int
    dim: int
    format: str
    row_bytes: int
    keyed: bool
    capacity: int
    in_host_memory: bool
    cache_rows: int
    has_moments: bool


@dataclass(frozen=True, eq=False)
class TableData:
    """A table as the server holds it. `put_tables` takes it back as it is."""

    spec: TableSpec
    rows: Array
    keys: Array | None
    moments: Array | None


@dataclass(frozen=True)
class ModelStatus:
    """A set of tables. `version` rises with every load, and `previous_version` may be 0.

    `failure` is empty unless the version is damaged in the server's data folder.
    """

    name: str
    version: int
    device: str
    tables: tuple[TableSpec, ...]
    size_bytes: int
    host_bytes: int
    previous_version: int
    writes: int
    failure: str


@dataclass(frozen=True)
class DeviceStatus:
    """`backend` says which kernels it runs and `reason` why. `failure` is empty while it works.

    `address` is that of its server.
    """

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
    address: str = ""


@dataclass(frozen=True)
class Status:
    """`durable` says whether the server has a data folder.

    Of a list, it covers the servers that answered, and `unreachable` names the others.
    """

    version: str
    devices: tuple[DeviceStatus, ...]
    models: tuple[ModelStatus, ...]
    host_table_bytes: int
    host_table_bytes_limit: int
    durable: bool
    unreachable: tuple[str, ...] = ()


def _convert(result_type: type[_T], message: Any, **converted: object) -> _T:
    fields = dataclasses.fields(result_type)  # type: ignore[arg-type]
    names = (field.name for field in fields if field.name not in converted)
    return result_type(**{name: getattr(message, name) for name in names}, **converted)


def timing(message: tensor_pb2.Timing) -> Timing:
    return _convert(Timing, message)


def lookup_details(reply: embedding_pb2.LookupResponse) -> LookupDetails:
    return _convert(LookupDetails, reply, timing=timing(reply.timing))


def of_write(result_type: type[_T], reply: Any) -> _T:
    spent = timing(reply.timing) if reply.HasField("timing") else None
    return _convert(result_type, reply, timing=spent)


def table_spec(message: embedding_pb2.TableSpec) -> TableSpec:
    return _convert(
        TableSpec,
        message,
        dtype=_TYPE_NAMES.get(message.dtype, "unknown"),
        format=_FORMAT_NAMES.get(message.format, "unknown"),
    )


def model_status(message: embedding_pb2.ModelStatus) -> ModelStatus:
    return _convert(ModelStatus, message, tables=tuple(map(table_spec, message.tables)))


def status(message: service_pb2.GetStatusResponse, address: str) -> Status:
    devices = tuple(_convert(DeviceStatus, device, address=address) for device in message.devices)
    models = tuple(map(model_status, message.models))
    return _convert(Status, message, devices=devices, models=models, unreachable=())
