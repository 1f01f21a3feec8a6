"""The Call stream, which carries many calls at once."""

import functools
import itertools
import queue
import threading
from typing import Any

from sidewarp import _errors, _wire
from sidewarp._call import Call, Cancel, Cancellation, OnAnswer
from sidewarp._grpc.connection import Connection


class CallStream:
    """One RPC. Once it has ended, `failure` says why and every call fails."""

    def __init__(self, connection: Connection) -> None:
        self.failure: _errors.Error | None = None
        self._connection = connection
        self._ids = itertools.count(1)
        self._lock = threading.Lock()
        self._unanswered: dict[int, tuple[Call, OnAnswer]] = {}
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()  # Empty bytes end it.
        self._rpc = connection.invoke("Call", iter(self._outbox.get, b""), None)
        threading.Thread(target=self._read, name="sidewarp-stream", daemon=True).start()

    def send(self, call: Call, body: bytes, on_reply: OnAnswer) -> Cancel:
        """Never blocks. `on_reply` gets the reply of the call's kind."""
        call_id = next(self._ids)
        request = _wire.call_request(call_id, call.deadline, call.FIELD, body)
        with self._lock:
            if self.failure is not None:
                self._raise_failure()
            self._unanswered[call_id] = (call, on_reply)
        self._outbox.put(request)
        return lambda: self._cancel(call_id)

    def end(self) -> None:
        """Sends no more. Takes no lock, so a finalizer may call it."""
        self._outbox.put(b"")

    def _cancel(self, call_id: int) -> None:
        cancel = Cancellation(call_id)
        self._outbox.put(_wire.call_request(next(self._ids), None, cancel.FIELD, cancel.options))

    def _raise_failure(self) -> None:
        assert self.failure is not None
        raise _errors.fresh(self.failure)

    def _answer(self, response: Any) -> None:
        if waiting := self._unanswered.pop(response.id, None):
            call, on_reply = waiting
            on_reply(functools.partial(call.unwrap, response))

    def _read(self) -> None:
        failure = _errors.unavailable("the server has ended the stream")
        try:
            with self._connection.translating_errors():
                for response in self._rpc:
                    self._answer(response)
        except _errors.Error as error:
            failure = error
        with self._lock:
            self.failure = failure
        self.end()
        while self._unanswered:
            _, (_, on_reply) = self._unanswered.popitem()
            on_reply(self._raise_failure)
