"""Lays calls out in a lane's memory, and takes their results from it."""

import functools
import itertools
import os
import platform
import queue
import sys
import weakref
from collections.abc import Iterable
from typing import Any

import grpc

from sidewarp import _deadlines, _errors, _wire
from sidewarp._arrays import Array, Tensor
from sidewarp._call import ALIGNMENT, Call, Cancel, Cancellation, OnAnswer, Output, aligned
from sidewarp._lane.layout import Spec, lay_out
from sidewarp._lane.region import Door, Region
from sidewarp._lane.rings import ENTRIES, Rings, Ticket
from sidewarp._lane.routine import Routine
from sidewarp._lane.space import Block, NoSpace, Space
from sidewarp.v1 import call_pb2

_FIRST_REGION_BYTES = 4 << 20
# Each unanswered call owns one of ENTRIES slots for its message, which keeps the rings from
# overflowing. Only a call with hundreds of features, or scores of caches, needs more room.
_SLOT_BYTES = 2048
_MAX_MESSAGE_BYTES = 1 << 20
# Up to this size, copying a tensor is quicker than finding out whether it is in the lane.
_COPY_BYTES = 8 << 10
_CACHED_LAYOUTS = 512
_SHORT_REPLY = 32

_parse = call_pb2.CallResponse.FromString
# Calls of one shape mostly get the same few bytes back, and nothing changes a reply.
_parse_short = functools.lru_cache(_CACHED_LAYOUTS)(_parse)

_open_rings: "weakref.WeakSet[Rings]" = weakref.WeakSet()


def _disown_lanes() -> None:
    for rings in _open_rings:
        rings.disown()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_disown_lanes)


def _response(ticket: Ticket) -> call_pb2.CallResponse:
    answer = ticket.answer
    if isinstance(answer, _errors.Error):
        raise _errors.fresh(answer)
    assert answer is not None
    parse = _parse_short if len(answer) <= _SHORT_REPLY else _parse
    response: call_pb2.CallResponse = parse(answer)
    return response


class _WouldBlock(Exception):
    pass


class _Flight:
    """What a call holds from its making until its completion has been read."""

    __slots__ = ("blocks", "call", "copied_outputs", "slot", "ticket", "views")

    ticket: Ticket
    views: list[Array]  # Those of `copied_outputs` come first.

    def __init__(self, call: Call, slot: int) -> None:
        self.call = call  # Keeps alive the tensors that the server uses in place.
        self.slot = slot
        self.blocks: list[Block] = []
        self.copied_outputs: list[Output] = []


class Lane:
    """Thread-safe. Once `rings.failure` is set, every call fails and a new lane is needed."""

    def __init__(self, door: Door, deadline: float | None) -> None:
        if sys.platform != "linux" or platform.machine() != "x86_64":
            message = "the Python client's lane needs Linux on x86-64"
            raise _errors.Error(grpc.StatusCode.UNIMPLEMENTED, message)
        region = Region(door, _FIRST_REGION_BYTES, deadline)
        self._ids = itertools.count(1)
        start = region.free.take(ENTRIES * _SLOT_BYTES)
        assert start is not None
        # A stack, so that the slots in use stay in the processor's cache. Taking one needs a
        # token from the queue, which can be waited for.
        self._slots = [start + index * _SLOT_BYTES for index in range(ENTRIES)]
        self._tokens: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in self._slots:
            self._tokens.put(None)
        self._lay_out_spare = functools.lru_cache(_CACHED_LAYOUTS)(lay_out)
        self.routines: dict[object, Routine] = {}  # By whatever keys their makers choose.
        self.space = Space(door, region)
        self.rings = Rings(region, on_end=self.space.close)
        _open_rings.add(self.rings)
        weakref.finalize(self, self.rings.hang_up)

    def run(self, call: Call) -> Any:
        flight = self._send(call, 0, True)  # Only a call that may be cancelled needs an id.
        try:
            call.make_results()
            self.rings.wait(flight.ticket, call.deadline)
        except BaseException:
            self._abandon(flight)
            raise
        try:
            return self._collect(flight)
        finally:
            self._retire(flight)

    def repeat(
        self, routine: Routine, head: bytes, inputs: tuple[Array, ...], deadline: float | None
    ) -> "Tensor | None":
        """Runs the request that starts with `head`. Returns None instead of waiting for room."""
        block = self.space.try_borrow_spare()
        if block is None:
            return None
        try:
            self._tokens.get(False)
        except queue.Empty:
            self.space.give_back(block)
            return None
        slot = self._slots.pop()
        ticket = None
        try:
            fields, output = routine.place(block, inputs)
            message = _wire.call_request(0, deadline, routine.field, head + fields)
            ticket = self.rings.publish(message, slot, _SLOT_BYTES)
            array, result = routine.new_result()
            self.rings.wait(ticket, deadline)
            response = _response(ticket)
            if response.HasField("error"):
                raise _errors.from_message(response.error)
            array[...] = output
            return result
        finally:
            if ticket is None or ticket.answer is not None:
                self._free(slot, (block,))
            else:  # The memory stays the server's until the completion.
                self.rings.when_answered(ticket, lambda: self._free(slot, (block,)))

    def start(self, call: Call, on_answer: OnAnswer) -> Cancel | None:
        """Returns None, with nothing started, if that would mean waiting for a slot or space."""
        call_id = next(self._ids)
        try:
            flight = self._send(call, call_id, may_block=False)
        except _WouldBlock:
            return None

        def answer() -> None:
            try:
                on_answer(lambda: self._collect(flight))
            finally:
                self._retire(flight)

        self.rings.when_answered(flight.ticket, answer)
        return lambda: self._cancel(call_id)

    def _cancel(self, call_id: int) -> None:
        # With no slot free, the call just runs to its end.
        self.start(Cancellation(call_id), lambda _: None)

    def _abandon(self, flight: _Flight) -> None:
        """The flight's memory stays the server's until the completion."""
        self.rings.when_answered(flight.ticket, lambda: self._retire(flight))

    def _send(self, call: Call, call_id: int, may_block: bool) -> _Flight:
        try:
            self._tokens.get(may_block, call.deadline and _deadlines.seconds_left(call.deadline))
        except queue.Empty:
            raise (_errors.timed_out() if may_block else _WouldBlock()) from None
        flight = _Flight(call, self._slots.pop())
        try:
            body = call.request(self._place_tensors(flight, may_block))
            message = _wire.call_request(call_id, call.deadline, call.FIELD, body)
            offset, room = flight.slot, _SLOT_BYTES
            if len(message) > room or call.reply_bytes > room:
                size = max(len(message), call.reply_bytes)
                block = self._borrow_message_room(flight, size, may_block)
                offset, room = block.offset, block.size
        except BaseException:
            self._retire(flight)
            raise
        flight.ticket = self.rings.publish(message, offset, room)
        return flight

    def _place_tensors(self, flight: _Flight, may_block: bool) -> bytes:
        """Copies in what is not in the lane already, and returns the request that names it all."""
        call, space = flight.call, self.space
        body = call.options
        specs: list[Spec] = []
        size = 0
        for output in call.outputs:
            if output.on_gpu is not None:
                continue
            nbytes = output.nbytes
            if (
                nbytes > _COPY_BYTES
                and output.array is not None
                and (at := space.find(output.array))
            ):
                body += _wire.placement(output.field, *at, nbytes)
            else:
                flight.copied_outputs.append(output)
                specs.append((output.field, output.dtype, output.shape))
                size += nbytes
        outputs = len(specs)
        copied_inputs = []
        for field, array in call.inputs:
            nbytes = array.nbytes
            if nbytes > _COPY_BYTES and (at := space.find(array)):
                body += _wire.placed_tensor(field, array.dtype, array.shape, *at, nbytes)
            else:
                copied_inputs.append(array)
                specs.append((field, array.dtype, array.shape))
                size += nbytes
        if not specs:
            return body

        size = aligned(size + ALIGNMENT * len(specs))
        block = space.try_borrow(size)
        if block is None:
            if not may_block:
                raise _WouldBlock
            block = space.borrow(size, call.deadline)
        flight.blocks.append(block)
        fields, views = (self._lay_out_spare if block.is_spare else lay_out)(block, outputs, *specs)
        flight.views = views
        for index, array in enumerate(copied_inputs, outputs):
            views[index][...] = array
        return body + fields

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
        call = flight.call
        reply = call.unwrap(_response(flight.ticket))
        call.settle_shapes(reply)
        for index, output in enumerate(flight.copied_outputs):
            output.fill(flight.views[index])
        return call.result(reply)

    def _retire(self, flight: _Flight) -> None:
        self._free(flight.slot, flight.blocks)

    def _free(self, slot: int, blocks: Iterable[Block]) -> None:
        for block in blocks:
            self.space.give_back(block)
        self._slots.append(slot)
        self._tokens.put(None)
