"""The examples, run as a user runs them, and the real model's tensors on every backend."""

import os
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


def refusal(name, *arguments, env=None):
    command = [sys.executable, ROOT / "client/examples" / name, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, env=python_env() | (env or {}))
    assert result.returncode and "Traceback" not in result.stderr, result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("name", "lacking", "extra"),
    [
        ("criteo.py", "numpy", ""),
        ("gpt2.py", "torch", "[transformers]"),
        ("movielens.py", "torch", "[torch]"),
    ],
)
def test_an_example_says_what_to_install(tmp_path, name, lacking, extra):
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules[{lacking!r}] = None")
    path = os.pathsep.join([str(tmp_path), python_env()["PYTHONPATH"]])
    text = refusal(name, "--help", env={"PYTHONPATH": path})
    assert f"python client/examples/{name}" in text
    assert re.search(rf"pip install '?\./client/python{re.escape(extra)}", text)


def test_criteo_explains_a_wrong_file_and_reads_only_the_start_of_a_long_one(cpu_server, tmp_path):
    log = tmp_path / "log"
    log.write_text(("1" + "\t" * 13 + "\tab" * 26 + "\n") * 8 + "cut\n")
    for wrong in (log, tmp_path, tmp_path / "absent"):
        assert "cannot be read as Criteo's log" in refusal("criteo.py", wrong)
    output = run_example("criteo.py", log, "--samples", "8", "--address", cpu_server.address)
    assert output.startswith("8 samples")


def test_movielens_explains_a_wrong_folder_or_program(tmp_path):
    for program, words in [
        (BIN_DIR / "sidewarp-server", "no unpacked MovieLens folder"),
        (tmp_path / "absent", "./dev build"),
    ]:
        assert words in refusal("movielens.py", tmp_path, "--server", program)


def test_gpt2_looks_for_the_server_and_then_for_the_model(cpu_server, tmp_path):
    for address, words in [
        (f"unix:{cpu_server.folder}/absent", "no server listens"),
        (cpu_server.unix_address, "cannot be loaded"),
    ]:
        assert words in refusal("gpt2.py", "--model", tmp_path, env={"SIDEWARP_ADDRESS": address})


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
