"""One server. Its models are loaded, described, exported and dropped over gRPC."""

import contextlib
from collections.abc import Iterator
from typing import Any

from sidewarp import _results, _wire
from sidewarp._arrays import Array
from sidewarp._embedding.export import Export, ExportStream
from sidewarp._kv.calls import Create
from sidewarp._kv.leases import Leases
from sidewarp._kv.ledger import Ledger
from sidewarp._results import ModelStatus, Status
from sidewarp._router import Router
from sidewarp._target import Load, Target
from sidewarp.v1 import embedding_pb2


class Server(Target):
    def __init__(self, router: Router) -> None:
        self.route = self.router = router
        self.address = router.address
        self.connection = router.grpc.connection
        self.leases = Leases(router)

    def open(self, deadline: float | None) -> None:
        self.router.open_lane(deadline)

    def has_lanes(self) -> bool:
        return self.router.live_lane() is not None

    def allocate(self, size: int, deadline: float | None) -> Array:
        return self.router.allocate(size, deadline)

    def close(self) -> None:
        try:
            self.leases.release_all()
        finally:
            self.router.close()

    def create_cache(self, call: Create) -> tuple[Leases, Ledger]:
        return self.leases, self.router.run(call)

    def status(self, deadline: float | None) -> Status:
        return _results.status(self.connection.invoke("GetStatus", b"", deadline), self.address)

    def load(self, load: Load, deadline: float | None) -> ModelStatus:
        messages = load.upload.messages(load.head, load.advance)
        return _results.model_status(self.connection.upload("PutTables", messages, deadline).model)

    @contextlib.contextmanager
    def export(
        self, model: str, tables: list[str] | None, deadline: float | None
    ) -> Iterator[Export]:
        with ExportStream(self.connection, model, tables, deadline) as stream:
            yield Export(stream.model, stream.pieces())

    def describe(self, model: str, deadline: float | None) -> ModelStatus:
        request = embedding_pb2.DescribeModelRequest
        return _results.model_status(self._ask(request, deadline, model=model).model)

    def roll_back(self, model: str, version: int | None, deadline: float | None) -> ModelStatus:
        reply = self._ask(
            embedding_pb2.RollBackModelRequest, deadline, model=model, version=version
        )
        return _results.model_status(reply.model)

    def unload(self, model: str, deadline: float | None) -> None:
        self._ask(embedding_pb2.UnloadModelRequest, deadline, model=model)

    def _ask(self, request_type: Any, deadline: float | None, **fields: object) -> Any:
        method = request_type.__name__.removesuffix("Request")
        return self.connection.invoke(method, _wire.serialize(request_type, **fields), deadline)
