"""Lays calls out in a lane's memory, and takes their results from it."""

import itertools
import os
import platform
import queue
import sys
import weakref
from typing import Any

import grpc
import numpy as np

from sidewarp import _deadlines, _errors, _wire
from sidewarp._arrays import Array
from sidewarp._call import ALIGNMENT, Call, Cancel, Cancellation, OnAnswer, Output, aligned
from sidewarp._lane.region import Region
from sidewarp._lane.rings import ENTRIES, Rings, Ticket
from sidewarp._lane.space import Block, NoSpace, Space
from sidewarp.v1 import call_pb2

_FIRST_REGION_BYTES = 4 << 20
# Each unanswered call owns one of ENTRIES slots for its message, which keeps the rings from
# overflowing. Only a lookup of hundreds of features needs more room than that.
_SLOT_BYTES = 2048
_MAX_MESSAGE_BYTES = 1 << 20

_open_rings: "weakref.WeakSet[Rings]" = weakref.WeakSet()


def _disown_lanes() -> None:
    for rings in _open_rings:
        rings.disown()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_disown_lanes)


class _WouldBlock(Exception):
    pass


class _Flight:
    """What a call holds from its making until its completion has been read."""

    __slots__ = ("blocks", "call", "copied_outputs", "id", "slot", "ticket")

    ticket: Ticket

    def __init__(self, call: Call, call_id: int, slot: int) -> None:
        self.call = call  # Keeps alive the tensors that the server uses in place.
        self.id = call_id
        self.slot = slot
        self.blocks: list[Block] = []  # The first holds the tensors that are copied, if any.
        self.copied_outputs: list[tuple[Output, int]] = []  # With their offsets in that block.


class Lane:
    """Thread-safe. Once `rings.failure` is set, every call fails and a new lane is needed."""

    def __init__(self, path: str, deadline: float | None) -> None:
        if sys.platform != "linux" or platform.machine() != "x86_64":
            message = "the Python client's lane needs Linux on x86-64"
            raise _errors.Error(grpc.StatusCode.UNIMPLEMENTED, message)
        region = Region(path, _FIRST_REGION_BYTES, deadline)
        self._ids = itertools.count(1)
        self._slots: queue.SimpleQueue[int] = queue.SimpleQueue()
        start = region.free.take(ENTRIES * _SLOT_BYTES)
        assert start is not None
        for index in range(ENTRIES):
            self._slots.put(start + index * _SLOT_BYTES)
        self.space = Space(path, region)
        self.rings = Rings(region, on_end=self.space.close)
        _open_rings.add(self.rings)
        weakref.finalize(self, self.rings.hang_up)

    def run(self, call: Call) -> Any:
        flight = self._send(call, may_block=True)
        try:
            self.rings.wait(flight.ticket, call.deadline)
        except BaseException:
            self._abandon(flight)
            raise
        try:
            return self._collect(flight)
        finally:
            self._retire(flight)

    def start(self, call: Call, on_answer: OnAnswer) -> Cancel | None:
        """Returns None, with nothing started, if that would mean waiting for a slot or space."""
        try:
            flight = self._send(call, may_block=False)
        except _WouldBlock:
            return None

        def answer() -> None:
            try:
                on_answer(lambda: self._collect(flight))
            finally:
                self._retire(flight)

        self.rings.when_answered(flight.ticket, answer)
        call_id = flight.id
        return lambda: self._cancel(call_id)

    def _cancel(self, call_id: int) -> None:
        # With no slot free, the call just runs to its end.
        self.start(Cancellation(call_id), lambda _: None)

    def _abandon(self, flight: _Flight) -> None:
        """The flight's memory stays the server's until the completion."""
        self.rings.when_answered(flight.ticket, lambda: self._retire(flight))

    def _send(self, call: Call, may_block: bool) -> _Flight:
        try:
            slot = self._slots.get(may_block, _deadlines.seconds_left(call.deadline))
        except queue.Empty:
            raise (_errors.timed_out() if may_block else _WouldBlock()) from None
        flight = _Flight(call, next(self._ids), slot)
        try:
            body = self._place_tensors(flight, may_block)
            message = _wire.call_request(flight.id, call.deadline, call.FIELD, body)
            offset, room = slot, _SLOT_BYTES
            if len(message) > room:
                _, offset, room = self._borrow_message_room(flight, len(message), may_block)
        except BaseException:
            self._retire(flight)
            raise
        flight.ticket = self.rings.publish(message, offset, room)
        return flight

    def _place_tensors(self, flight: _Flight, may_block: bool) -> bytes:
        """Copies in what is not in the lane already, and returns the request that names it all."""
        call, space = flight.call, self.space
        body = call.options
        size = 0
        # Outputs first: their sizes vary least, so their encoded placements stay cached.
        for output in call.outputs:
            if output.on_gpu is not None:
                continue
            if output.array is not None and (found := space.find(output.array)):
                body += _wire.placement(output.field, found[0].buffer, found[1], output.nbytes)
            else:
                flight.copied_outputs.append((output, size))
                size += aligned(output.nbytes)
        copied_inputs: list[tuple[int, Array, int]] = []
        for field, array in call.inputs:
            if space.has_tensors and (found := space.find(array)):
                where = (found[0].buffer, found[1], array.nbytes)
                body += _wire.placed_tensor(field, array.dtype, array.shape, *where)
            else:
                copied_inputs.append((field, array, size))
                size += aligned(array.nbytes)
        if not (copied_inputs or flight.copied_outputs):
            return body

        size = size or ALIGNMENT
        block = space.try_borrow(size)
        if block is None:
            if not may_block:
                raise _WouldBlock
            block = space.borrow(size, call.deadline)
        flight.blocks.append(block)
        region, start, _ = block
        for output, offset in flight.copied_outputs:
            body += _wire.placement(output.field, region.buffer, start + offset, output.nbytes)
        for field, array, offset in copied_inputs:
            dtype, shape, offset = array.dtype, array.shape, start + offset
            np.ndarray(shape, dtype, region.memory, offset)[...] = array
            body += _wire.placed_tensor(field, dtype, shape, region.buffer, offset, array.nbytes)
        return body

    def _borrow_message_room(self, flight: _Flight, size: int, may_block: bool) -> Block:
        fits = size <= _MAX_MESSAGE_BYTES
        block = self.space.try_borrow(aligned(size), first_region_only=True) if fits else None
        if block is None:
            if not may_block:
                raise _WouldBlock
            raise NoSpace(f"the lane has no room for a request of {size} bytes")
        flight.blocks.append(block)
        return block

    def _collect(self, flight: _Flight) -> Any:
        call, answer = flight.call, flight.ticket.answer
        if isinstance(answer, _errors.Error):
            raise _errors.fresh(answer)
        reply = call.unwrap(call_pb2.CallResponse.FromString(answer))
        call.settle_shapes(reply)
        for output, offset in flight.copied_outputs:
            region, start, _ = flight.blocks[0]
            output.fill(region.memory, start + offset)
        return call.result(reply)

    def _retire(self, flight: _Flight) -> None:
        for block in flight.blocks:
            self.space.give_back(block)
        self._slots.put(flight.slot)
