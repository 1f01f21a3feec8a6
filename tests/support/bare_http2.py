"""As much of HTTP/2 as it takes to be a client that gRPC's own would never be."""

import socket
import struct

DATA, HEADERS, RESET, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
_ACK, _END_HEADERS = 1, 4
_FIRST_WINDOW = 65535


class BareHttp2:
    """`settings` are the server's first."""

    def __init__(self, server):
        host, port = server.address.split(":")
        self._socket = socket.create_connection((host, int(port)), timeout=60)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._file = self._socket.makefile("rb")
        self._socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self.send(SETTINGS, b"")
        self.settings = dict(struct.iter_unpack(">HI", self.receive()[2]))
        self.send(SETTINGS, b"", flags=_ACK)

    def send(self, kind, payload, *, flags=0, stream=0):
        head = len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4)
        self._socket.sendall(head + payload)

    def receive(self):
        """The next frame's kind, stream and payload."""
        head = self._file.read(9)
        if len(head) < 9:
            raise ConnectionResetError
        return head[3], int.from_bytes(head[5:]), self._file.read(int.from_bytes(head[:3]))

    def send_most_of_a_message(self, path, size):
        """Stops a byte short, or when the server ends the RPC or grants nothing for a while."""
        headers = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "test"}
        headers |= {"content-type": "application/grpc", "te": "trailers"}
        literals = (f"\0{len(k):c}{k}{len(v):c}{v}".encode() for k, v in headers.items())
        self.send(HEADERS, b"".join(literals), flags=_END_HEADERS, stream=1)
        self.send(DATA, b"\0" + size.to_bytes(4), stream=1)
        initial_window_size = 4
        windows = [_FIRST_WINDOW - 5, self.settings.get(initial_window_size, _FIRST_WINDOW) - 5]
        self._socket.settimeout(0.1)
        while size > 1:
            if (piece := min(size - 1, 1 << 14, *windows)) > 0:
                self.send(DATA, bytes(piece), stream=1)
                size, windows = size - piece, [window - piece for window in windows]
                continue
            kind, stream, payload = self.receive()
            if kind in (HEADERS, RESET, GOAWAY):
                return
            if kind == WINDOW_UPDATE:
                windows[stream] += int.from_bytes(payload)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
        self._socket.close()
