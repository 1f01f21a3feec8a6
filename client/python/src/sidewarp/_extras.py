"""Explains the absence of the packages that only some of our modules need."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def importing(module: str, *packages: str) -> Iterator[None]:
    """For the block in which `module` imports `packages`."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in packages:  # It is there, but broken or too old.
            raise
        message = f"{module} needs {error.name}; run: pip install {' '.join(packages)}"
        raise ModuleNotFoundError(message, name=error.name) from None
