"""Deadlines, which are instants of `time.monotonic` or None, and timers that fire at them."""

import math
import threading
import time
from collections.abc import Callable, Hashable

from sidewarp import _errors

# Longer timeouts overflow the clocks below us, and nobody can tell them from none.
_FOREVER_SECONDS = 1e9


def after(timeout: float | None) -> float | None:
    if timeout is None:
        return None
    try:
        is_number = not math.isnan(timeout)
    except TypeError:
        is_number = False
    if not is_number:
        raise _errors.invalid(f"timeout is {timeout!r}; it must be a number of seconds, or None")
    return None if timeout > _FOREVER_SECONDS else time.monotonic() + timeout


def seconds_left(deadline: float | None) -> float | None:
    """Raises DEADLINE_EXCEEDED if there are none."""
    if deadline is None:
        return None
    left = deadline - time.monotonic()
    if left <= 0:
        raise _errors.timed_out()
    return left


def acquire(lock: threading.Lock, deadline: float | None) -> None:
    if not lock.acquire(timeout=seconds_left(deadline) or -1):
        raise _errors.timed_out()


class Timers:
    """Runs actions at their deadlines, on a thread that exists only while some are set.

    Nearly all are cancelled long before they are due, so setting and cancelling cost a dictionary
    operation each and the rare wake-up pays for a scan.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._timers: dict[Hashable, tuple[float, Callable[[], object]]] = {}
        self._wakes_at: float | None = None  # None while there is no thread.

    def set(self, key: Hashable, deadline: float, action: Callable[[], object]) -> None:
        with self._changed:
            self._timers[key] = (deadline, action)
            if self._wakes_at is None:
                threading.Thread(target=self._run, name="sidewarp-timers", daemon=True).start()
            elif self._wakes_at <= deadline:
                return
            self._wakes_at = deadline
            self._changed.notify()

    def cancel(self, key: Hashable) -> None:
        with self._changed:
            self._timers.pop(key, None)

    def _run(self) -> None:
        while actions := self._wait_for_due():
            while actions:
                actions.pop()()

    def _wait_for_due(self) -> list[Callable[[], object]]:
        with self._changed:
            while self._wakes_at is not None:
                now = time.monotonic()
                if now < self._wakes_at:
                    self._changed.wait(self._wakes_at - now)
                elif due := [key for key, (when, _) in self._timers.items() if when <= now]:
                    return [self._timers.pop(key)[1] for key in due]
                else:
                    self._wakes_at = min((when for when, _ in self._timers.values()), default=None)
            return []
