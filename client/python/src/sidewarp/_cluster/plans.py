"""Runs calls that take several servers or attempts, for a caller who blocks or one who does not.

A plan is a generator. It yields tasks to be done at the same time, and is sent their outcomes. So
its logic stands once, and a submitted call holds no thread while the servers work.
"""

import functools
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

from sidewarp import _errors
from sidewarp._call import Call
from sidewarp._errors import Error
from sidewarp._router import Router, settle

_T = TypeVar("_T")
_WORKERS = 16

# A call for a server, or a function that may block.
Task: TypeAlias = tuple[Router, Call] | Callable[[], Any]
Plan: TypeAlias = Generator[Sequence[Task], list[Any], _T]


def outcome_of(work: Callable[[], _T]) -> _T | Error:
    try:
        return work()
    except Error as error:
        return _errors.fresh(error)


def one(task: Task) -> Plan[Any]:
    """The task's result. Its error is raised."""
    [outcome] = yield [task]
    if isinstance(outcome, Error):
        raise _errors.fresh(outcome)
    return outcome


def _run_task(task: Task) -> Any:
    return task() if callable(task) else task[0].run(task[1])


def _raise(error: BaseException) -> None:
    raise error


def failed(error: Error) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(_errors.fresh(error))
    return future


class Runner:
    """Thread-safe."""

    def __init__(self) -> None:
        self._workers = ThreadPoolExecutor(_WORKERS, "sidewarp-planner")

    def close(self) -> None:
        self._workers.shutdown(wait=False)

    def start(self, task: Task) -> Future[Any]:
        if not callable(task):
            return task[0].submit(task[1])
        try:
            return self._workers.submit(task)
        except RuntimeError:  # The workers have been shut down.
            return failed(_errors.closed())

    def run(self, plan: Plan[_T]) -> _T:
        try:
            tasks = next(plan)
            while True:
                tasks = plan.send(self._run_together(tasks))
        except StopIteration as end:
            result: _T = end.value
            return result

    def submit(self, plan: Plan[Any], call: Call) -> Future[Any]:
        """Never blocks. `call` is the one that `plan` carries out."""
        future: Future[Any] = Future()
        _Progress(self, plan, call, future).proceed(None)
        return future

    def _run_together(self, tasks: Sequence[Task]) -> list[Any]:
        started = [self.start(task) for task in tasks[:-1]]
        try:
            last = [outcome_of(functools.partial(_run_task, task)) for task in tasks[-1:]]
            return [outcome_of(future.result) for future in started] + last
        except BaseException:
            for future in started:
                future.cancel()
            raise


class _Progress:
    """Takes a submitted plan on whenever its tasks have ended."""

    def __init__(self, runner: Runner, plan: Plan[Any], call: Call, future: Future[Any]) -> None:
        self._runner = runner
        self._plan = plan
        self._call = call
        self._future = future
        self._lock = threading.Lock()
        self._unfinished = 0
        # Emptied at the end, since a future keeps its callbacks and these would keep the tensors.
        running: list[Future[Any]] = []
        self._running = running

        def on_done(done: Future[Any]) -> None:
            tasks = running.copy()
            running.clear()
            if done.cancelled():
                done.set_running_or_notify_cancel()  # Wakes concurrent.futures.wait.
                for task in tasks:
                    task.cancel()

        future.add_done_callback(on_done)

    def proceed(self, ended: list[Future[Any]] | None) -> None:
        if self._call.stream is None and self._call.is_small():
            self._step(ended)
            return
        # Copying its tensors would hold up the caller, or the thread that reads answers.
        self._runner.start(lambda: self._step(ended)).add_done_callback(self._report_refusal)

    def _report_refusal(self, step: Future[Any]) -> None:
        if error := step.exception():
            settle(self._future, functools.partial(_raise, error))

    def _step(self, ended: list[Future[Any]] | None) -> None:
        if self._future.done():
            return
        try:
            if ended is None:
                tasks = next(self._plan)
            else:
                tasks = self._plan.send([outcome_of(task.result) for task in ended])
            started = [self._runner.start(task) for task in tasks]
        except StopIteration as end:
            result = end.value
            settle(self._future, lambda: result)
        except Exception as error:
            settle(self._future, functools.partial(_raise, error))
        else:
            self._await(started)

    def _await(self, started: list[Future[Any]]) -> None:
        if not started:
            self.proceed([])
            return
        self._round = started
        self._running[:] = started
        self._unfinished = len(started)
        for task in started:
            task.add_done_callback(self._on_task_done)
            if self._future.cancelled():
                task.cancel()

    def _on_task_done(self, _: Future[Any]) -> None:
        with self._lock:
            self._unfinished -= 1
            if self._unfinished:
                return
        ended, self._round = self._round, []
        self.proceed(ended)
