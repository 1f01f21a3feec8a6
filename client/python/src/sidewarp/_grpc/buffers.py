"""Buffers that the server holds for us, and moving large tensors in and out of them."""

import concurrent.futures
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import grpc

from sidewarp import _deadlines, _errors, _wire
from sidewarp._endpoint import Endpoint
from sidewarp._grpc.connection import Connection
from sidewarp.v1 import buffer_pb2

_CONNECTIONS = 4
_PIECE_BYTES = 1 << 20

# An offset in a held buffer, and the client's memory for what is there.
Span: TypeAlias = tuple[int, memoryview]


class HeldBuffer:
    """Lasts until `release`, this object's death or the connection's. `deadline` is for getting it.

    gRPC cancels an RPC that nothing refers to any more.
    """

    def __init__(
        self, connection: Connection, request: buffer_pb2.HoldBufferRequest, deadline: float | None
    ) -> None:
        left = _deadlines.seconds_left(deadline)
        self._rpc = connection.invoke("HoldBuffer", request.SerializeToString(), None)
        # The RPC outlives the deadline, so it cannot carry it.
        expiry = threading.Timer(left or 0, self.release)
        try:
            if left is not None:
                expiry.start()
            with connection.translating_errors():
                reply = next(self._rpc, None)
            if reply is None:
                raise _errors.unavailable("the server ended HoldBuffer without a buffer")
        except BaseException:
            self.release()
            _deadlines.seconds_left(deadline)
            raise
        finally:
            expiry.cancel()
        self.id: int = reply.buffer

    def is_held(self) -> bool:
        return bool(self._rpc.is_active())

    def release(self) -> None:
        self._rpc.cancel()


def _shares(spans: Sequence[Span]) -> list[list[Span]]:
    """Cuts `spans` into runs of about equal size, at most one for each connection."""
    share_bytes = max(_PIECE_BYTES, -(-sum(len(data) for _, data in spans) // _CONNECTIONS))
    shares: list[list[Span]] = []
    room = 0
    for offset, data in spans:
        while len(data):
            if room == 0:
                shares.append([])
                room = share_bytes
            size = min(room, len(data))
            shares[-1].append((offset, data[:size]))
            offset, data, room = offset + size, data[size:], room - size
    return shares


def _write(connection: Connection, buffer: int, spans: list[Span], deadline: float | None) -> None:
    def requests() -> Iterator[bytes]:
        for offset, data in spans:
            for start in range(0, len(data), _PIECE_BYTES):
                piece = data[start : start + _PIECE_BYTES]
                head = buffer_pb2.WriteBufferRequest(buffer=buffer, offset=offset + start)
                prefix = _wire.prefix(head.DATA_FIELD_NUMBER, len(piece))
                yield head.SerializeToString() + prefix + piece

    connection.upload("WriteBuffer", requests(), deadline)


def _read(connection: Connection, buffer: int, spans: list[Span], deadline: float | None) -> None:
    for offset, target in spans:
        request = buffer_pb2.ReadBufferRequest(buffer=buffer, offset=offset, size=len(target))
        filled = 0
        with connection.translating_errors():
            for reply in connection.invoke("ReadBuffer", request.SerializeToString(), deadline):
                piece = reply.data
                target[filled : filled + len(piece)] = piece
                filled += len(piece)
        if filled != len(target):
            message = f"ReadBuffer sent {filled} bytes of {len(target)}"
            raise _errors.Error(grpc.StatusCode.DATA_LOSS, message)


class Mover:
    """Fills and fetches held buffers over several connections at once."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._connections = [Connection(endpoint) for _ in range(_CONNECTIONS)]

    def close(self) -> None:
        for connection in self._connections:
            connection.close()

    def write(self, buffer: HeldBuffer, spans: Sequence[Span], deadline: float | None) -> None:
        self._spread(_write, buffer, spans, deadline)

    def read(self, buffer: HeldBuffer, spans: Sequence[Span], deadline: float | None) -> None:
        self._spread(_read, buffer, spans, deadline)

    def _spread(
        self,
        move: Callable[[Connection, int, list[Span], float | None], None],
        buffer: HeldBuffer,
        spans: Sequence[Span],
        deadline: float | None,
    ) -> None:
        # Threads of its own, so that no call waits behind another's transfer. Leaving the block
        # waits for all of them: none may touch the caller's memory after an error is raised.
        with concurrent.futures.ThreadPoolExecutor(_CONNECTIONS, "sidewarp-mover") as threads:
            moves = [
                threads.submit(move, connection, buffer.id, share, deadline)
                for connection, share in zip(self._connections, _shares(spans), strict=False)
            ]
        for done in moves:
            done.result()
