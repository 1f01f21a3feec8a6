"""What the samples take for granted: a working folder, servers at their addresses, and files."""

import shutil

import numpy as np
import pytest
import safetensors.numpy
from support.calls import random_array
from support.certificates import Certificates


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    """They are also in the working folder, under each name that the samples give them."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    made = {name: random_array(rng, (20, 32)) for name in ("user", "item")}
    for name, table in made.items():
        np.save(f"{name}s.npy", table)
    for name in ("shop", "model"):
        safetensors.numpy.save_file(made, f"{name}.safetensors")
    return made


@pytest.fixture
def own_server(start_server, tables):
    server = start_server()
    with server.connect() as sw:
        sw.put_tables("shop", tables)
    return server


@pytest.fixture
def stand_ins(own_server, start_server, tmp_path):
    """For each address in the manual, that of a server of this test. One wants `secret`."""
    certificates = Certificates(tmp_path)
    for made, name in zip(certificates.client, ("app.crt", "app.key"), strict=True):
        shutil.copy(made, name)
    (tmp_path / "tokens").write_text("compute secret\n")
    guarded = start_server(*certificates.server_flags(mutual=True), "--token-file", "tokens")
    return {
        "127.0.0.1:7410": own_server.address,
        "unix:/tmp/sidewarp.sock": own_server.unix_address,
        "unix:/run/sidewarp.sock": own_server.unix_address,
        "dns:///sidewarp:7410": f"dns:///{own_server.address}",
        "sidewarp.example.com:7410": guarded.address,
        **{f"shard-{number}:7410": start_server().address for number in range(3)},
    }
