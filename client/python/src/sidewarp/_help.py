"""Documents the methods that are made from a function that builds a call."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., object])


def describe(method: Any, build: Callable[..., object], skip: int = 0) -> None:
    """Shows `help` the name and docstring of `build`, and its parameters but the first `skip`."""
    this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    parameters = list(inspect.signature(build).parameters.values())[skip:]
    method.__signature__ = inspect.Signature([this, *parameters])
    method.__name__ = build.__name__
    method.__doc__ = build.__doc__


def submitting(method: _F) -> _F:
    """Makes a described method's name and docstring those of its form that returns a future."""
    method.__doc__ = f"""Starts `{method.__name__}` and returns its future, without blocking.

    Leave the call's tensors alone until the future is done. Its callbacks run on the client's
    threads, and must not wait for other calls.
    """
    method.__name__ = f"submit_{method.__name__}"
    return method
