"""Pools each MovieLens user's history in Sidewarp, and checks it against torch.nn.EmbeddingBag.

python client/examples/movielens.py --address 127.0.0.1:7410 path/to/ml-latest-small

The data is GroupLens's, under its own terms: https://grouplens.org/datasets/movielens/
"""

import argparse
import csv
import sys
from pathlib import Path

import sidewarp
import torch

DIM = 64


def read_histories(ratings: Path) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Returns the movies of all users, one user after another, their stars, and the offsets."""
    with ratings.open(newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: int(row["userId"]))
    lengths = torch.tensor([int(row["userId"]) for row in rows]).unique(return_counts=True)[1]
    return (
        torch.tensor([int(row["movieId"]) for row in rows]),
        torch.tensor([float(row["rating"]) for row in rows]),
        torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds ratings.csv")
    parser.add_argument("--address", default="127.0.0.1:7410", help="host:port or unix:PATH")
    args = parser.parse_args()
    if not (args.data / "ratings.csv").is_file():
        parser.error(f"there is no ratings.csv in {args.data}")

    movies, stars, offsets = read_histories(args.data / "ratings.csv")
    table = torch.randn(int(movies.max()) + 1, DIM, generator=torch.Generator().manual_seed(0))
    print(f"{len(offsets) - 1} users, {len(movies)} ratings, a table of {len(table)} x {DIM}")

    all_match = True
    with sidewarp.connect(args.address) as sw:
        sw.put_tables("movielens", {"movie": table})
        for label, pooling, weights in (
            ("sum", "sum", None),
            ("mean", "mean", None),
            ("sum weighted by stars", "sum", stars),
        ):
            served = sw.lookup(
                "movielens", ["movie"], movies, offsets=offsets, weights=weights, pooling=pooling
            )
            bag = torch.nn.EmbeddingBag.from_pretrained(
                table, mode=pooling, include_last_offset=True
            )
            local = bag(movies, offsets, weights)
            # Thousands of float32 terms, added in another order, differ in their last digits.
            difference = float(((served - local).norm(dim=1) / local.norm(dim=1)).max())
            matches = difference < 1e-5
            all_match &= matches
            verdict = "matches" if matches else "differs from"
            print(f"{label}: {verdict} torch.nn.EmbeddingBag (relative error {difference:.1e})")
        sw.unload_model("movielens")
    return int(not all_match)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except sidewarp.Error as error:
        sys.exit(str(error))
