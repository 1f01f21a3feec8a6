"""The manual's commands that call a server, run as they stand but for their addresses."""

import json
import os
import subprocess

import numpy as np
import safetensors.numpy
from support import manual
from support.calls import assert_same_bits, random_qkv
from support.server import BIN_DIR


def shell(line, stand_ins):
    env = os.environ | {"SIDEWARP_ADDRESS": stand_ins["127.0.0.1:7410"]}
    env["PATH"] = f"{BIN_DIR}{os.pathsep}{env['PATH']}"
    command = ["bash", "-ec", manual.readdressed(line, stand_ins)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, f"{line}\n{done.stderr}"
    return done.stdout


def test_the_command(stand_ins, tables):
    for name, tensor in zip("qkv", random_qkv(0, dtype=np.float32), strict=True):
        np.save(f"{name}.npy", tensor)
    os.remove("shop.safetensors")
    ends = {"top": " --frames 1", "bench": " --rows 100 --seconds 0.1 --warmup 0"}
    for line in manual.sample("docs/cli.md", "sh", "sidewarp status").splitlines():
        shell(line + ends.get(line.split()[1], ""), stand_ins)
    assert_same_bits(safetensors.numpy.load_file("shop.safetensors")["item"], tables["item"])
    assert np.load("out.npy").shape == np.load("q.npy").shape


def test_grpcurl(stand_ins):
    describe, status = manual.sample("docs/transports.md", "sh", "grpcurl").splitlines()
    assert "rpc Lookup" in shell(describe, stand_ins)
    assert json.loads(shell(status, stand_ins))["models"][0]["name"] == "shop"


def test_a_new_token_file(stand_ins, start_server):
    shell(manual.sample("docs/security.md", "sh", "printf").splitlines()[0], stand_ins)
    with open("tokens") as file:
        tokens = dict(map(str.split, file))
    with start_server("--token-file", "tokens").connect(token=tokens["admin"]) as sw:
        assert sw.put_tables("m", {"t": [[1.0]]}).version == 1
