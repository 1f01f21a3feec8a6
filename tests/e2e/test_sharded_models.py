"""A model that the Python client spreads over three servers, against the same model on one."""

import asyncio
import contextlib
import itertools
import signal

import grpc
import numpy as np
import pytest
import sidewarp
import torch
from sidewarp.v1 import embedding_pb2 as pb
from support.calls import assert_same_bits, fails_with, random_array, read_rows, run_together
from support.raw_rpc import call, open_channel
from support.reference import BFLOAT16
from support.server import Server, wait_until

SHARD_BY = ["table", "rows", "auto", "replicate"]
KEYS = np.random.default_rng(0).integers(-(2**63), 2**63, 90)
# Rows and dim. One table has fewer rows than there are shards.
SHAPES = {"big": (700, 8), "tiny": (2, 8), "half": (41, 5), "keyed": (60, 8), "int8": (50, 8)}
TRAINABLE = ["big", "tiny", "half", "keyed"]


@pytest.fixture(scope="module")
def servers():
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Server()) for _ in range(3)]


@pytest.fixture
def many(servers):
    """One member is reached over its lane, and two over gRPC."""
    with sidewarp.connect(addresses_of(servers)) as client:
        yield client


@pytest.fixture
def one(cpu_server):
    with cpu_server.connect("shm") as client:
        yield client


@pytest.fixture
def model(request):
    return request.node.name


def addresses_of(servers):
    return [servers[0].unix_address, *(server.address for server in servers[1:])]


def put_mixed(sw, model, shard_by):
    rng = np.random.default_rng(1)
    tables = {name: random_array(rng, shape) for name, shape in SHAPES.items()}
    options = {"keys": {"keyed": KEYS[:60]}, "capacity": 90, "quantize": {"int8": "int8"}}
    return sw.put_tables(model, tables, shard_by=shard_by, **options)


def put_constant(sw, model, value, shard_by="rows", **options):
    tables = {name: np.full((6, 2), value, np.float32) for name in "abc"}
    return sw.put_tables(model, tables, shard_by=shard_by, **options)


def values_in(sw, model):
    """Of all rows of a model from `put_constant`, in one lookup."""
    return set(sw.lookup(model, list("abc"), list(range(6)) * 3, lengths=[1] * 18).flat)


def load_one_shard(server, model, index, value):
    """What a loader leaves behind if it dies after one shard has switched."""
    tables = [pb.ShardedTable(name=name, rows=6, dim=2) for name in "abc"]
    request = pb.PutTablesRequest(
        model=model,
        shard=pb.Shard(load=value, index=index, count=3, tables=tables),
        tables=[pb.TableSpec(name=name, format=1, rows=2, dim=2) for name in "abc"],
        data=np.full(12, value, np.float32).tobytes(),
    )
    with open_channel(server) as channel:
        call(channel, "PutTables", iter([request]))


def random_lookup(rng, names, poolings):
    unpooled = rng.random() < 0.15
    names = [name for name in names if not unpooled or SHAPES[name][1] == 8]
    features = rng.choice(names, rng.integers(1, 6)).tolist()
    once = [index for index in range(len(features)) if rng.random() < 0.25]
    batch = rng.integers(1, 6)
    skips = rng.random() < 0.4
    ids, lengths = [], []
    for index, name in enumerate(features):
        sizes = rng.integers(0, rng.choice([2, 8]), 1 if index in once else batch)
        lengths += sizes.tolist()
        beyond = 2 * skips
        pool = KEYS if name == "keyed" else np.arange(-beyond, SHAPES[name][0] + beyond)
        ids += rng.choice(pool, sizes.sum()).tolist()
    options = {
        "features": features,
        "ids": np.array(ids, np.int64),
        "once": once,
        "pooling": "none" if unpooled else rng.choice(poolings, len(features)).tolist(),
        "on_bad_id": "skip" if skips else "error",
    }
    if rng.random() < 0.5:
        options["lengths"] = np.array(lengths, np.int32)
    else:
        options["offsets"] = np.cumsum([0, *lengths])
    if rng.random() < 0.5:
        options["weights"] = random_array(rng, len(ids))
    if ids and rng.random() < 0.4:
        options["padding_id"] = ids[rng.integers(len(ids))]
    return options


def assert_close_tables(actual, expected):
    assert list(actual) == list(expected)
    for name, theirs in expected.items():
        ours = actual[name]
        assert (ours.spec.rows, ours.spec.format) == (theirs.spec.rows, theirs.spec.format)
        orders = [slice(None) if it.keys is None else np.argsort(it.keys) for it in (ours, theirs)]
        for part in ("keys", "rows", "moments"):
            if getattr(theirs, part) is None:
                continue
            got, wanted = getattr(ours, part)[orders[0]], getattr(theirs, part)[orders[1]]
            if got.dtype == np.float32:
                np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)
            else:
                assert_same_bits(got, wanted)


def error_of(work):
    with pytest.raises(sidewarp.Error) as caught:
        work()
    return caught.value.code, caught.value.message


@pytest.mark.parametrize("shard_by", SHARD_BY)
def test_random_lookups_equal_those_of_one_server(many, one, model, shard_by):
    for sw in (many, one):
        put_mixed(sw, model, shard_by)
    rng = np.random.default_rng(2)
    for round_ in range(120):
        options = random_lookup(rng, SHAPES, ["sum", "mean", "max"])
        dtype = [np.float32, np.float16, BFLOAT16][rng.integers(3)]
        options |= {"out_dtype": dtype, "return_details": True}
        expected, theirs = one.lookup(model, **options)
        if round_ % 2:
            actual, ours = many.lookup(model, **options)
        else:
            actual, ours = many.submit_lookup(model, **options).result()
        assert (ours.skipped_ids, ours.unknown_ids) == (theirs.skipped_ids, theirs.unknown_ids)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        last_bit = 1e-5 if dtype == np.float32 else 2**-7
        np.testing.assert_allclose(
            actual.astype(np.float32), expected.astype(np.float32), rtol=last_bit, atol=1e-5
        )


def test_rows_and_keys_lie_where_the_api_says(many, servers, model):
    put_mixed(many, model, "auto")
    sizes = []
    for index, server in enumerate(servers):
        with server.connect() as shard:
            tables = shard.get_tables(model)
        assert len(tables["big"].rows) == [234, 234, 232][index]
        sizes.append(set(tables) - {"big"})
    assert sorted(itertools.chain(*sizes)) == ["half", "int8", "keyed", "tiny"] and all(sizes)

    put_mixed(many, model, "rows")
    for index, server in enumerate(servers):
        with server.connect() as shard:
            held = shard.get_tables(model, ["keyed"])["keyed"].keys.tolist()
        high_halves = {key: key * 0xD6E8FEB86659FD93 % 2**64 >> 32 for key in KEYS[:60].tolist()}
        assert held == [key for key, high in high_halves.items() if high * 3 >> 32 == index]


def test_bad_calls_fail_in_the_words_of_one_server(many, one, model):
    for sw in (many, one):
        put_mixed(sw, model, "rows")
    good = {"features": ["half", "big"], "ids": [1, 2, 3, 699], "lengths": [1, 0, 1, 2]}
    by_offsets = {"lengths": None}
    for change in [
        {"ids": [1, 2, 3, 700]},
        {"ids": [-1, 2, 3, 700]},
        {"ids": [[1, 2], [3, 4]]},
        {"features": []},
        {"features": ["big", "nothing"]},
        {"lengths": [1, 1, 2]},
        {"lengths": [1, -1, 2, 2]},
        {"lengths": [2**62] * 4},
        {"lengths": [1, 1, 1, 0]},
        {"offsets": [0, 1, 2, 3, 4]},
        by_offsets,
        *(by_offsets | {"offsets": it} for it in ([], [1, 1, 4], [0, 5, 4], [0, 3, 2], [0, 1, 3])),
        {"weights": [1.0]},
        {"pooling": ["sum"] * 3},
        {"pooling": ["sum", "none"]},
        {"pooling": "none"},
        {"once": [2]},
        {"once": [0, 0]},
        {"once": [0, 1]},
        {"features": ["big", "int8"], "ids": [1, 2, 3, 4], "keep_ids": True},
    ]:
        ours, theirs = (error_of(lambda: sw.lookup(model, **good | change)) for sw in (many, one))  # noqa: B023
        assert ours == theirs, change
    for write in [
        lambda sw: sw.upsert(model, "big", [0, 700], np.ones((2, 8), np.float32)),
        lambda sw: sw.upsert(model, "big", [0, 699], np.ones((2, 7), np.float32)),
        lambda sw: sw.upsert(model, "int8", [0, 49], np.ones((2, 8), np.uint8)),
        lambda sw: sw.upsert(model, "nothing", [0], np.ones((1, 8), np.float32)),
        lambda sw: sw.update(model, **good, grads=np.ones((2, 12), np.float32), lr=1),
        lambda sw: sw.update(model, ["int8"], [0], lengths=[1], grads=[[1.0] * 8], lr=1),
    ]:
        assert error_of(lambda: write(many)) == error_of(lambda: write(one))  # noqa: B023
    with fails_with("INVALID_ARGUMENT", "max"):
        many.update(model, **good, pooling="max", grads=np.ones((2, 13), np.float32), lr=1)
    with fails_with("INVALID_ARGUMENT", "out has shape (2, 12)", "(2, 13)"):
        many.lookup(model, **good, out=np.empty((2, 12), np.float32))
    with fails_with("NOT_FOUND", "nothing"):
        many.lookup("nothing", **good)
    assert many.describe_model(model).writes == 0


def test_results_have_the_callers_kind_and_any_size(many, one, model):
    for sw in (many, one):
        put_mixed(sw, model, "rows")
    out = torch.empty(3, 8, dtype=torch.bfloat16)
    assert read_rows(many, model, "big", torch.tensor([0, 300, 699]), out=out) is out
    assert out.equal(read_rows(one, model, "big", torch.tensor([0, 300, 699])).bfloat16())
    assert many.lookup(model, ["big", "half"], [], lengths=[]).shape == (0, 13)
    ids = np.random.default_rng(3).integers(0, 700, 450_000)  # Each shard needs a held buffer.
    large = many.submit_lookup(model, ["big"], ids, lengths=[len(ids)], pooling="none")
    assert_same_bits(large.result(), read_rows(one, model, "big", ids))


@pytest.mark.parametrize("shard_by", ["table", "rows", "replicate"])
def test_random_writes_equal_those_of_one_server(many, one, servers, model, shard_by):
    for sw in (many, one):
        put_mixed(sw, model, shard_by)
    rng = np.random.default_rng(4)
    for round_ in range(40):
        options = random_lookup(rng, TRAINABLE, ["sum", "mean"])
        grads = random_array(rng, one.lookup(model, **options).shape)
        step = {"grads": grads, "lr": 0.1, "optimizer": ["sgd", "rowwise_adagrad"][round_ % 2]}
        theirs = one.update(model, **options, **step)
        if round_ % 3:
            ours = many.submit_update(model, **options, **step).result()
        else:
            ours = many.update(model, many.lookup(model, **options, keep_ids=True)[1], **step)
        assert (ours.skipped_ids, ours.unknown_ids) == (theirs.skipped_ids, theirs.unknown_ids)

        name = list(SHAPES)[round_ % len(SHAPES)]
        count, dim = SHAPES[name]
        ids = rng.choice(KEYS if name == "keyed" else count, rng.integers(0, 12))
        rows = random_array(rng, (len(ids), dim))
        ours, theirs = (sw.upsert(model, name, ids, rows) for sw in (many, one))
        assert ours.new_keys == theirs.new_keys
    expected = one.get_tables(model)
    assert_close_tables(many.get_tables(model), expected)
    for server in servers if shard_by == "replicate" else ():
        with server.connect() as replica:
            assert_close_tables(replica.get_tables(model), expected)


@pytest.mark.parametrize("shard_by", ["rows", "replicate"])
def test_a_write_keeps_to_its_token_and_its_version(many, servers, model, shard_by):
    version = put_constant(many, model, 1, shard_by).version
    bags = {"features": list("abc"), "ids": list(range(6)) * 3, "lengths": [6] * 3}
    step = {"grads": np.ones((1, 6), np.float32), "lr": 1, "optimizer": "sgd"}
    with sidewarp.connect(addresses_of(servers)) as other:
        first = other.update(model, **bags, **step, token="t", model_version=version)
    again = many.update(model, **bags, **step, token="t")
    assert (first.model_version, first.repeated, again.repeated) == (version, False, True)
    _, kept = many.lookup(model, **bags, keep_ids=True)
    assert [values_in(many, model) for _ in servers] == [{0}] * 3

    with sidewarp.connect(addresses_of(servers)) as other:
        put_constant(other, model, 5, shard_by)
    with fails_with("FAILED_PRECONDITION", "version gone"):
        many.update(model, kept, **step)
    many.update(model, **bags, **step)
    assert [values_in(many, model) for _ in servers] == [{4}] * 3


def test_files_go_in_and_out_whole(many, one, model, tmp_path):
    put_mixed(one, model, "auto")
    one.update(model, ["keyed"], KEYS[:1], lengths=[1], grads=[[1.0] * 8], lr=1)
    one.export_tables(model, tmp_path / "one.safetensors")
    seen = []
    status = many.load_tables(
        model, tmp_path / "one.safetensors", shard_by="rows", progress=lambda *it: seen.append(it)
    )
    assert seen[-1][0] == seen[-1][1]
    assert {spec.name: (spec.rows, spec.dim) for spec in status.tables} == SHAPES
    assert status == many.describe_model(model) and status in many.list_models()
    for sw in (many, one):  # Only one shard of this table gets moments.
        sw.update(model, ["big"], [300], lengths=[1], grads=[[1.0] * 8], lr=1)
    many.export_tables(model, tmp_path / "many.safetensors")
    one.load_tables("from shards", tmp_path / "many.safetensors")
    assert_close_tables(one.get_tables("from shards"), one.get_tables(model))
    assert list(many.get_tables(model, ["tiny", "big"])) == ["tiny", "big"]

    empty = {"new": sidewarp.Zeros(0, 4), "zeros": sidewarp.Zeros(10, 4)}
    many.put_tables(model, empty, keys={"new": []}, capacity=3000, shard_by="rows")
    rows = random_array(np.random.default_rng(5), (3000, 4))
    assert many.upsert(model, "new", np.arange(3000) * 7, rows).new_keys == 3000
    assert_same_bits(read_rows(many, model, "new", np.arange(3000) * 7), rows)
    assert not read_rows(many, model, "zeros", [0, 9]).any()
    many.unload_model(model)
    with fails_with("NOT_FOUND"):
        many.describe_model(model)


def test_no_reply_mixes_loads_while_models_are_swapped(many, servers, model):
    put_constant(many, model, 0)
    last, seen = 24, set()

    def swap(_):
        with sidewarp.connect(addresses_of(servers)) as loader:
            for value in range(1, last + 1):
                put_constant(loader, model, value, SHARD_BY[value // 2 % 4])
                assert values_in(loader, model) == {value}
                if value % 3 == 0:
                    wait_until(lambda: value in seen)  # noqa: B023

    def read(ended):
        while not ended.is_set():
            [value] = values_in(many, model)
            seen.add(value)

    run_together(swap, read, read)
    assert last in seen


def test_a_load_that_reached_one_shard_is_passed_over_and_undone(many, servers, model):
    first = put_constant(many, model, 1)
    load_one_shard(servers[0], model, 0, 7)
    with sidewarp.connect(addresses_of(servers)) as newcomer:
        assert values_in(newcomer, model) == values_in(many, model) == {1}
    assert many.describe_model(model).version == first.version
    with fails_with("FAILED_PRECONDITION", "shard 0 of 3", "roll it back"):
        many.upsert(model, "a", [0], [[1, 1]], retry=0)
    with fails_with("FAILED_PRECONDITION", "shard 0 of 3", "another load"):
        many.get_tables(model)
    assert many.roll_back_model(model).version == first.version
    many.upsert(model, "a", [0], [[1, 1]])

    load_one_shard(servers[1], model, 1, 8)
    second = put_constant(many, model, 2)
    assert second.previous_version == first.version
    for _ in range(2):
        assert many.roll_back_model(model, first.version).version == first.version
        assert values_in(many, model) == {1}
    assert many.roll_back_model(model) == second


def test_replicas_roll_back_together(many, model):
    first = put_constant(many, model, 1, "replicate")
    with fails_with("FAILED_PRECONDITION", "no previous version"):
        many.roll_back_model(model)
    put_constant(many, model, 2, "replicate")
    for version, value in [(None, 1), (first.version, 1), (None, 2)]:
        many.roll_back_model(model, version)
        assert [values_in(many, model) for _ in range(3)] == [{value}] * 3
    put_constant(many, model, 3)
    many.roll_back_model(model)
    assert [values_in(many, model) for _ in range(3)] == [{2}] * 3


def test_a_failed_load_changes_nothing(many, servers, model):
    too_large = np.ones((6, 2), np.float32)
    too_large[5] = 1e30
    overflow = {"tables": {"a": too_large}, "quantize": "float16", "shard_by": "rows"}
    with fails_with("INVALID_ARGUMENT", "shard 2 of 3", servers[2].address, "float16"):
        many.put_tables(model, **overflow)
    assert model not in [it.name for it in many.list_models()]

    def give_up(done, total):
        if done == total:
            raise KeyError

    version = put_constant(many, model, 1).version
    with fails_with("INVALID_ARGUMENT", "shard 2 of 3"):
        many.put_tables(model, **overflow)
    with pytest.raises(KeyError):
        put_constant(many, model, 2, "table", progress=give_up)
    with fails_with("INVALID_ARGUMENT", "shard", "name"):  # Refused while data is still to come.
        many.put_tables(model, {"": np.ones((1 << 20, 8), np.float32)}, shard_by="rows")
    with fails_with("INVALID_ARGUMENT", "keep_previous"):
        put_constant(many, model, 2, keep_previous=False)
    with fails_with("INVALID_ARGUMENT", "shard_by", "'replicate'"):
        put_constant(many, model, 2, "columns")
    with fails_with("FAILED_PRECONDITION", "no previous version"):
        many.roll_back_model(model)
    assert many.upsert(model, "a", range(6), np.ones((6, 2), np.float32)).model_version == version
    assert values_in(many, model) == {1}


def test_the_list_must_be_that_of_the_load(many, servers, cpu_server, model):
    put_constant(many, model, 1)
    a, b, c = (server.address for server in servers)
    for addresses, words in [
        ([a, c, b], f"{c} holds shard 2 of 3"),
        ([a, b], "list of 2"),
        ([a, b, c, cpu_server.address], "list of 4"),
        ([a], "only a shard"),
    ]:
        with sidewarp.connect(addresses) as sw, fails_with("FAILED_PRECONDITION", words):
            values_in(sw, model)
    with sidewarp.connect(f"{a}, {b}, {c}") as sw:
        assert values_in(sw, model) == {1}


def test_a_dead_shard_is_named_and_returns_with_its_data(start_server, tmp_path):
    servers = [start_server("--data-dir", tmp_path / name) for name in "ab"] + [start_server()]
    dead = f"shard 1 of 3 ({servers[1].address})"

    def works():
        try:
            return values_in(sw, "m")
        except sidewarp.Error as error:
            if error.code != grpc.StatusCode.UNAVAILABLE:
                raise

    with sidewarp.connect(addresses_of(servers)) as sw:
        put_constant(sw, "m", 1)
        sw.upsert("m", "a", [2], [[5, 5]])
        servers[1].stop(signal.SIGKILL)
        step = {"lengths": [2], "grads": [[1, 1]], "lr": 1, "optimizer": "sgd", "token": "t"}
        with sidewarp.connect(addresses_of(servers)) as newcomer:
            for work in [
                lambda: values_in(sw, "m"),
                lambda: values_in(newcomer, "m"),
                lambda: sw.update("m", ["b"], [0, 3], **step, retry=0),
                lambda: sw.get_tables("m"),
                lambda: put_constant(sw, "m", 2),
            ]:
                with fails_with("UNAVAILABLE", dead):
                    work()
        assert read_rows(sw, "m", "a", [0, 5]).tolist() == [[1, 1]] * 2
        status = sw.status()
        assert status.unreachable == (servers[1].address,) and dead in status.models[0].failure

        servers[1].start()
        assert wait_until(works) == {0, 1, 5}
        assert not sw.update("m", ["b"], [0, 3], **step).repeated
        assert read_rows(sw, "m", "b", [0, 3]).tolist() == [[0, 0]] * 2

        servers[2].stop(signal.SIGKILL)
        servers[2].start()
        with fails_with("FAILED_PRECONDITION", "shard 2 of 3", "load the model again"):
            wait_until(works)
        put_constant(sw, "m", 3)
        assert values_in(sw, "m") == {3}


def test_a_stalled_shard_costs_a_call_its_timeout_only(many, servers, model):
    put_constant(many, model, 1)
    with servers[1].stalled():
        with fails_with("DEADLINE_EXCEEDED", "shard 1 of 3"):
            read_rows(many, model, "a", [2], timeout=0.2)
        with fails_with("DEADLINE_EXCEEDED"):
            many.submit_lookup(model, ["a"], [0, 2], lengths=[2], timeout=0.2).result()
        assert many.submit_lookup(model, ["a"], [0, 2], lengths=[2]).cancel()
        assert read_rows(many, model, "a", [0, 5]).tolist() == [[1, 1]] * 2
    assert values_in(many, model) == {1}


def test_the_asyncio_client_shards_too(servers, model):
    table = random_array(np.random.default_rng(6), (300, 4))

    async def main():
        async with sidewarp.aio.connect(addresses_of(servers)) as loader:
            await loader.put_tables(model, {"t": sidewarp.Zeros(300, 4)})
        async with sidewarp.aio.connect(addresses_of(servers)) as sw:
            await sw.upsert(model, "t", np.arange(300), table)
            bags = ([row, 299 - row] for row in range(300))
            return await asyncio.gather(*(sw.lookup(model, ["t"], it, lengths=[2]) for it in bags))

    assert_same_bits(np.concatenate(asyncio.run(main())), table + table[::-1])
