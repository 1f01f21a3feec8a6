"""The servers of a list: whose turn it is, who is resting, and how errors name them."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import grpc

from sidewarp._cluster.plans import Plan, Task, outcome_of
from sidewarp._errors import Error
from sidewarp._server import Server

_REST_SECONDS = 1.0
NOT_FOUND = grpc.StatusCode.NOT_FOUND
UNAVAILABLE = grpc.StatusCode.UNAVAILABLE


def is_absent(outcome: object) -> bool:
    return isinstance(outcome, Error) and outcome.code == NOT_FOUND


def none_could(failures: Mapping[str, Error]) -> Error:
    """The error of a call that each of these servers has failed."""
    # One that is away might have served it, so the call is worth repeating.
    codes = [error.code for error in failures.values()]
    code = UNAVAILABLE if UNAVAILABLE in codes else max(codes, key=lambda it: it != NOT_FOUND)
    messages = {error.message for error in failures.values()}
    if code != UNAVAILABLE and len(messages) == 1:
        return Error(code, messages.pop())
    each = "; ".join(f"{address}: {error.message}" for address, error in failures.items())
    return Error(code, f"no server could take the call; {each}")


class Members:
    """Thread-safe."""

    def __init__(self, servers: Sequence[Server]) -> None:
        self.servers = servers
        self.count = len(servers)
        self._rests_until = [0.0] * self.count

    def name(self, role: str, index: int) -> str:
        return f"{role} {index} of {self.count} ({self.servers[index].address})"

    def blame(self, role: str, index: int, error: Error) -> Error:
        return Error(error.code, f"{self.name(role, index)}: {error.message}")

    def results(self, role: str, outcomes: Mapping[int, Any]) -> list[Any]:
        """Raises the first error, in the name of its member."""
        for index, outcome in outcomes.items():
            if isinstance(outcome, Error):
                raise self.blame(role, index, outcome)
        return list(outcomes.values())

    def in_turn(self, turns: Iterator[int]) -> list[int]:
        """All members, starting with the next. Those that rest come last."""
        now = time.monotonic()
        awake = [index for index, until in enumerate(self._rests_until) if until <= now]
        first = next(turns) % max(len(awake), 1)
        resting = itertools.filterfalse(set(awake).__contains__, range(self.count))
        return [*awake[first:], *awake[:first], *resting]

    def first_able(
        self,
        order: Sequence[int],
        task_for: Callable[[int], Task],
        passes_over: Callable[[Error], bool] = lambda _: False,
    ) -> Plan[Any]:
        """Tries one member after another, for as long as they are dead or `passes_over` says so."""
        failures = {}
        for index in order:
            [outcome] = yield [task_for(index)]
            if not isinstance(outcome, Error):
                return outcome
            if outcome.code == UNAVAILABLE:
                self._rests_until[index] = time.monotonic() + _REST_SECONDS
            elif not passes_over(outcome):
                raise Error(outcome.code, outcome.message)
            failures[self.servers[index].address] = outcome
        raise none_could(failures)

    def ask(
        self, method: str, requests: Mapping[int, bytes], deadline: float | None
    ) -> dict[int, Any]:
        """Makes an RPC to each of those members at once. Returns their replies or errors."""
        rpcs = {
            index: self.servers[index].connection.start(method, request, deadline)
            for index, request in requests.items()
        }
        return {index: self.finish(index, rpc) for index, rpc in rpcs.items()}

    def ask_all(self, method: str, request: bytes, deadline: float | None) -> dict[int, Any]:
        return self.ask(method, dict.fromkeys(range(self.count), request), deadline)

    def finish(self, index: int, rpc: grpc.Future) -> Any:
        return outcome_of(lambda: self.servers[index].connection.finish(rpc))
