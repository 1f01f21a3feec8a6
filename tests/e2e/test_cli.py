"""The `sidewarp` command and the demo, run as a user runs them."""

import functools
import json
import pickle
import subprocess

import numpy as np
import pytest
from support import reference
from support.calls import BFLOAT16, random_qkv
from support.command import printed, run_command
from support.server import BIN_DIR

TABLE = np.arange(24, dtype=np.float32).reshape(8, 3)
BRIEFLY = "--seconds 0.05 --warmup 0"


@pytest.fixture
def run(cpu_server, tmp_path, monkeypatch):
    """Runs the command in a scratch folder. Returns its output, or its errors if it fails."""
    monkeypatch.chdir(tmp_path)
    return functools.partial(run_command, SIDEWARP_ADDRESS=cpu_server.unix_address)


@pytest.fixture
def model(run):
    np.save("item.npy", TABLE)
    run("load cli item.npy")
    yield
    run("unload cli")


def save(**arrays):
    for name, array in arrays.items():
        np.save(name, array)


def test_status_shows_devices_and_models(run, model, cpu_server):
    status = run("status")
    for part in [
        "shared-memory lane",
        "cpu:0",
        "backend cpu",
        "KV pages",
        "cli  version",
        "item  8 x 3",
    ]:
        assert part in status
    assert "over gRPC" in run(f"status --address {cpu_server.address}")
    assert "over gRPC" in run(f"--address {cpu_server.address} status")


def test_lookup_takes_lists_and_files(run, model):
    out = run("lookup cli --features item,item --ids 1,2,7 --lengths 2,1 --pooling mean,sum")
    assert printed(out) == [[4.5, 5.5, 6.5, 21, 22, 23]]

    save(ids=np.array([1, -1, 2, 99], np.int16), offsets=np.array([0, 4], np.uint32))
    run(
        "lookup --features item cli --ids ids.npy --offsets offsets.npy --weights 2,1,0.5,1"
        " --padding-id -1 --on-bad-id skip --dtype fp16 -o out.npy"
    )
    expected = (2 * TABLE[1:2] + 0.5 * TABLE[2:3]).astype(np.float16)
    np.testing.assert_array_equal(np.load("out.npy"), expected, strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f2", ">f2", ">f4", "<f8", ">f8"])
def test_load_reads_what_numpy_writes(run, model, dtype, order, version):
    with open("rows.bin", "wb") as file:
        np.lib.format.write_array(file, TABLE.astype(dtype, order=order), version)
    run("load cli user=rows.bin item.npy")
    out = run("lookup cli --features user --ids 0,1,2,3,4,5,6,7 --lengths 1,1,1,1,1,1,1,1")
    assert printed(out) == TABLE.tolist()


def test_load_streams_a_safetensors_file(run, model):
    from safetensors.numpy import save_file

    save_file({"embedding_bags.user.weight": TABLE, "bias": TABLE[0]}, "model.safetensors")
    assert "user  8 x 3 float32" in run("load cli model.safetensors")
    assert printed(run("lookup cli --features user --ids 7 --lengths 1")) == [[21, 22, 23]]


def test_lookup_takes_a_feature_once_and_does_without_pooling(run, model):
    out = run("lookup cli --features item,item --once 0 --ids 0,1,2 --lengths 1,1,1")
    assert printed(out) == [[0, 1, 2, 3, 4, 5], [0, 1, 2, 6, 7, 8]]
    out = run("lookup cli --features item --pooling none --ids 2,0 --lengths 2")
    assert printed(out) == TABLE[[2, 0]].tolist()


def test_keys_ids_and_padding_may_be_unsigned(run, model):
    from safetensors.numpy import save_file

    last, middle = 2**64 - 1, 2**63
    keys = np.array([7, last, middle, middle - 1], np.uint64)
    save_file({"t": np.float32([[1], [2], [4], [8]]), "t.keys": keys}, "model.safetensors")
    run("load cli model.safetensors")
    lookup = "lookup cli --features t --lengths 3 --ids"
    assert printed(run(f"{lookup} 7,-1,{middle}")) == [[7]]
    assert printed(run(f"{lookup} 7,{last},{middle - 1} --padding-id {last}")) == [[9]]

    assert "at most 64 bits" in run(f"{lookup} 7,7,{last + 1}", fails=1)
    assert "at most 64 bits" in run(f"{lookup} 7,7,7 --padding-id {last + 1}", fails=2)
    save(ids=keys[:3])
    assert ".view('int64')" in run(f"{lookup} ids.npy", fails=1)
    save(ids=keys[:3].view("int64"))
    assert printed(run(f"{lookup} ids.npy")) == [[7]]


def test_load_takes_packed_rows(run, model):
    import torch

    packed = torch.ops.quantized.embedding_bag_byte_prepack(torch.from_numpy(TABLE))
    save(item=packed.numpy())
    assert "name their format" in run("load cli item.npy", fails=1)
    assert "item  8 x 3 int8" in run("load cli item.npy --packed int8")
    out = run("lookup cli --features item --ids 7 --lengths 1")
    np.testing.assert_allclose(printed(out), TABLE[7:], atol=0.01)


def test_an_export_comes_back_as_it_was_with_either_client(run, model, cpu_server):
    from safetensors.numpy import load_file, save_file

    keys = np.arange(8) * -(2**50)
    save_file({"user": TABLE, "user.keys": keys, "item": TABLE}, "model.safetensors")
    options = "--store-as int4 --spare-keys 2 --host-tables item --cache-share 0.5"
    tables = run(f"load cli model.safetensors {options}").splitlines()[2:]
    assert sorted(tables) == [
        "    item  8 x 3 int4, in host memory with a cache of 4",
        "    user  8 x 3 int4, keyed with room for 10",
    ]
    run("export cli by_command.safetensors")
    saved = load_file("by_command.safetensors")
    assert saved["user.keys"].tolist() == keys.tolist()
    with cpu_server.connect() as sw:
        sw.load_tables("cli", "by_command.safetensors")
        sw.export_tables("cli", "by_python.safetensors")
    run("load cli by_python.safetensors")
    assert sorted(run("describe cli").splitlines()[1:]) == sorted(tables)
    run("export cli again.safetensors --tables user")
    again = load_file("again.safetensors")
    np.testing.assert_equal(again, {name: saved[name] for name in ["user", "user.keys"]})


def test_rollback_returns_to_the_previous_version(run, model):
    save(item=-TABLE)
    run("load cli item.npy")
    assert "can roll back" in run("list")
    run("rollback cli")
    assert printed(run("lookup cli --features item --ids 1 --lengths 1")) == [[3, 4, 5]]
    run("load cli item.npy --drop-previous")
    assert "no previous version" in run("rollback cli", fails=1)


@pytest.mark.parametrize(
    ("flag", "dtype"), [("", np.float32), ("--dtype fp16", np.float16), ("--dtype bf16", BFLOAT16)]
)
def test_attention_runs_in_the_chosen_type(run, flag, dtype):
    q, k, v = random_qkv(0, dtype=np.float32)
    save(q=q.astype(">f8"), k=np.asfortranarray(k), v=v)
    run(f"attention q.npy k.npy v.npy --causal {flag} -o out.npy --lse lse.npy")
    inputs = [x.astype(dtype) for x in (q, k, v)]
    out = np.load("out.npy")
    assert np.array_equal(out, out.astype(dtype))
    reference.assert_attention(out.astype(dtype), np.load("lse.npy"), *inputs, causal=True)


def test_attention_passes_on_its_options(run):
    q, k, v = (x.swapaxes(1, 2) for x in random_qkv(1, dtype=np.float32))
    mask = np.random.default_rng(1).random((33, 47)) < 0.8
    save(q=q, k=k, v=v, mask=mask)
    out = run(
        "attention q.npy k.npy v.npy --layout bhsd --q-offset 3 --window-left 9 --window-right 2"
        " --scale 0.5 --softcap 4 --mask mask.npy --alibi-slopes .1,.2,.3,.4 --sinks=-1,0,1,2"
    )
    expected, _ = reference.attention(
        *(q, k, v),
        layout="bhsd",
        q_offset=3,
        window=(9, 2),
        scale=0.5,
        softcap=4,
        mask=mask,
        alibi_slopes=np.array([0.1, 0.2, 0.3, 0.4]),
        sinks=np.array([-1.0, 0, 1, 2]),
    )
    np.testing.assert_allclose(printed(out), expected.reshape(-1, 64), atol=1e-4)


@pytest.mark.parametrize("spelling", ["float8_e4m3", "float8_e4m3fn", "fp8"])
def test_load_knows_float8_by_each_name(run, model, spelling):
    save(packed=TABLE.astype(reference.FLOAT8).view(np.uint8))
    loaded = run(f"load cli item.npy packed.npy --store-as {spelling} --packed {spelling}")
    assert loaded.count("float8_e4m3") == 2


def test_attention_takes_packed_sequences(run):
    save(qk=np.zeros((3, 1, 1)), v=np.array([1.0, 3, 8]).reshape(3, 1, 1))
    out = run("attention qk.npy qk.npy v.npy --cu-seqlens-q 0,2,3 --cu-seqlens-k 0,2,3")
    assert printed(out) == [[2], [2], [8]]


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("", 2, "Start with `sidewarp status`"),
        ("stats", 2, "`sidewarp --help`"),
        ("stats", 2, "sidewarp: 'stats' is not one of status, load, "),
        ("bench", 2, "Name a workload"),
        ("bench lokup", 2, "'lokup' is not one of lookup, attention, decode, ping"),
        ("status --timeout 5s", 2, "it is 5s, and must be a number without a unit"),
        ("lookup cli --features item --ids a,b --lengths 2", 1, "nor a list of numbers"),
        ("bench ping --clients 0", 2, "must be from 1 to 1024"),
        ("bench attention --heads 3 --kv-heads 2", 1, "multiple of --kv-heads"),
        ("status --transport fast", 2, "not one of auto|lane|stream|unary"),
        ("status --address unix:nobody", 1, "start sidewarp-server with --listen unix:nobody"),
        ("unload absent", 1, "`sidewarp status` lists"),
        ("load cli words.txt", 1, "load_tables also reads text"),
        ("load cli missing.npy", 1, "missing.npy: No such file"),
        ("load cli x.npy", 1, "x.npy: its shape is [1, 2, 1, 4]; a table has two axes"),
        ("load cli saved.npz", 1, "saved.npz: is a zip archive"),
        ("load cli huge.npy --dtype fp16", 1, "too large for float16"),
        ("load cli item.npy --host-tables user", 1, "'user', which is no table"),
        ("describe absent", 1, "`sidewarp status` lists"),
        ("export cli out.safetensors --tables user", 1, '"user", which is no table'),
        ("export cli .", 1, "is not a regular file"),
        ("lookup cli --features item --ids 1", 2, "`sidewarp lookup --help`"),
        ("lookup cli --features item --ids 88 --lengths 1", 1, "88"),
        ("lookup cli --features item --ids 1.5 --lengths 1", 1, "'1.5' in the list"),
        ("lookup cli --features item --ids x.npy --lengths 1", 1, "x.npy: holds float32"),
        ("attention x.npy x.npy half.npy", 1, "pass --dtype"),
        ("attention x.npy x.npy pickled.npy", 1, "pickled.npy: is a Python pickle"),
        ("attention x.npy x.npy bf16.npy", 1, "bf16.npy: has the type"),
        ("attention x.npy x.npy x.npy --mask whole.npy", 1, ".astype('bool')"),
        ("attention x.npy x.npy x.npy -o nowhere/out.npy", 1, "nowhere/out.npy: No such file"),
    ],
)
def test_errors_say_what_to_do(run, model, tmp_path, arguments, code, words):
    x = np.ones((1, 2, 1, 4), np.float32)
    save(x=x, half=x.astype(np.float16), bf16=x.astype(BFLOAT16), whole=x.astype(int))
    save(huge=TABLE * 1e6)
    np.savez("saved.npz", x=x)
    (tmp_path / "pickled.npy").write_bytes(pickle.dumps(x))
    (tmp_path / "words.txt").write_text("the 0.1 0.2 0.3\n")
    assert words in run(arguments, fails=code)


def test_the_hint_on_text_goes_by_what_a_file_holds(run, tmp_path):
    # Its error repeats these words, since it names the file.
    (tmp_path / "index.json").write_text(
        json.dumps({"weight_map": {"t": "this is not a safetensors file"}})
    )
    complaint = run("load cli index.json", fails=1)
    assert "No such file" in complaint
    assert "reads text" not in complaint


@pytest.mark.parametrize("way", ["lane", "stream", "unary"])
@pytest.mark.parametrize(
    ("workload", "size"),
    [
        ("ping --request-bytes 10 --reply-bytes 5", 15),
        ("lookup --rows 50", 26 * (20 * 4 + 4 + 128 * 2)),
        ("attention --heads 2 --kv-heads 1 --queries 8 --dim 64 --causal", 6 * 8 * 64 * 2),
        ("decode --heads 2 --kv-heads 1 --length 70 --dim 64", 6 * 64 * 2),
        ("decode --caches 3 --tokens 9 --length 0 --heads 8 --dim 8 --fp8", 27 * 32 * 8 * 2),
    ],
)
def test_bench_reports_consistent_figures(run, workload, size, way):
    report = json.loads(
        run(f"bench {workload} --transport {way} --clients 2 --depth 3 {BRIEFLY} --json")
    )
    assert (report["transport"], report["bytes_per_call"]) == (way, size)
    assert report["calls"] >= 6
    assert report["calls_per_second"] == pytest.approx(report["calls"] / report["seconds"])
    assert 0 < report["p50_us"] <= report["p99_us"]
    if workload.startswith("ping"):
        assert report["requests_per_launch"] is None
    else:
        assert 1 <= report["requests_per_launch"] <= 6
    assert "bench-" not in run("status")


def test_bench_keeps_to_a_rate_and_frees_its_caches(run):
    report = json.loads(run("bench decode --length 8 --rate 100 --seconds 0.1 --warmup 0 --json"))
    assert 1 <= report["calls"] <= 11
    assert "0 used by 0 caches" in run("status")


def test_bench_keeps_tables_if_asked_and_notices_wrong_results(run):
    bench = f"bench lookup --tables 1 --rows 8 --dim 3 --dtype fp32 --keep --timing {BRIEFLY}"
    assert "in the kernel" in run(bench)
    assert "bench-1x8x3-float32" in run("status")
    save(t0=TABLE)
    run("load bench-1x8x3-float32 t0.npy")
    assert "wrong result" in run(bench, fails=1)
    run("unload bench-1x8x3-float32")


@pytest.mark.too_large_to_emulate
@pytest.mark.parametrize("address", ["address", "unix_address"])
def test_demo(server, address):
    output = subprocess.check_output(
        [BIN_DIR / "sidewarp-demo", getattr(server, address)], text=True, timeout=120
    )
    assert output.count("results match the reference") == 2
    assert output.count("requests per launch") == 2
