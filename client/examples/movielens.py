"""Trains a recommender on MovieLens in Sidewarp, serves it in int8, and survives kill -9.

python client/examples/movielens.py path/to/ml-latest-small

It starts a server of its own, and trains the same model in PyTorch alone to compare the losses.
The data is GroupLens's, under its own terms: https://grouplens.org/datasets/movielens/
"""

import argparse
import contextlib
import csv
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

try:
    import sidewarp
    import torch
except ModuleNotFoundError as error:
    sys.exit(f"{__doc__}\nIt needs {error.name}; run: pip install './client/python[torch]'")

BUILT_SERVER = Path(__file__).resolve().parent / "../../build/bin/sidewarp-server"
MODEL = "movielens"
FEATURES, POOLING = ["user", "movie", "genre"], ["sum", "sum", "mean"]
DIM, BATCH, EPOCHS, LR, EPS = 32, 1024, 3, 0.05, 1e-8


@dataclass
class Data:
    """Users and movies keep their raw ids, and genres are keyed by their words."""

    users: torch.Tensor
    movies: torch.Tensor
    stars: torch.Tensor
    titles: dict[int, str]
    genres: dict[int, list[int]]

    def keys(self) -> dict[str, torch.Tensor]:
        genres = [genre for of_movie in self.genres.values() for genre in of_movie]
        every = (self.users, torch.tensor(list(self.titles)), torch.tensor(genres))
        return {name: ids.unique() for name, ids in zip(FEATURES, every, strict=True)}

    def bags(self, users: torch.Tensor, movies: torch.Tensor) -> dict[str, Any]:
        genres = [self.genres[movie] for movie in movies.tolist()]
        return {
            "ids": torch.cat([users, movies, torch.tensor([g for bag in genres for g in bag])]),
            "lengths": torch.tensor([1] * (len(users) + len(movies)) + [len(g) for g in genres]),
        }


def read_data(folder: Path) -> Data:
    def rows(name: str) -> list[dict[str, str]]:
        with (folder / name).open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    ratings, movies = rows("ratings.csv"), {int(row["movieId"]): row for row in rows("movies.csv")}
    return Data(
        torch.tensor([int(row["userId"]) for row in ratings]),
        torch.tensor([int(row["movieId"]) for row in ratings]),
        torch.tensor([float(row["rating"]) for row in ratings]),
        {movie: row["title"] for movie, row in movies.items()},
        {m: sidewarp.word_keys(row["genres"].split("|")).tolist() for m, row in movies.items()},
    )


def predict(pooled: torch.Tensor) -> torch.Tensor:
    """Stars above the mean. The first element of each vector is a bias."""
    user, movie, genre = torch.split(pooled, DIM, dim=1)
    item = movie + genre
    return user[:, 0] + item[:, 0] + (user[:, 1:] * item[:, 1:]).sum(1)


def backward(pooled: torch.Tensor, targets: torch.Tensor) -> float:
    loss = (predict(pooled) - targets).square().mean()
    loss.backward()
    return loss.item()


def served_step(sw: sidewarp.Client, bags: dict[str, Any], targets: torch.Tensor) -> float:
    pooled, kept = sw.lookup(MODEL, FEATURES, **bags, pooling=POOLING, keep_ids=True)
    loss = backward(pooled.requires_grad_(), targets)
    sw.update(MODEL, kept, grads=pooled.grad, optimizer="rowwise_adagrad", lr=LR, eps=EPS)
    return loss


class LocalModel:
    """The same tables and optimizer in PyTorch alone."""

    def __init__(self, tables: dict[str, torch.Tensor], keys: dict[str, torch.Tensor]) -> None:
        self._keys = keys
        self._tables = {name: table.clone().requires_grad_() for name, table in tables.items()}
        self._moments = {name: torch.zeros(len(table), 1) for name, table in tables.items()}

    def step(self, bags: dict[str, Any], targets: torch.Tensor) -> float:
        lengths = bags["lengths"].view(len(FEATURES), -1)
        ids = bags["ids"].split(lengths.sum(1).tolist())
        pooled = [
            torch.nn.functional.embedding_bag(
                torch.searchsorted(self._keys[name], keys),
                self._tables[name],
                sizes.cumsum(0) - sizes,
                mode=mode,
            )
            for name, keys, sizes, mode in zip(FEATURES, ids, lengths, POOLING, strict=True)
        ]
        loss = backward(torch.cat(pooled, dim=1), targets)
        for name, table in self._tables.items():
            grad, table.grad = table.grad, None
            assert grad is not None
            self._moments[name] += grad.square().mean(1, keepdim=True)
            table.data -= LR * grad / (self._moments[name].sqrt() + EPS)
        return loss


def train(sw: sidewarp.Client, data: Data, samples: torch.Tensor, targets: torch.Tensor) -> bool:
    """Returns whether the two runs agreed."""
    keys = data.keys()
    tables = {name: 0.02 * torch.randn(len(ids), DIM) for name, ids in keys.items()}
    sw.put_tables(MODEL, tables, keys=keys)
    local, agree = LocalModel(tables, keys), True
    for epoch in range(EPOCHS):
        losses = []
        for batch in samples[torch.randperm(len(samples))].split(BATCH):
            bags = data.bags(data.users[batch], data.movies[batch])
            losses.append([served_step(sw, bags, targets[batch]), local.step(bags, targets[batch])])
        ours, theirs = torch.tensor(losses).T
        agree &= torch.allclose(ours, theirs, rtol=1e-3)
        print(f"epoch {epoch + 1}: loss {ours.mean():.4f} served, {theirs.mean():.4f} in PyTorch")
    return agree


def serve_in_int8(
    sw: sidewarp.Client, data: Data, samples: torch.Tensor, targets: torch.Tensor
) -> None:
    def error() -> torch.Tensor:
        bags = data.bags(data.users[samples], data.movies[samples])
        guesses = predict(sw.lookup(MODEL, FEATURES, **bags, pooling=POOLING))
        return (guesses - targets[samples]).square().mean().sqrt()

    of_mean, in_float32 = targets[samples].square().mean().sqrt(), error()
    sw.put_tables(MODEL, sw.get_tables(MODEL), quantize="int8")
    print(
        f"held-out error: {of_mean:.4f} of the mean rating, {in_float32:.4f} in float32, "
        f"{error():.4f} in int8"
    )


def score(address: str, bags: dict[str, Any]) -> torch.Tensor:
    with sidewarp.connect(address) as sw:
        return predict(sw.lookup(MODEL, FEATURES, **bags, pooling=POOLING, once=["user"]))


@contextlib.contextmanager
def running(command: list[str]) -> Iterator[None]:
    """Ends the server with kill -9."""
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            if not (server.stdout and server.stdout.readline()):  # It prints a line when ready.
                sys.exit("the server did not start; it has said why above")
            yield
        finally:
            server.kill()


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder with ratings.csv and movies.csv")
    parser.add_argument(
        "--server",
        default=BUILT_SERVER if BUILT_SERVER.exists() else "sidewarp-server",
        help="the program; by default the one from ./dev build, or else the one on the PATH",
    )
    parser.add_argument("--devices", default="auto", help="the server's, such as cpu or cuda:0")
    args = parser.parse_args()
    if not shutil.which(args.server):
        parser.error(f"there is no program {args.server}; run ./dev build, or give --server")
    try:
        data = read_data(args.data)
    except (OSError, KeyError, ValueError) as error:
        parser.error(
            f"{args.data} is no unpacked MovieLens folder ({type(error).__name__}: {error}); "
            "--help says where to get one"
        )

    torch.manual_seed(0)
    held_out, training = torch.randperm(len(data.stars)).tensor_split([len(data.stars) // 10])
    targets = data.stars - data.stars[training].mean()
    movies, ratings = data.movies.unique(return_counts=True)
    user, candidates = data.users[:1], movies[ratings >= 20]
    bags = data.bags(user, candidates)
    with tempfile.TemporaryDirectory() as folder:
        address = f"unix:{folder}/socket"
        command = [args.server, "--listen", address, "--metrics", "off"]
        command += ["--devices", args.devices, "--data-dir", f"{folder}/data"]
        with running(command), sidewarp.connect(address) as sw:
            agree = train(sw, data, training, targets)
            serve_in_int8(sw, data, held_out, targets)
            before = score(address, bags)
        with running(command):
            after = score(address, bags)

    survived = torch.equal(before, after)
    print(f"after kill -9: {'the same bits' if survived else 'different scores'}")
    best = candidates[after.topk(3).indices].tolist()
    print(f"for user {user.item()}:", "; ".join(data.titles[movie] for movie in best))
    return int(not (agree and survived))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except sidewarp.Error as error:
        sys.exit(str(error))
