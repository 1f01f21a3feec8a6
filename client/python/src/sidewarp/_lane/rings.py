"""A lane's two rings: publishing requests, and waiting for their completions.

Python has no fences. On x86-64 stores are seen in order and so are loads, which covers the rings,
and taking or releasing a lock is the full fence that the sleep flags need.
"""

import contextlib
import socket
import struct
import threading
import time
from collections.abc import Callable

from sidewarp import _deadlines, _errors
from sidewarp._lane.region import Region
from sidewarp._lane.spinner import Spinner

ENTRIES = 256

# Indices of 32-bit words, and then byte offsets.
_REQUESTS, _COMPLETIONS, _SERVER_SLEEPS, _CLIENT_SLEEPS = 0, 32, 64, 96
_REQUEST_RING, _COMPLETION_RING = 4096, 8192
_ENTRY = struct.Struct("<QII")
_COUNTER_MASK = 2**32 - 1


class Ticket:
    """A published request. It ends with the bytes of its CallResponse, or the lane's failure."""

    __slots__ = ("action", "answer")

    def __init__(self) -> None:
        self.answer: bytes | _errors.Error | None = None
        self.action: Callable[[], object] | None = None


class Rings:
    """Thread-safe. Any thread that looks at the completion ring ends the tickets it finds there.

    A watcher thread sleeps on the socket. It does that for callers who have stopped spinning, and
    it hears at once of the server's death.
    """

    def __init__(self, region: Region, on_end: Callable[[], None]) -> None:
        self.failure: _errors.Error | None = None
        self._memory = region.memory
        self._socket = region.socket
        self._words = memoryview(region.memory)[:_REQUEST_RING].cast("I")
        self._lock = threading.Lock()
        # One is enough: more would only take the interpreter from each other.
        self._spinner = Spinner()
        self._spinning = threading.Lock()
        self._published = 0
        self._reaped = 0
        self._tickets: dict[int, Ticket] = {}  # By the offset of their message.
        self._watched = 0  # How many of them have an action.
        self._on_end = on_end
        threading.Thread(target=self._watch, name="sidewarp-lane", daemon=True).start()

    def close(self) -> None:
        self._fail(_errors.closed())
        self.hang_up()

    def hang_up(self) -> None:
        """Makes the watcher end the lane. Takes no lock, so a finalizer may call it."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def disown(self) -> None:
        """In a forked child: leaves the lane to the parent."""
        self.failure = _errors.unavailable("the lane belongs to the parent process")
        self._socket.close()

    def publish(self, message: bytes, offset: int, room: int) -> Ticket:
        """The caller keeps at most ENTRIES tickets unanswered."""
        ticket = Ticket()
        words = self._words
        size = len(message)
        with self._lock:
            if self.failure is not None:
                ticket.answer = self.failure
                return ticket
            self._memory[offset : offset + size] = message
            position = _REQUEST_RING + _ENTRY.size * (self._published % ENTRIES)
            _ENTRY.pack_into(self._memory, position, offset, size, room)
            self._tickets[offset] = ticket
            words[_REQUESTS] = self._published = (self._published + 1) & _COUNTER_MASK
        if words[_SERVER_SLEEPS]:
            words[_SERVER_SLEEPS] = 0
            # A full socket holds wake-ups already, and the watcher deals with a closed one.
            with contextlib.suppress(OSError):
                self._socket.send(b"\0", socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
        return ticket

    def wait(self, ticket: Ticket, deadline: float | None) -> None:
        if self._spinning.acquire(False):
            try:
                since = time.monotonic()
                seen = self._reaped
                while ticket.answer is None and self._spinner.until_changed(
                    self._words, _COMPLETIONS, seen, since
                ):
                    seen = self._reap()
            finally:
                self._spinning.release()
        if ticket.answer is None:
            answered = threading.Lock()
            answered.acquire()
            self.when_answered(ticket, answered.release)
            _deadlines.acquire(answered, deadline)

    def when_answered(self, ticket: Ticket, action: Callable[[], object]) -> None:
        """Runs `action` then, on some thread, instead of any earlier one that has not run."""
        with self._lock:
            waiting = ticket.answer is None
            if waiting:
                self._watched += ticket.action is None
                ticket.action = action
                self._words[_CLIENT_SLEEPS] = 1
        if waiting:
            self._reap()
        else:
            action()

    def _reap(self) -> int:
        """Returns the count of completions that it saw."""
        actions = []
        with self._lock:
            completed = self._words[_COMPLETIONS]
            while self._reaped != completed and self.failure is None:
                position = _COMPLETION_RING + _ENTRY.size * (self._reaped % ENTRIES)
                offset, size, _ = _ENTRY.unpack_from(self._memory, position)
                ticket = self._tickets.pop(offset)
                ticket.answer = self._memory[offset : offset + size]
                self._reaped = (self._reaped + 1) & _COUNTER_MASK
                if ticket.action is not None:
                    self._watched -= 1
                    actions.append(ticket.action)
                    ticket.action = None
        for action in actions:
            action()
        return completed

    def _watch(self) -> None:
        try:
            with contextlib.suppress(OSError):
                while self._socket.recv(1):
                    self._reap()
                    with self._lock:
                        self._words[_CLIENT_SLEEPS] = int(self._watched > 0)
                    self._reap()
            self._reap()
        finally:
            self._fail(_errors.unavailable("the server has closed the lane"))
            self._socket.close()

    def _fail(self, failure: _errors.Error) -> None:
        with self._lock:
            if self.failure is not None:
                return
            self.failure = failure
            tickets, self._tickets = self._tickets.values(), {}
            for ticket in tickets:
                ticket.answer = failure
        self._on_end()
        for ticket in tickets:
            if ticket.action is not None:
                ticket.action()
