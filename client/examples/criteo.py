"""Learns clicks from Criteo's log, with its raw hexadecimal ids and its empty cells.

python client/examples/criteo.py --address 127.0.0.1:7410 path/to/criteo_sample.txt

Each of the 26 categorical columns is a keyed table that starts empty and gains the ids that
training meets. An empty cell is an empty bag, and an id that was never met counts as one. The model
is a factorisation machine. The data is Criteo's, under its own terms: the train.txt of its Display
Advertising Challenge, or the 200 lines of it in examples/ of https://github.com/shenweichen/DeepCTR
"""

import argparse
import csv
import itertools
import sys
from pathlib import Path
from typing import Any, TypeAlias

try:
    import numpy as np
    import numpy.typing as npt
    import sidewarp
except ModuleNotFoundError as error:
    sys.exit(f"{__doc__}\nIt needs {error.name}; run: pip install ./client/python")

Array: TypeAlias = npt.NDArray[Any]
Cells: TypeAlias = list[list[int | None]]  # By sample and feature.

MODEL = "criteo"
FEATURES = [f"C{number}" for number in range(1, 27)]
COLUMNS = 1 + 13 + len(FEATURES)
DIM, BATCH, EPOCHS = 8, 50, 5


def read_log(path: Path, most: int) -> tuple[Array, Cells]:
    """Takes Criteo's own tabs, or commas under a header."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        lines = csv.reader(line.replace("\t", ",") for line in file)
        rows = list(itertools.islice((row for row in lines if row and row[0] != "label"), most))
    if len(rows) < 2 or any(len(row) != COLUMNS for row in rows):
        raise ValueError(f"it must have two lines or more, each of {COLUMNS} cells")
    cells = [[int(cell, 16) if cell else None for cell in row[-len(FEATURES) :]] for row in rows]
    return np.array([row[0] for row in rows], np.float32), cells


def bags(cells: Cells) -> dict[str, Any]:
    by_feature = [cell for column in zip(*cells, strict=True) for cell in column]
    return {
        "ids": [cell for cell in by_feature if cell is not None],
        "lengths": [int(cell is not None) for cell in by_feature],
    }


def add_new_ids(sw: sidewarp.Client, cells: Cells) -> None:
    rng = np.random.default_rng(0)
    for name, column in zip(FEATURES, zip(*cells, strict=True), strict=True):
        ids = sorted(set(column) - {None})
        sw.upsert(MODEL, name, ids, 0.01 * rng.standard_normal((len(ids), DIM), np.float32))


def step(sw: sidewarp.Client, labels: Array, cells: Cells) -> float:
    """The first element of a vector is its linear weight, and the others meet pairwise."""
    pooled, kept = sw.lookup(MODEL, FEATURES, **bags(cells), keep_ids=True)
    vectors = pooled.reshape(len(cells), len(FEATURES), DIM)
    slopes = vectors.sum(1, keepdims=True) - vectors
    logits = vectors[..., 0].sum(1) + (vectors * slopes)[..., 1:].sum((1, 2)) / 2
    slopes[..., 0] = 1
    errors = 1 / (1 + np.exp(-logits)) - labels
    sw.update(MODEL, kept, grads=(errors[:, None, None] * slopes).reshape(pooled.shape), lr=0.02)
    return float(np.mean(np.logaddexp(0, logits) - labels * logits))


def check_new_samples(sw: sidewarp.Client, cells: Cells) -> bool:
    pooled, details = sw.lookup(MODEL, FEATURES, **bags(cells), return_details=True)
    tables = [
        dict(zip(table.keys.tolist(), table.rows, strict=True))
        for table in sw.get_tables(MODEL).values()
        if table.keys is not None
    ]
    pairs = [pair for sample in cells for pair in zip(tables, sample, strict=True)]
    expected = np.array([table.get(cell, np.zeros(DIM)) for table, cell in pairs])
    unknown = sum(cell is not None and cell not in table for table, cell in pairs)
    matches = np.array_equal(pooled.reshape(-1, DIM), expected) and details.unknown_ids == unknown
    print(
        f"{len(cells)} new samples have {details.unknown_ids} unknown ids, and",
        "match the exported tables" if matches else "differ from the exported tables",
    )
    return bool(matches)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="a label, 13 numbers and 26 ids on each line")
    parser.add_argument(
        "--address",
        help="of a running server, host:port or unix:PATH"
        " (default: $SIDEWARP_ADDRESS, or else 127.0.0.1:7410)",
    )
    parser.add_argument(
        "--samples",
        type=int,
        default=10_000,
        help="how many to read at most (default: %(default)s)",
    )
    args = parser.parse_args()
    if args.samples < 2:
        parser.error("--samples must be at least 2: some to learn from, and some to check")
    try:
        labels, cells = read_log(args.data, args.samples)
    except (OSError, ValueError, csv.Error) as error:
        parser.error(
            f"{args.data} cannot be read as Criteo's log: {error}; --help says where to get it"
        )
    empty = sum(sample.count(None) for sample in cells)
    print(f"{len(cells)} samples, {empty} of {len(cells) * len(FEATURES)} cells empty")
    known = len(cells) * 3 // 4
    batches = [slice(first, min(first + BATCH, known)) for first in range(0, known, BATCH)]
    with sidewarp.connect(args.address) as sw:
        tables = dict.fromkeys(FEATURES, sidewarp.Zeros(0, DIM))
        sw.put_tables(MODEL, tables, keys=[], capacity=known)
        add_new_ids(sw, cells[:known])
        for epoch in range(EPOCHS):
            loss = np.mean([step(sw, labels[batch], cells[batch]) for batch in batches])
            print(f"epoch {epoch + 1}: loss {loss:.4f}")
        matches = check_new_samples(sw, cells[known:])
        sw.unload_model(MODEL)
    return int(not matches)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except sidewarp.Error as error:
        sys.exit(str(error))
