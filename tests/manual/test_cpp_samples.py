"""Gives cpp_samples.cc its servers, and looks at what it has left in them."""

import itertools
import subprocess

import numpy as np
import sidewarp
from support.calls import assert_same_bits, read_rows
from support.server import BIN_DIR


def test_the_samples(stand_ins, own_server, tables):
    command = [BIN_DIR / "sidewarp-cpp-samples", *itertools.chain(*stand_ins.items())]
    subprocess.run(command, check=True, timeout=120)
    with own_server.connect() as sw:
        stepped = read_rows(sw, "shop", "user", [1])
    np.testing.assert_allclose(stepped, tables["user"][[1]] - 0.01, atol=1e-6)
    with sidewarp.connect([stand_ins[f"shard-{n}:7410"] for n in range(3)]) as shards:
        assert_same_bits(read_rows(shards, "shop", "item", np.arange(20)), tables["item"])
