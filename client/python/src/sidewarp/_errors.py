"""The one exception that calls raise."""

from collections.abc import Mapping
from typing import TypeVar

import grpc

from sidewarp.v1 import call_pb2

_T = TypeVar("_T")
_CODES = {code.value[0]: code for code in grpc.StatusCode}


class Error(Exception):
    """A failed call. `code` is a `grpc.StatusCode`, whichever transport carried the call."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"


def invalid(message: str) -> Error:
    return Error(grpc.StatusCode.INVALID_ARGUMENT, message)


def unavailable(message: str) -> Error:
    return Error(grpc.StatusCode.UNAVAILABLE, message)


def failed_precondition(message: str) -> Error:
    return Error(grpc.StatusCode.FAILED_PRECONDITION, message)


def timed_out() -> Error:
    return Error(grpc.StatusCode.DEADLINE_EXCEEDED, "the call's timeout has passed")


def closed() -> Error:
    return Error(grpc.StatusCode.CANCELLED, "the client is closed")


def fresh(error: Error) -> Error:
    """A copy without the traceback, whose frames would keep a call's tensors alive."""
    return Error(error.code, error.message)


def from_rpc(error: grpc.RpcError) -> Error:
    # The caller cancelled nothing: gRPC does that to calls that reach a server as it stops.
    if error.code() == grpc.StatusCode.CANCELLED:
        return unavailable(f"the server dropped the call: {error.details()}")
    return Error(error.code(), error.details() or "")


def from_message(error: call_pb2.Error) -> Error:
    return Error(_CODES.get(error.code, grpc.StatusCode.UNKNOWN), error.message)


def choose(name: str, word: object, choices: Mapping[str, _T]) -> _T:
    """Returns what `word`, the value of the argument `name`, stands for."""
    if isinstance(word, str) and word in choices:
        return choices[word]
    raise invalid(f"{name} is {word!r}; it must be one of {', '.join(map(repr, choices))}")
