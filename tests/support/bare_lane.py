"""A lane without our client, as docs/lane-protocol.md describes it. One call at a time."""

import mmap
import os
import socket
import struct

from sidewarp.v1 import call_pb2, lane_pb2

from support.server import wait_until

_ROOM = 4096


class BareLane:
    """Says hello with `fields`. The answer is `welcome`."""

    def __init__(self, server, **fields):
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.settimeout(60)
        self._socket.connect(f"{server.unix_address.removeprefix('unix:')}.lane")
        hello = lane_pb2.LaneHello(**{"version": 1, "size": _ROOM} | fields)
        self._socket.send(hello.SerializeToString())
        packet, files, _, _ = socket.recv_fds(self._socket, 4096, 1)
        self.welcome = lane_pb2.LaneWelcome.FromString(packet)
        self.memory = mmap.mmap(files[0], self.welcome.size) if files else None
        for file in files:
            os.close(file)
        self._calls = 0

    def call(self, request):
        message, offset = request.SerializeToString(), self.welcome.space_offset
        entry = self._calls % 256 * 16
        self._calls += 1
        self.memory[offset : offset + len(message)] = message
        struct.pack_into("<QII", self.memory, 4096 + entry, offset, len(message), _ROOM)
        self.memory[0:4] = struct.pack("<I", self._calls)
        self._socket.send(b"\0")
        wait_until(lambda: struct.unpack_from("<I", self.memory, 128) == (self._calls,))
        (size,) = struct.unpack_from("<I", self.memory, 8192 + entry + 8)
        return call_pb2.CallResponse.FromString(self.memory[offset : offset + size])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.memory is not None:
            self.memory.close()
        self._socket.close()
