"""Sends each call by the best transport there is, and keeps the lane open across restarts."""

import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import grpc
import numpy as np

from sidewarp import _deadlines, _errors
from sidewarp._arrays import Array
from sidewarp._call import Call, Cancel, OnAnswer, SendAgain
from sidewarp._endpoint import Endpoint
from sidewarp._grpc.transport import GrpcTransport
from sidewarp._lane.lane import Lane
from sidewarp._lane.region import Door
from sidewarp._lane.space import NoSpace

if TYPE_CHECKING:
    from sidewarp._cuda.route import GpuRoute

_TRANSPORTS = {name: name for name in ("auto", "shm", "grpc")}
# For submitted calls that have to wait for something before they can be sent.
_WORKERS = 16
_LANE_RETRY_SECONDS = 1.0


def _lane_door(endpoint: Endpoint) -> Door | None:
    if not endpoint.address.startswith("unix:"):
        return None
    path = endpoint.address.removeprefix("unix:").removeprefix("//")
    return Door(path + ".lane", endpoint.token)


def settle(future: Future[Any], outcome: Callable[[], Any]) -> None:
    """Gives `future` what `outcome` returns or raises, unless it has ended. Lets SendAgain by."""
    if future.done():
        return
    with contextlib.suppress(InvalidStateError):
        try:
            result = outcome()
        except SendAgain:
            raise
        except _errors.Error as error:
            future.set_exception(_errors.fresh(error))
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(result)


def _unless_recoverable(call: Call, outcome: Callable[[], Any]) -> Any:
    """Recovering may block, so it is left to a worker, which will meet the error again."""
    try:
        return outcome()
    except _errors.Error as error:
        if call.can_recover(error):
            raise SendAgain from None
        raise


def _time_out() -> None:
    raise _errors.timed_out()


class Router:
    """Thread-safe. Making one touches no socket."""

    def __init__(
        self,
        endpoint: Endpoint,
        transport: str,
        cuda_ipc: bool,
        make_transport: Callable[[Endpoint], GrpcTransport] = GrpcTransport,
    ) -> None:
        self.address = endpoint.address
        self._insists_on_lane = _errors.choose("transport", transport, _TRANSPORTS) == "shm"
        self._door = None if transport == "grpc" else _lane_door(endpoint)
        if self._insists_on_lane and self._door is None:
            raise _errors.invalid(f"address is {self.address!r}; transport 'shm' needs 'unix:PATH'")
        self.grpc = make_transport(endpoint)
        self._cuda_ipc = cuda_ipc
        self._lock = threading.Lock()  # Held while the lane or the GPU route is being made.
        self._closed = False
        self._lane: Lane | None = None
        self._next_lane_attempt = 0.0
        self._gpu_route: GpuRoute | None = None
        self._workers = ThreadPoolExecutor(_WORKERS, "sidewarp-worker")
        self._timers = _deadlines.Timers()

    def close(self) -> None:
        self._closed = True
        if self._lane is not None:
            self._lane.rings.close()
        self.grpc.close()
        self._workers.shutdown(wait=False)

    def live_lane(self) -> Lane | None:
        lane = self._lane
        return lane if lane is not None and lane.rings.failure is None else None

    def open_lane(self, deadline: float | None) -> Lane | None:
        """The lane, opened anew if need be. None means that calls go over gRPC."""
        if self._door is None or time.monotonic() < self._next_lane_attempt:
            return None
        _deadlines.acquire(self._lock, deadline)
        try:
            if self.live_lane() is None and not self._closed:
                self._lane = Lane(self._door, deadline)
        except _errors.Error as error:
            if self._insists_on_lane:
                raise
            # Finding nobody there is cheap, and a server that is back should be found at once.
            if error.code != grpc.StatusCode.UNAVAILABLE:
                self._next_lane_attempt = time.monotonic() + _LANE_RETRY_SECONDS
            return None
        finally:
            self._lock.release()
        if self._closed:
            self.close()  # Again, in case that missed the new lane.
            raise _errors.closed()
        return self._lane

    def run(self, call: Call, future: Future[Any] | None = None) -> Any:
        """Once `future` has ended, the tensors are the caller's again, so nothing more is sent."""
        while future is None or not future.done():
            try:
                if call.stream is None:
                    return self._send(call)
                return self._open_gpu_route().run(call, self._send)
            except SendAgain:
                continue
            except _errors.Error as error:
                if not call.can_recover(error):
                    raise
                call.recover(error, self.run)
        return None

    def submit(self, call: Call) -> Future[Any]:
        """Never blocks."""
        future: Future[Any] = Future()
        cancel: Cancel | None = None
        deadline = call.deadline

        def on_answer(outcome: Callable[[], Any]) -> None:
            try:
                settle(future, lambda: _unless_recoverable(call, outcome))
            except SendAgain:
                self._run_on_worker(call, future)

        # The future keeps this, so it must not refer to the future or the call's tensors.
        def on_done(done: Future[Any]) -> None:
            if deadline is not None:
                self._timers.cancel(done)
            if done.cancelled():
                done.set_running_or_notify_cancel()  # Wakes concurrent.futures.wait.
                if cancel is not None:
                    cancel()

        # The server keeps the deadline too, but a stalled one would not.
        if deadline is not None:
            self._timers.set(future, deadline, lambda: settle(future, _time_out))
        future.add_done_callback(on_done)
        with contextlib.suppress(_errors.Error):  # The worker will meet it again, and report it.
            cancel = self._start(call, on_answer)
        if cancel is None:
            self._run_on_worker(call, future)
        return future

    def allocate(self, size: int, deadline: float | None) -> Array:
        """Bytes in the lane if possible."""
        if lane := self.open_lane(deadline):
            try:
                return lane.space.empty(size, deadline)
            except NoSpace as error:
                self._require_fallback(error)
        return np.empty(size, np.uint8)

    def _require_fallback(self, error: NoSpace) -> None:
        if self._insists_on_lane:
            raise _errors.fresh(error) from None

    def _send(self, call: Call) -> Any:
        lane = self.live_lane() or self.open_lane(call.deadline)
        if lane is not None:
            try:
                return lane.run(call)
            except NoSpace as error:
                self._require_fallback(error)
        return self.grpc.run(call)

    def _start(self, call: Call, on_answer: OnAnswer) -> Cancel | None:
        if call.stream is not None or not call.is_small():
            return None
        if lane := self.live_lane():
            return lane.start(call, on_answer)
        if self._door is None or time.monotonic() < self._next_lane_attempt:
            return self.grpc.start(call, on_answer)
        return None

    def _run_on_worker(self, call: Call, future: Future[Any]) -> None:
        try:
            self._workers.submit(settle, future, lambda: self.run(call, future))
        except RuntimeError:  # The workers have been shut down.
            with contextlib.suppress(InvalidStateError):
                future.set_exception(_errors.closed())

    def _open_gpu_route(self) -> "GpuRoute":
        if self._gpu_route is None:
            from sidewarp._cuda.route import GpuRoute  # It imports torch.

            with self._lock:
                if self._gpu_route is None:
                    self._gpu_route = GpuRoute(self.grpc.connection if self._cuda_ipc else None)
        return self._gpu_route
