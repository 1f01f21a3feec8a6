"""Keeps a client's caches from expiring, and releases those that are dropped."""

import contextlib
import os
import queue
import threading
import time
import weakref
from collections.abc import Iterable

from sidewarp import _deadlines, _errors
from sidewarp._kv.calls import Close, Renew
from sidewarp._kv.ledger import Ledger
from sidewarp._router import Router

# Two renewals in a row may then fail.
_RENEWALS_PER_LEASE = 4
_IDS_PER_CALL = 16384
# How long to wait for the server to close caches. Their leases see to the rest.
PATIENCE_SECONDS = 2.0


class Leases:
    """Thread-safe. It has a thread while there are caches."""

    def __init__(self, router: Router) -> None:
        self.router = router
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._releasing = threading.Lock()  # Held by the thread while it releases a dropped cache.
        self._periods: dict[bytes, float] = {}  # By id, the seconds between renewals.
        self._renews_at: float | None = None  # None while there is no thread.
        # Ids to release, or None to look at the time again. A finalizer may put to this queue.
        self._news: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def keep(self, cache: Ledger) -> None:
        cache.address = self.router.address
        period = cache.spec.lease_millis / 1000 / _RENEWALS_PER_LEASE
        due = time.monotonic() + period
        with self._lock:
            self._periods[cache.id] = period
            if self._renews_at is None:
                threading.Thread(target=self._run, name="sidewarp-leases", daemon=True).start()
                self._renews_at = due
            elif due < self._renews_at:
                self._renews_at = due
                self._news.put(None)
        weakref.finalize(cache, self._news.put, cache.id)

    def release(self, ids: Iterable[bytes], timeout: float | None = PATIENCE_SECONDS) -> None:
        deadline = _deadlines.after(timeout)
        if os.getpid() != self._process:
            return  # A forked child leaves them to its parent.
        for cache_id in self._forget(ids):
            with contextlib.suppress(_errors.Error):  # It is lost already, or soon will be.
                self.router.run(Close(cache_id, _deadlines.seconds_left(deadline)))

    def is_empty(self) -> bool:
        return not self._periods

    def release_all(self) -> None:
        self.release(list(self._periods))
        # Closing the connection would cut off a release that the thread has begun.
        if self._releasing.acquire(timeout=PATIENCE_SECONDS):
            self._releasing.release()

    def _forget(self, ids: Iterable[bytes]) -> list[bytes]:
        """Returns those that were still kept."""
        with self._lock:
            kept = [cache_id for cache_id in ids if self._periods.pop(cache_id, None)]
            if kept and not self._periods:
                self._news.put(None)
        return kept

    def _run(self) -> None:
        while (seconds := self._seconds_to_renewal()) is not None:
            if seconds <= 0:
                self._renew()
                continue
            with contextlib.suppress(queue.Empty):
                if cache_id := self._news.get(timeout=seconds):
                    with self._releasing:
                        self.release([cache_id])

    def _seconds_to_renewal(self) -> float | None:
        with self._lock:
            if not self._periods:
                self._renews_at = None
            return self._renews_at and self._renews_at - time.monotonic()

    def _renew(self) -> None:
        with self._lock:
            ids, period = list(self._periods), min(self._periods.values(), default=0.0)
            self._renews_at = time.monotonic() + period
        timeout = max(period, PATIENCE_SECONDS)
        for start in range(0, len(ids), _IDS_PER_CALL):
            with contextlib.suppress(_errors.Error):  # The next renewal may get through.
                self._forget(self.router.run(Renew(ids[start : start + _IDS_PER_CALL], timeout)))
