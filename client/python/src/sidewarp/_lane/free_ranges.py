"""A first-fit allocator of offsets."""

import bisect


class FreeRanges:
    """Not thread-safe."""

    def __init__(self, start: int, end: int) -> None:
        self.taken = 0  # How many blocks.
        # In order, and no two touch.
        self._starts = [start]
        self._ends = [end]

    def take(self, size: int) -> int | None:
        """Returns the offset of the first free range of `size` bytes, which is above 0."""
        starts, ends = self._starts, self._ends
        for index, start in enumerate(starts):
            spare = ends[index] - start - size
            if spare >= 0:
                if spare:
                    starts[index] = start + size
                else:
                    del starts[index], ends[index]
                self.taken += 1
                return start
        return None

    def give_back(self, start: int, size: int) -> None:
        starts, ends = self._starts, self._ends
        self.taken -= 1
        end = start + size
        index = bisect.bisect(starts, start)
        if index < len(starts) and starts[index] == end:
            starts[index] = start
        else:
            starts.insert(index, start)
            ends.insert(index, end)
        if index and ends[index - 1] == start:
            del starts[index], ends[index - 1]
