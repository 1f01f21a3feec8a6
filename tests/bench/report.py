"""How benchmarks take their figures, and the table that they print."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass

TURNS = 3


@dataclass(frozen=True)
class Work:
    """What one launch of a kernel had to do, and how long it took."""

    flops: float
    bytes: float
    seconds: float
    float8: bool = False  # Whether it multiplies in that type.


@dataclass(frozen=True)
class Row:
    """One of our figures beside its peer's or its ceiling, from the same run."""

    case: str
    unit: str
    ours: float
    peer_name: str
    peer: float
    work: Work | None = None

    @property
    def ratio(self) -> float:
        return self.ours / self.peer

    @property
    def advantage(self) -> float:
        """The ratio, turned so that more is better: all units but rates are costs."""
        return self.ratio if self.unit.endswith("/s") else self.peer / self.ours


def print_table(title: str, rows: Iterable[Row]) -> list[Row]:
    """Prints each row as soon as it has been measured, and returns them all."""
    print(f"\n{title}\n{'case':<50}{'unit':<10}{'ours':>11}{'peer':>11}{'ratio':>7}  peer is")
    printed = []
    for row in rows:
        figures = f"{row.ours:>11,.1f}{row.peer:>11,.1f}{row.ratio:>7.2f}"
        print(f"{row.case:<50}{row.unit:<10}{figures}  {row.peer_name}", flush=True)
        printed.append(row)
    return printed


def alternate(*measures):
    """The median of each, taking turns so that a drift of the machine hits all alike."""
    turns = [[measure() for measure in measures] for _ in range(TURNS)]
    return [statistics.median(figures) for figures in zip(*turns, strict=True)]
