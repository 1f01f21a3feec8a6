"""Chooses how a call travels over gRPC: as an RPC, on the stream, or through a held buffer."""

import concurrent.futures
import itertools
import operator
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from sidewarp import _arrays, _deadlines, _errors, _wire
from sidewarp._call import Call, Cancel, OnAnswer, Output, aligned
from sidewarp._endpoint import Endpoint
from sidewarp._grpc.buffers import HeldBuffer, Mover
from sidewarp._grpc.connection import Connection
from sidewarp._grpc.stream import CallStream
from sidewarp.v1 import buffer_pb2


def _inline_body(call: Call) -> bytes:
    parts = (part for field, array in call.inputs for part in _wire.inline_tensor(field, array))
    return b"".join([call.options, *parts])


def _host_outputs(call: Call) -> list[Output]:
    return [output for output in call.outputs if output.on_gpu is None]


def _inline_result(call: Call, reply: Any) -> Any:
    call.settle_shapes(reply)
    for output in _host_outputs(call):
        output.fill(operator.attrgetter(output.name)(reply).data)
    return call.result(reply)


class GrpcTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self.connection = Connection(endpoint)
        self._endpoint = endpoint
        self._lock = threading.Lock()
        self._closed = False
        self._stream: CallStream | None = None
        self._end_stream: Callable[[], object] = lambda: None
        self._mover: Mover | None = None

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self.connection.close()
        if self._mover is not None:
            self._mover.close()

    def run(self, call: Call) -> Any:
        if call.is_small():
            return _inline_result(call, self._exchange(call, _inline_body(call)))
        return self._run_through_buffer(call)

    def start(self, call: Call, on_answer: OnAnswer) -> Cancel:
        """Starts a small call without blocking."""

        def on_reply(reply: Callable[[], Any]) -> None:
            on_answer(lambda: _inline_result(call, reply()))

        body = call.request(_inline_body(call))
        if not self._endpoint.balanced:
            return self._open_stream().send(call, body, on_reply)
        # A stream would stay with one server.
        rpc = self.connection.start(call.RPC, body, call.deadline)
        rpc.add_done_callback(lambda done: on_reply(lambda: self.connection.finish(done)))
        cancel: Cancel = rpc.cancel
        return cancel

    def _open_stream(self) -> CallStream:
        with self._lock:
            if self._stream is None or self._stream.failure is not None:
                self._end_stream()  # A finalizer keeps its stream until it has run.
                self._stream = CallStream(self.connection)
                self._end_stream = weakref.finalize(self, self._stream.end)
            return self._stream

    def _open_mover(self) -> Mover:
        with self._lock:
            if self._closed:
                raise _errors.closed()
            if self._mover is None:
                self._mover = Mover(self._endpoint)
            return self._mover

    def _exchange(self, call: Call, body: bytes) -> Any:
        body = call.request(body)
        if not call.lent:
            return self.connection.invoke(call.RPC, body, call.deadline)
        # An RPC that times out does not tell when the server lets go of lent memory. The stream
        # always answers, and keeps the call until then.
        answer: concurrent.futures.Future[Callable[[], Any]] = concurrent.futures.Future()
        self._open_stream().send(call, body, answer.set_result)
        try:
            return answer.result(_deadlines.seconds_left(call.deadline))()
        except concurrent.futures.TimeoutError:
            raise _errors.timed_out() from None

    def _run_through_buffer(self, call: Call) -> Any:
        outputs = _host_outputs(call)
        sizes = [array.nbytes for _, array in call.inputs] + [output.nbytes for output in outputs]
        *starts, total = itertools.accumulate(map(aligned, sizes), initial=0)
        placed_inputs = list(zip(starts, call.inputs, strict=False))
        placed_outputs = list(zip(starts[len(call.inputs) :], outputs, strict=True))

        mover = self._open_mover()
        request = buffer_pb2.HoldBufferRequest(size=total)
        buffer = HeldBuffer(self.connection, request, call.deadline)
        try:
            spans = [(start, _arrays.as_bytes(array)) for start, (_, array) in placed_inputs]
            mover.write(buffer, spans, call.deadline)
            body = call.options
            for start, (field, array) in placed_inputs:
                where = (buffer.id, start, array.nbytes)
                body += _wire.placed_tensor(field, array.dtype, array.shape, *where)
            for start, output in placed_outputs:
                body += _wire.placement(output.field, buffer.id, start, output.nbytes)
            reply = self._exchange(call, body)
            call.settle_shapes(reply)
            for start, output in placed_outputs:
                _fetch(mover, buffer, start, output, call.deadline)
        finally:
            buffer.release()
        return call.result(reply)


def _fetch(
    mover: Mover, buffer: HeldBuffer, start: int, output: Output, deadline: float | None
) -> None:
    if output.array is None:
        output.array = np.empty(output.shape, output.dtype)
    in_place = output.array.flags.c_contiguous
    target = _arrays.as_bytes(output.array if in_place else np.empty(output.nbytes, np.uint8))
    mover.read(buffer, [(start, target)], deadline)
    if not in_place:
        output.fill(target)
