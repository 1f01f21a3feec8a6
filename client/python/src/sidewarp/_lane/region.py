"""One piece of shared memory from the server."""

import contextlib
import mmap
import os
import socket
import time
from typing import NamedTuple

import numpy as np

from sidewarp import _deadlines, _errors
from sidewarp._lane.free_ranges import FreeRanges
from sidewarp.v1 import lane_pb2

_VERSION = 1
_MAX_PACKET_BYTES = 4096
_WELCOME_SECONDS = 60.0  # Pinning gigabytes for a GPU takes seconds.
_BACKLOG_PAUSE_SECONDS = 0.005


def _greet(
    peer: socket.socket, path: str, hello: bytes, deadline: float
) -> tuple[bytes, list[int]]:
    while True:
        peer.settimeout(_deadlines.seconds_left(deadline))
        try:
            peer.connect(path)
            break
        except BlockingIOError:  # The listener's backlog is full.
            time.sleep(_BACKLOG_PAUSE_SECONDS)
    peer.send(hello, socket.MSG_NOSIGNAL)
    packet, descriptors, _, _ = socket.recv_fds(peer, _MAX_PACKET_BYTES, 1)
    peer.settimeout(None)
    return packet, descriptors


class Door(NamedTuple):
    """A lane socket, and the token that every greeting there needs."""

    path: str
    token: str


class Region:
    """Opens a lane at `door`, or with `lane` adds space to that one. Closing `socket` returns it.

    The mapping lasts as long as anything refers to it, so tensors outlive the server.
    """

    def __init__(self, door: Door, size: int, deadline: float | None, lane: int = 0) -> None:
        hello = lane_pb2.LaneHello(version=_VERSION, size=size, lane=lane, token=door.token)
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            deadline = deadline or time.monotonic() + _WELCOME_SECONDS
            welcome = self._map(door.path, hello.SerializeToString(), deadline)
        except BaseException:
            self.socket.close()
            raise
        self.buffer: int = welcome.buffer
        self.size: int = welcome.size
        self.address: int = np.frombuffer(self.memory, np.uint8).ctypes.data
        self.free = FreeRanges(welcome.space_offset, welcome.size)
        self.emptied_at = time.monotonic()

    def _map(self, path: str, hello: bytes, deadline: float) -> lane_pb2.LaneWelcome:
        with contextlib.ExitStack() as cleanup:
            try:
                packet, descriptors = _greet(self.socket, path, hello, deadline)
                for descriptor in descriptors:
                    cleanup.callback(os.close, descriptor)
                welcome: lane_pb2.LaneWelcome = lane_pb2.LaneWelcome.FromString(packet)
                if welcome.HasField("error"):
                    raise _errors.from_message(welcome.error)
                if not descriptors:
                    raise _errors.unavailable(f"the lane at {path} closed without giving memory")
                flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
                self.memory = mmap.mmap(descriptors[0], welcome.size, flags)
            except TimeoutError:
                raise _errors.timed_out() from None
            except (FileNotFoundError, ConnectionRefusedError):
                raise _errors.unavailable(
                    f"no server offers a lane at {path}; start sidewarp-server with --listen "
                    f"unix:{path.removesuffix('.lane')}, or connect with transport='auto'"
                ) from None
            except OSError as error:
                raise _errors.unavailable(f"opening the lane at {path}: {error}") from None
        return welcome
