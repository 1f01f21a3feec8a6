"""The allocator of a lane's tensor space."""

import itertools

from hypothesis import given
from hypothesis import strategies as st
from sidewarp._lane.free_ranges import FreeRanges

START, END = 10, 110


@given(steps=st.lists(st.integers(1, 40) | st.integers(-8, 0), max_size=60))
def test_blocks_never_overlap_and_every_gap_is_usable(steps):
    """A positive step takes that much, and any other gives a block back."""
    ranges = FreeRanges(START, END)
    taken = []
    for step in steps:
        if step > 0:
            edges = itertools.pairwise([(START, 0), *sorted(taken), (END, 0)])
            gaps = [at + size for (at, size), (end, _) in edges if end - at - size >= step]
            assert ranges.take(step) == (gaps[0] if gaps else None)
            taken += [(start, step) for start in gaps[:1]]
        elif taken:
            ranges.give_back(*taken.pop(step % len(taken)))
        assert ranges.taken == len(taken)
