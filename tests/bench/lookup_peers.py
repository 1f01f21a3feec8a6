"""Other implementations of a table-batched lookup.

A peer is a function of the tables and of some sets of ids, int32 [sets, tables, batch, ids of a
bag]. It returns a function that looks up the next set at each call, and a function that gives the
last result as [batch, tables, dim]. Only the first is timed.

To measure more peers on float16 tables, name a Python file in SIDEWARP_LOOKUP_PEERS whose `PEERS`
maps their names to such functions.
"""

import importlib.util
import os
import runpy
from collections.abc import Callable

import torch
from lookup_tables import DIM, FLOAT16, TABLES, Tables

Started = tuple[Callable[[], object], Callable[[], torch.Tensor]]
Peer = Callable[[Tables, torch.Tensor], Started]


def peers_for(tables: Tables) -> dict[str, Peer]:
    peers: dict[str, Peer] = {}
    if tables.format == FLOAT16:
        peers["PyTorch embedding_bag"] = _embedding_bag
        if path := os.environ.get("SIDEWARP_LOOKUP_PEERS"):
            peers |= runpy.run_path(path)["PEERS"]
    if not tables.harness.on_gpu:
        if importlib.util.find_spec("fbgemm_gpu"):
            peers["FBGEMM IntNBit"] = _fbgemm
        else:
            print("skipped FBGEMM: fbgemm-gpu-cpu is not installed")
    return peers


def _embedding_bag(tables: Tables, id_sets: torch.Tensor) -> Started:
    _, _, batch, bag_ids = id_sets.shape
    offsets = torch.arange(batch, dtype=torch.int32, device=id_sets.device) * bag_ids
    rows = tables.rows.view(torch.float16)
    unused = iter([list(zip(rows, ids.flatten(1), strict=True)) for ids in id_sets])
    sums = []

    def run() -> None:
        sums[:] = [
            torch.nn.functional.embedding_bag(ids, table, offsets, mode="sum")
            for table, ids in next(unused)
        ]

    return run, lambda: torch.stack(sums, dim=1)


def _fbgemm(tables: Tables, id_sets: torch.Tensor) -> Started:
    from fbgemm_gpu.split_embedding_configs import SparseType
    from fbgemm_gpu.split_table_batched_embeddings_ops_inference import (
        EmbeddingLocation,
        IntNBitTableBatchedEmbeddingBagsCodegen,
    )

    _, _, batch, bag_ids = id_sets.shape
    kind = {16: SparseType.FP16, 8: SparseType.INT8, 4: SparseType.INT4}[tables.format.bits]
    spec = ("", tables.rows.shape[1], DIM, kind, EmbeddingLocation.HOST)
    bags = IntNBitTableBatchedEmbeddingBagsCodegen([spec] * TABLES, device="cpu")
    bags.initialize_weights()
    # It reads the very same pages.
    assert bags.weights_host.numel() == tables.rows.numel()
    bags.weights_host = tables.rows.flatten()
    offsets = torch.arange(TABLES * batch + 1, dtype=torch.int32) * bag_ids
    unused = iter(id_sets.flatten(1))
    sums = []

    def run() -> None:
        sums[:] = [bags(next(unused), offsets)]

    return run, lambda: sums[0].view(batch, TABLES, DIM)
