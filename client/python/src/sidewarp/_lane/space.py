"""A lane's tensor space, which grows by added regions and gives them back."""

import collections
import threading
import time
import weakref
from dataclasses import dataclass

import grpc
import numpy as np

from sidewarp import _deadlines, _errors
from sidewarp._arrays import Array
from sidewarp._call import ALIGNMENT, PLACEMENT_ALIGNMENT, aligned
from sidewarp._lane.region import Door, Region

_MIN_ADDED_BYTES = 16 << 20
# Pinning memory is slow, so an empty region waits this long for the next large call.
_IDLE_SECONDS = 2.0
# The server frees what we give back a moment later, and may refuse more until then.
_SETTLE_SECONDS = 0.5
_PAUSE_SECONDS = 0.005
# Kept ready for small calls, which then need neither the lock nor the allocator.
_SPARES = 8
SPARE_BYTES = 64 << 10


class NoSpace(_errors.Error):
    """The lane cannot carry the call, though gRPC might."""

    def __init__(self, message: str) -> None:
        super().__init__(grpc.StatusCode.RESOURCE_EXHAUSTED, message)


@dataclass(eq=False, slots=True)
class Block:
    region: Region
    offset: int
    size: int
    is_spare: bool = False  # One of the few that last as long as the lane.


class Space:
    """Thread-safe. Calls borrow blocks for a moment; tensors from `empty` keep theirs."""

    def __init__(self, door: Door, first: Region) -> None:
        self._door = door
        self._regions = [first]  # Replaced, never changed, so that `find` needs no lock.
        self._lock = threading.Lock()
        self._growing = threading.Lock()
        self._timers = _deadlines.Timers()
        self._closed = False
        self._borrowed = 0
        self._trimmed_at = 0.0
        # A tensor can die on any thread at any time, also on one that holds the lock.
        self._dead: collections.deque[Block] = collections.deque()
        start = first.free.take(_SPARES * SPARE_BYTES)
        assert start is not None
        self._spares = [
            Block(first, start + index * SPARE_BYTES, SPARE_BYTES, is_spare=True)
            for index in range(_SPARES)
        ]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._drop(self._regions[1:])

    def try_borrow(self, size: int, first_region_only: bool = False) -> Block | None:
        """`size` is aligned and above 0. The block may be larger."""
        if size <= SPARE_BYTES and (spare := self.try_borrow_spare()) is not None:
            return spare
        return self._allocate(size, first_region_only)

    def try_borrow_spare(self) -> Block | None:
        try:
            return self._spares.pop()
        except IndexError:
            return None

    def _allocate(self, size: int, first_region_only: bool = False) -> Block | None:
        with self._lock:
            while self._dead:
                self._free(self._dead.popleft())
            for region in self._regions:
                offset = region.free.take(size)
                if offset is not None:
                    self._borrowed += 1
                    return Block(region, offset, size)
                if first_region_only:
                    break
        return None

    def borrow(self, size: int, deadline: float | None) -> Block:
        """Grows the space if need be. At the server's limit, waits if other calls hold enough."""
        while True:
            _deadlines.acquire(self._growing, deadline)
            try:
                may_improve = self._borrowed > 0 and size < sum(r.size for r in self._regions)
                return self._allocate(size) or self._grow(size, deadline)
            except _errors.Error as error:
                if error.code != grpc.StatusCode.RESOURCE_EXHAUSTED:
                    raise
                if not may_improve and time.monotonic() > self._trimmed_at + _SETTLE_SECONDS:
                    raise NoSpace(error.message) from None
            finally:
                self._growing.release()
            time.sleep(_PAUSE_SECONDS)

    def give_back(self, block: Block) -> None:
        if block.is_spare:
            self._spares.append(block)
            return
        with self._lock:
            self._borrowed -= 1
            self._free(block)

    def empty(self, size: int, deadline: float | None) -> Array:
        """Bytes that come back when the last view of them dies."""
        block = self.borrow(max(aligned(size), ALIGNMENT), deadline)
        with self._lock:
            self._borrowed -= 1
        array = np.frombuffer(block.region.memory, np.uint8, size, block.offset)
        weakref.finalize(array, self._dead.append, block)
        return array

    def find(self, array: Array) -> tuple[int, int] | None:
        """The buffer and offset of `array`, if the server can use it there."""
        flags = array.flags
        if flags.owndata or not flags.c_contiguous:
            return None
        address = array.ctypes.data
        for region in self._regions:
            offset = address - region.address
            if 0 <= offset < region.size and offset % PLACEMENT_ALIGNMENT == 0:
                return region.buffer, offset
        return None

    def _free(self, block: Block) -> None:
        region = block.region
        region.free.give_back(block.offset, block.size)
        if region is not self._regions[0]:
            region.emptied_at = time.monotonic()

    def _grow(self, size: int, deadline: float | None) -> Block:
        # Whatever is empty now is too small, and would count against the limit.
        self._trim(idle_seconds=0)
        lane = self._regions[0].buffer
        try:
            # Some slack, for tensors that grow a little with each call.
            region = Region(self._door, max(size + size // 4, _MIN_ADDED_BYTES), deadline, lane)
        except _errors.Error as error:
            if error.code != grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise
            region = Region(self._door, size, deadline, lane)
        with self._lock:
            if self._closed:
                region.socket.close()
                raise _errors.unavailable("the lane has closed")
            offset = region.free.take(size)
            assert offset is not None
            self._borrowed += 1
            self._regions = [*self._regions, region]
        self._tend()
        return Block(region, offset, size)

    def _tend(self) -> None:
        """Trims, and comes back for as long as there are added regions."""
        self._trim(_IDLE_SECONDS)
        if len(self._regions) > 1:
            self._timers.set(self, time.monotonic() + _IDLE_SECONDS / 2, self._tend)

    def _trim(self, idle_seconds: float) -> None:
        with self._lock:
            while self._dead:
                self._free(self._dead.popleft())
            cutoff = time.monotonic() - idle_seconds
            self._drop(
                [r for r in self._regions[1:] if r.free.taken == 0 and r.emptied_at <= cutoff]
            )

    def _drop(self, regions: list[Region]) -> None:
        self._regions = [region for region in self._regions if region not in regions]
        for region in regions:
            region.socket.close()
            self._trimmed_at = time.monotonic()
