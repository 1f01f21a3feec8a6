"""Waiting without sleeping, for as long as that is cheaper than being woken."""

import os
import time

# Sleeping costs two wake-ups, the lane's watcher's and then the caller's.
_SPIN_SECONDS = 500e-6
_POLLS_BETWEEN_YIELDS = range(100)
_SLOW_YIELD_SECONDS = 500e-6
_SHORTEST_PAUSE_SECONDS = 1e-3
_LONGEST_PAUSE_SECONDS = 1.0
_FORGET_SECONDS = 10e-3


class Spinner:
    """For one thread at a time.

    It keeps offering its core, which the server may need. A busy thread that takes the offer keeps
    the core for milliseconds, whereas a sleeper would get it back on waking. So after that happens
    spinning pauses, and for longer if it happens again soon.
    """

    def __init__(self) -> None:
        self._resume = 0.0
        self._pause = _SHORTEST_PAUSE_SECONDS

    def until_changed(self, words: memoryview, index: int, seen: int, since: float) -> bool:
        """Whether `words[index]` left `seen` in time. The caller has been spinning `since` then."""
        now = time.monotonic()
        while self._resume <= now < since + _SPIN_SECONDS:
            for _ in _POLLS_BETWEEN_YIELDS:
                if words[index] != seen:
                    return True
            began = time.monotonic()
            os.sched_yield()
            now = time.monotonic()
            if now - began > _SLOW_YIELD_SECONDS:
                again = began - self._resume < _FORGET_SECONDS
                longer = min(4 * self._pause, _LONGEST_PAUSE_SECONDS)
                self._pause = longer if again else _SHORTEST_PAUSE_SECONDS
                self._resume = now + self._pause
        return False
