"""What a client talks to: one server, a list of them, or a balanced name."""

import abc
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from sidewarp._arrays import Array
from sidewarp._call import Call
from sidewarp._embedding.export import Export
from sidewarp._embedding.upload import Upload
from sidewarp._results import ModelStatus, Status

if TYPE_CHECKING:
    from sidewarp._kv.calls import Create
    from sidewarp._kv.leases import Leases
    from sidewarp._kv.ledger import Ledger

ShardBy = Literal["auto", "table", "rows", "replicate"]


class Route(Protocol):
    """Takes calls to where they belong."""

    def run(self, call: Call) -> Any: ...
    def submit(self, call: Call) -> Future[Any]: ...


@dataclass(frozen=True)
class Load:
    model: str
    head: bytes  # The first PutTablesRequest, less its tables and its shard.
    upload: Upload
    shard_by: ShardBy
    keep_previous: bool
    advance: Callable[[int], object]  # Takes the size of each piece of `upload` that is sent.


class Target(abc.ABC):
    """Thread-safe. Making one touches no socket. `Client` documents the methods."""

    route: Route

    def open(self, deadline: float | None) -> None:  # noqa: B027
        """Opens the lanes that there are."""

    def has_lanes(self) -> bool:
        return False

    def allocate(self, size: int, deadline: float | None) -> Array:
        return np.empty(size, np.uint8)

    @abc.abstractmethod
    def close(self) -> None: ...

    @abc.abstractmethod
    def create_cache(self, call: "Create") -> "tuple[Leases, Ledger]": ...

    @abc.abstractmethod
    def status(self, deadline: float | None) -> Status: ...

    @abc.abstractmethod
    def load(self, load: Load, deadline: float | None) -> ModelStatus: ...

    @abc.abstractmethod
    def export(
        self, model: str, tables: list[str] | None, deadline: float | None
    ) -> AbstractContextManager[Export]: ...

    @abc.abstractmethod
    def describe(self, model: str, deadline: float | None) -> ModelStatus: ...

    @abc.abstractmethod
    def roll_back(self, model: str, version: int | None, deadline: float | None) -> ModelStatus: ...

    @abc.abstractmethod
    def unload(self, model: str, deadline: float | None) -> None: ...
