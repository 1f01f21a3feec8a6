"""main_job.py BIN-DIR: starts that server, and checks each op against NumPy by each way in."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import sidewarp

ADDRESS = "unix:socket"
rng = np.random.default_rng(0)
items = rng.standard_normal((100, 8), np.float32)
pooled = [items[[3, 14]].mean(0), items[15]]


def check_attention(sw):
    q, k, v = rng.standard_normal((3, 1, 16, 2, 32), np.float32)
    weights = np.tril(np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(32)))
    expected = np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v)
    np.testing.assert_allclose(sw.attention(q, k, v, causal=True), expected, atol=1e-5)
    with sw.kv_cache(layers=1, kv_heads=2, head_dim=32, dtype="float16") as kv:
        out = kv.attend(0, *(each[0].astype(np.float16) for each in (q, k, v)))
    np.testing.assert_allclose(out, expected[0], atol=1e-2)


def check_lookup(sw):
    sw.put_tables("shop", {"item": items})
    out = sw.lookup("shop", ["item"], ids=[3, 14, 15], lengths=[2, 1], pooling="mean")
    np.testing.assert_allclose(out, pooled, atol=1e-6)


def check_command(program):
    bags = ["--features=item", "--ids=3,14,15", "--lengths=2,1", "--pooling=mean"]
    subprocess.run([program, "lookup", "shop", *bags, "-a", ADDRESS, "-o", "out.npy"], check=True)
    np.testing.assert_allclose(np.load("out.npy"), pooled, atol=1e-6)


programs = Path(sys.argv[1])
flags = ["--devices=cpu", f"--listen={ADDRESS}", "--metrics=off", "--data-dir=data"]
with subprocess.Popen([programs / "sidewarp-server", *flags], stdout=subprocess.PIPE) as server:
    try:
        assert b"ready" in server.stdout.readline()
        for transport in ("shm", "grpc"):
            with sidewarp.connect(ADDRESS, transport=transport) as client:
                check_attention(client)
                check_lookup(client)
            print(transport)
        check_command(programs / "sidewarp")
        print("command")
    finally:
        server.terminate()
sys.exit(server.returncode)
