"""The `sidewarp` command on many servers, and on models that the Python client shares with it."""

import functools
import signal
import subprocess

import numpy as np
import pytest
import sidewarp
from support.calls import fails_with
from support.command import printed, run_command
from support.server import BIN_DIR

BIG = np.arange(60, dtype=np.float32).reshape(20, 3)
SMALL = -BIG[:4]
BRIEFLY = "--seconds 0.05 --warmup 0"


@pytest.fixture
def servers(start_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("big.npy", BIG)
    np.save("small.npy", SMALL)
    return [start_server() for _ in range(3)]


@pytest.fixture
def addresses(servers):
    return [servers[0].unix_address, servers[1].address, servers[2].address]


@pytest.fixture
def run(addresses):
    listed = ",".join(addresses)
    return lambda arguments, **options: run_command(f"{arguments} --server {listed}", **options)


@pytest.mark.parametrize("form", ["{unix},{tcp}", "{unix}, {other_unix}", "{tcp},{unix}"])
def test_both_clients_split_a_list_at_its_commas(servers, form):
    first, second, _ = servers
    text = form.format(unix=first.unix_address, tcp=second.address, other_unix=second.unix_address)
    members = [piece.strip() for piece in text.split(",")]
    with sidewarp.connect(text) as sw:
        assert [device.address for device in sw.status().devices] == members
    status = run_command("status", SIDEWARP_ADDRESS=text)
    assert [member for member in members if f"cpu:0 at {member}" in status] == members


def test_both_clients_refuse_a_comma_in_a_sockets_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rule = "a socket's path must have no comma"
    for address in ("unix:a,b", "unix:a,unix:b,c"):
        with fails_with("INVALID_ARGUMENT", address, rule):
            sidewarp.connect(address)
        assert rule in run_command(f"status --address {address}", fails=1)


def test_a_model_is_sharded_shown_and_managed(run, servers):
    lookup = "lookup m --features big,small --ids 0,19,3 --lengths 2,1 --pooling mean"
    loaded = run("load m big.npy small.npy")
    assert "big  20 x 3 float32, split by rows" in loaded
    assert "small  4 x 3 float32, on shard 0" in loaded
    assert printed(run(lookup)) == [[*BIG[[0, 19]].mean(axis=0), *SMALL[3]]]
    assert "only a shard" in run_command(f"{lookup} -a {servers[1].address}", fails=1)

    run("export m m.safetensors")
    assert "split" not in run("load m m.safetensors --shard-by table")
    assert "split by rows" in run("rollback m")
    status = run("status")
    assert status.count("in 3 shards") == 1 and f"cpu:0 at {servers[2].address}" in status

    servers[2].stop(signal.SIGKILL)
    assert f"shard 2 of 3 ({servers[2].address})" in run(lookup, fails=1)
    assert f"server 2 of 3 ({servers[2].address})" in run("status", fails=1)


@pytest.mark.parametrize("shard_by", ["auto", "table", "rows"])
def test_each_client_reads_what_the_other_has_loaded(run, addresses, shard_by):
    rng = np.random.default_rng(0)
    keys = rng.integers(-(2**63), 2**63, len(BIG))
    ids = np.concatenate([np.arange(len(BIG)), keys, np.arange(len(SMALL))])
    lengths = [len(BIG), len(keys), len(SMALL)]
    rows = np.concatenate([BIG, BIG + 100, SMALL]).tolist()
    np.save("ids.npy", ids)
    with sidewarp.connect(addresses) as sw:
        tables = {"big": BIG, "keyed": BIG + 100, "small": SMALL}
        loaded = sw.put_tables("py", tables, keys={"keyed": keys}, shard_by=shard_by)
        bags = f"--features {','.join(tables)} --ids ids.npy --lengths 20,20,4 --pooling none"
        assert printed(run(f"lookup py {bags}")) == rows
        assert f"version {loaded.version}," in run("describe py")

        run("export py m.safetensors")
        run(f"load cpp m.safetensors --shard-by {shard_by}")
        assert sw.lookup("cpp", list(tables), ids, lengths=lengths, pooling="none").tolist() == rows


def warnings_of(arguments, address):
    command = [BIN_DIR / "sidewarp", *arguments.split(), "--address", address]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stderr


def test_one_shard_does_not_pass_for_the_model(run, addresses):
    run("load m big.npy")
    for arguments in ["export m m.safetensors", "describe m"]:
        assert "only shard 1 of 3" in warnings_of(arguments, addresses[1])
        assert warnings_of(arguments, ",".join(addresses)) == ""


def test_a_load_warns_of_likely_slips(addresses):
    load = functools.partial(warnings_of, address=addresses[0])
    assert "'big.npy' is taken as the model's name" in load("load big.npy small.npy")
    assert "--cache-share has no effect" in load("load m big.npy --cache-share 0.5")
    assert "--spare-keys has no effect" in load("load m big.npy --spare-keys 5")
    assert load("load m big.npy --host-tables big --cache-share 0.5") == ""


def test_benchmarks_check_their_results_on_a_list(run):
    run(f"bench lookup --tables 2 --rows 50 --batch 3 --depth 4 {BRIEFLY}")
    run(f"bench decode --caches 3 --length 8 --heads 8 {BRIEFLY}")


def test_a_balanced_name_computes_but_does_not_load(servers):
    name = "ipv4:" + ",".join(server.address for server in servers)
    run_command(f"bench decode --caches 3 --length 8 --heads 8 {BRIEFLY} -a {name}")
    assert "--model" in run_command(f"load m big.npy -a {name}", fails=1)
