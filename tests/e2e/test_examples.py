"""The examples, run as a user runs them, and the real model's tensors on every backend."""

import re
import subprocess
import sys

import numpy as np
import pytest
from support import gpt2, reference
from support.samples import sample
from support.server import BIN_DIR, ROOT, python_env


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


@pytest.mark.too_large_to_emulate
def test_movielens_is_trained_and_served_across_a_kill(device):
    program = BIN_DIR / "sidewarp-server"
    data = sample("ml-latest-small")
    output = run_example("movielens.py", data, "--server", program, "--devices", device)
    losses = re.findall(r"loss (\S+) served, (\S+) in PyTorch", output)
    served, local = np.array(losses, float).T
    np.testing.assert_allclose(served, local, atol=2e-4)
    assert served[-1] < served[0]
    [errors] = re.findall(
        r"error: (\S+) of the mean rating, (\S+) in float32, (\S+) in int8", output
    )
    of_mean, in_float32, in_int8 = map(float, errors)
    assert in_float32 < 0.9 * of_mean and abs(in_int8 - in_float32) < 0.005
    assert "after kill -9: the same bits" in output


def test_criteo_works_with_raw_ids_and_empty_cells(server):
    output = run_example("criteo.py", sample("criteo_sample.txt"), "--address", server.address)
    assert "200 samples, 573 of 5200 cells empty" in output
    first, *_, last = map(float, re.findall(r"loss (\S+)", output))
    assert last < first / 2
    assert "match the exported tables" in output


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
