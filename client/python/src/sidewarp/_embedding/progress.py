"""Tells how far a load or an export has come."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TypeAlias

Progress: TypeAlias = bool | Callable[[int, int], object] | None
_QUIET_SECONDS = 1.0


@contextlib.contextmanager
def counting(progress: Progress, title: str, total: int) -> Iterator[Callable[[int], object]]:
    """Yields a function that takes the size of each piece that has been moved."""
    if progress is True or (progress is None and sys.stderr is not None and sys.stderr.isatty()):
        from tqdm import tqdm  # It takes long to import, and servers' clients never need it.

        delay = 0 if progress else _QUIET_SECONDS
        with tqdm(desc=title, total=total, unit="B", unit_scale=True, delay=delay) as bar:
            yield bar.update
        return
    done = 0

    def advance(size: int) -> None:
        nonlocal done
        done += size
        if callable(progress):
            progress(done, total)

    yield advance
