"""The examples, run as a user runs them, and the real model's tensors on every backend."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import gpt2, reference
from support.server import ROOT, python_env

MOVIELENS = Path(
    os.environ.get("SIDEWARP_DATA_DIR_MOVIELENS", ROOT.parent / "shared/data/ml-latest-small")
)


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "client/examples" / name, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, env=python_env())
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_gpt2_generates_the_same_text(start_server):
    folder, server = gpt2.model_folder(), start_server()
    output = run_example(
        "gpt2.py", "--address", server.unix_address, "--model", folder, "--tokens", "8"
    )
    texts = [line.partition(":")[2].strip() for line in output.splitlines()[:-1]]
    assert texts == texts[:1] * 4
    metrics = server.metrics()
    assert metrics.total("sidewarp_requests_total", op="attention") == 12 * 8
    assert metrics.total("sidewarp_requests_total", op="kv_attend") == 12 * (1 + 2 * 8)


@pytest.mark.skipif(not MOVIELENS.is_dir(), reason="SIDEWARP_DATA_DIR_MOVIELENS names no folder")
def test_movielens_matches_embedding_bag(server):
    output = run_example("movielens.py", "--address", server.address, MOVIELENS)
    assert output.count("matches torch.nn.EmbeddingBag") == 3


@pytest.fixture(scope="module")
def gpt2_layers():
    return gpt2.captured_tensors()


@pytest.mark.parametrize("dtype", [reference.BFLOAT16, np.float16], ids=np.dtype)
def test_tensors_captured_from_gpt2(sw, gpt2_layers, dtype):
    options = {"layout": "bhsd", "causal": True}
    for q, k, v in gpt2_layers.astype(dtype):
        for queries in (q, q[:, :, -1:]):
            out, lse = sw.attention(queries, k, v, return_lse=True, **options)
            reference.assert_attention(out, lse, queries, k, v, **options)
