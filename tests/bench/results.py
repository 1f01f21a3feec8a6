"""All the figures of a run, as they are kept in JSON."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path

from ceilings import Ceilings
from report import Row, Work


@dataclass(frozen=True)
class Curve:
    """`points` are those of `sidewarp bench --offered`."""

    transport: str
    fused: bool
    points: list[dict]


@dataclass
class Results:
    hardware: str
    ceilings: Ceilings | None = None
    parts: dict[str, list[Row]] = field(default_factory=dict)
    curves: list[Curve] = field(default_factory=list)

    def kernels(self) -> list[tuple[str, Work]]:
        """Each timed launch once, however many peers it had, under its part and case."""
        rows = [(part, row) for part, rows in self.parts.items() for row in rows if row.work]
        return list({f"{part}: {row.case}": row.work for part, row in rows}.items())

    def save(self, path: Path) -> None:
        document = dataclasses.asdict(self)
        del document["parts"]
        document["rows"] = [
            {"part": part, **dataclasses.asdict(row), "ratio": row.ratio}
            for part, rows in self.parts.items()
            for row in rows
        ]
        path.write_text(json.dumps(document, indent=1))

    @classmethod
    def load(cls, path: Path) -> "Results":
        document = json.loads(path.read_text())
        ceilings = document["ceilings"] and Ceilings(**document["ceilings"])
        results = cls(document["hardware"], ceilings)
        results.curves = [Curve(**curve) for curve in document["curves"]]
        for row in document["rows"]:
            del row["ratio"]
            row["work"] = row["work"] and Work(**row["work"])
            results.parts.setdefault(row.pop("part"), []).append(Row(**row))
        return results
