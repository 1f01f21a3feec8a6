"""Upserts and updates: their arithmetic, their order, and sending them again."""

import asyncio
import threading

import numpy as np
import pytest
import sidewarp
from hypothesis import given, settings
from hypothesis import strategies as st
from sidewarp._embedding.writes import Write
from support import reference
from support.calls import (
    assert_same_tables,
    fails_with,
    put_random_tables,
    random_array,
    random_bags,
    read_rows,
    run_together,
)
from support.server import wait_until

ONE_STEP = {
    "features": ["t"],
    "ids": [0],
    "lengths": [1],
    "grads": [[1]],
    "optimizer": "sgd",
    "lr": 1,
}


def column(sw, model):
    return sw.get_tables(model)["t"].rows.ravel().tolist()


def test_an_upsert_is_read_back_and_the_last_of_a_repeated_id_wins(sw):
    model = sw.put_tables("upserts", {"t": np.zeros((4, 1), np.float16)})
    result = sw.upsert("upserts", "t", [3, 1, 3], [[5], [6], [7]], return_timing=True)
    assert (result.model_version, result.repeated, result.new_keys) == (model.version, False, 0)
    assert result.timing.device == model.device
    assert read_rows(sw, "upserts", "t", [0, 1, 2, 3]).ravel().tolist() == [0, 6, 0, 7]
    sw.upsert("upserts", "t", [], np.zeros((0, 1), np.float32))
    assert column(sw, "upserts") == [0, 6, 0, 7]


def test_upserts_add_keys_until_the_capacity(sw):
    sw.put_tables("growing", {"t": sidewarp.Zeros(0, 1)}, keys=[], capacity=3)
    assert sw.upsert("growing", "t", [-5, 2**50, -5], [[1], [2], [3]]).new_keys == 2
    with fails_with("RESOURCE_EXHAUSTED", "capacity", 3):
        sw.upsert("growing", "t", [-5, 8, 9], [[4], [5], [6]])
    assert sw.upsert("growing", "t", [9], [[7]]).new_keys == 1
    assert read_rows(sw, "growing", "t", [-5, 2**50, 8, 9]).ravel().tolist() == [3, 2, 0, 7]


def test_writes_larger_than_a_message(sw):
    rows = random_array(np.random.default_rng(0), (3000, 512))
    ids = np.arange(len(rows))
    sw.put_tables("large", {"t": sidewarp.Zeros(*rows.shape)})
    sw.upsert("large", "t", ids, rows)
    out, kept = read_rows(sw, "large", "t", ids, keep_ids=True)
    sw.update("large", kept, grads=out, optimizer="sgd", lr=0.5)
    assert np.array_equal(sw.get_tables("large")["t"].rows, rows / 2)


@pytest.mark.parametrize("in_host_memory", [False, True])
def test_a_lookup_sees_all_of_a_write_or_none(sw, in_host_memory):
    ids, dim = np.arange(64), 1280
    sw.put_tables("torn", {"t": sidewarp.Zeros(len(ids), dim)}, in_host_memory=in_host_memory)
    ones = np.ones((len(ids), dim), np.float32)

    def write(_):
        for value in range(1, 100, 2):
            sw.upsert("torn", "t", ids, value * ones)
            sw.update("torn", ["t"], ids, lengths=ids * 0 + 1, grads=-ones, optimizer="sgd", lr=1)
            assert (read_rows(sw, "torn", "t", ids) == value + 1).all()

    def read(ended):
        last = 0
        while not ended.is_set():
            out = read_rows(sw, "torn", "t", ids)
            assert last <= out.min() == out.max()
            last = out.min()

    run_together(write, read, read)


def test_two_gradients_for_one_row_make_one_step(sw):
    sw.put_tables("step", {"t": [[1], [5], [9]]})
    sw.update("step", ["t"], [0, 0], lengths=[1, 1], grads=[[1], [1]], lr=0.1, eps=0)
    assert column(sw, "step") == pytest.approx([0.9, 5, 9])


@pytest.mark.parametrize("dtype", [np.float16, reference.BFLOAT16], ids=np.dtype)
def test_steps_below_the_last_place_add_up(grpc_sw, dtype):
    grpc_sw.put_tables("small steps", {"t": np.ones((1, 256), dtype)})
    step = ONE_STEP | {"grads": np.ones((1, 256), np.float32), "lr": 1e-4}
    for future in [grpc_sw.submit_update("small steps", **step) for _ in range(1000)]:
        future.result()
    assert read_rows(grpc_sw, "small steps", "t", [0]).mean() == pytest.approx(0.9, abs=0.005)


@settings(max_examples=40)
@given(data=st.data())
def test_random_updates(sw, data):
    draw = data.draw
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shapes = draw(
        st.lists(st.tuples(st.integers(1, 40), st.integers(1, 200)), min_size=1, max_size=3)
    )
    tables = {f"t{index}": random_array(rng, shape) for index, shape in enumerate(shapes)}
    features = draw(st.lists(st.sampled_from(list(tables)), min_size=1, max_size=4))
    keyed, keeps_ids = draw(st.booleans()), draw(st.booleans())
    keys = {name: np.arange(len(table)) * 2**40 for name, table in tables.items()}
    sw.put_tables(
        "random", tables, keys=keys if keyed else None, in_host_memory=draw(st.booleans())
    )
    exact = {name: table.astype(np.float64) for name, table in tables.items()}
    moments = {name: np.zeros(len(table)) for name, table in tables.items()}

    for _ in range(2):
        batch = draw(st.integers(0, 12))
        lengths = rng.integers(0, draw(st.sampled_from([2, 8, 90])), len(features) * batch)
        ids = rng.integers(-2, draw(st.sampled_from([2, 42])), lengths.sum())
        options = {
            "pooling": draw(st.tuples(*[st.sampled_from(["sum", "mean"])] * len(features))),
            "padding_id": draw(st.sampled_from([None, 0])),
            "weights": random_array(rng, len(ids)) if draw(st.booleans()) else None,
        }
        step = {
            "grads": random_array(rng, (batch, sum(tables[name].shape[1] for name in features))),
            "optimizer": draw(st.sampled_from(["sgd", "rowwise_adagrad"])),
            "lr": 0.1,
            "eps": 0.01,
        }
        bags = {"ids": ids * 2**40 if keyed else ids, "lengths": lengths, "on_bad_id": "skip"}
        if keeps_ids:
            _, kept = sw.lookup("random", features, **bags, **options, keep_ids=True)
            result = sw.update("random", kept, **step)
        else:
            result = sw.update("random", features, **bags, **options, **step)
        _, skipped = reference.lookup(tables, features, ids, lengths, **options)
        assert (result.skipped_ids, result.unknown_ids) == ((0, skipped) if keyed else (skipped, 0))
        reference.update(exact, moments, features, ids, lengths, **options, **step)

    for name, table in sw.get_tables("random").items():
        np.testing.assert_allclose(table.rows, exact[name], rtol=1e-4, atol=1e-4)
        served_moments = 0 if table.moments is None else table.moments
        np.testing.assert_allclose(served_moments, moments[name], rtol=1e-3, atol=1e-6)


def test_updates_without_pooling_and_of_features_given_once(sw):
    sw.put_tables("forms", {"t": sidewarp.Zeros(4, 1)})
    sgd = {"optimizer": "sgd", "lr": 1}
    sw.update("forms", ["t"], [0, 1, 0], lengths=[3], pooling="none", grads=[[1], [2], [4]], **sgd)
    grads = [[8, 32], [16, 64]]
    sw.update("forms", ["t", "t"], [2, 3, 0], lengths=[1, 1, 1], once=[0], grads=grads, **sgd)
    assert column(sw, "forms") == [-69, -2, -24, -32]


def test_the_same_updates_give_the_same_bits_however_they_are_sent(sw):
    rng = np.random.default_rng(0)
    tables = {"t0": random_array(rng, (9, 48), np.float16), "t1": random_array(rng, (9, 16))}
    steps = [(random_bags(n, tables, 300), random_array(rng, (300, 64))) for n in range(8)]
    for model in ("one by one", "in flight", "kept"):
        sw.put_tables(model, tables)
    for bags, grads in steps:
        sw.update("one by one", **bags, grads=grads, lr=0.1)
        sw.update("kept", sw.lookup("kept", **bags, keep_ids=True)[1], grads=grads, lr=0.1)
    for future in [sw.submit_update("in flight", **b, grads=g, lr=0.1) for b, g in steps]:
        future.result()
    for model in ("in flight", "kept"):
        assert_same_tables(sw.get_tables(model), sw.get_tables("one by one"))


def test_a_write_that_is_sent_again_is_applied_once(sw):
    sw.put_tables("again", {"t": [[0]]})
    assert not sw.upsert("again", "t", [0], [[10]], token="first").repeated
    racing = [sw.submit_update("again", **ONE_STEP, token=b"step 1") for _ in range(20)]
    assert sum(not future.result().repeated for future in racing) == 1
    assert sw.upsert("again", "t", [0], [[10]], token="first").repeated
    assert (column(sw, "again"), sw.describe_model("again").writes) == ([9], 2)


def test_a_write_that_timed_out_is_applied_once_when_it_is_made_again(
    start_server, device, transport
):
    server = start_server(devices=device)
    with server.connect(transport) as sw:
        sw.put_tables("m", {"t": [[0]]})
        for step in range(3):
            with server.stalled(), fails_with("DEADLINE_EXCEEDED"):
                sw.update("m", **ONE_STEP, token=f"step {step}", timeout=0.05)
            sw.update("m", **ONE_STEP, token=f"step {step}")
        assert column(sw, "m") == [-3]


def test_writes_give_up_on_a_server_that_stays_away(start_server, transport):
    server = start_server()
    with server.connect(transport) as sw:
        server.stop()
        with fails_with("UNAVAILABLE"):
            sw.update("m", **ONE_STEP, retry=0.1)
        with fails_with("DEADLINE_EXCEEDED"):
            sw.upsert("m", "t", [0], [[1]], timeout=0.1)


def test_a_write_that_is_cancelled_between_attempts_is_not_sent_again(
    start_server, transport, monkeypatch
):
    paused, resumed = threading.Event(), threading.Event()
    monkeypatch.setattr(Write, "recover", lambda *_: (paused.set(), resumed.wait(60)))
    server = start_server()
    with server.connect(transport) as sw:
        server.stop()
        future = sw.submit_upsert("m", "t", [0], [[1]])
        assert paused.wait(20) and future.cancel()
        server.start()
        with server.connect() as other:
            other.put_tables("m", {"t": [[0]]})
        wait_until(lambda: not sw.submit_lookup("m", ["t"], [0], lengths=[1]).exception())
        resumed.set()
        sw._route._workers.shutdown()  # Waits for the one that has the write.
        assert column(sw, "m") == [0]


def test_kept_ids_that_the_server_has_lost_are_sent_again(sw):
    sw.put_tables("lost", {"t": [[0], [0]]})
    ids = np.array([0])
    _, kept = read_rows(sw, "lost", "t", ids, keep_ids=True)
    ids[0] = 1
    step = {"grads": [[1]], "optimizer": "sgd", "lr": 1}
    sw.update("lost", kept, **step)  # It uses them up.
    sw.update("lost", kept, **step)
    sw.submit_update("lost", kept, **step).result()
    assert column(sw, "lost") == [-3, 0]


def test_gradients_of_one_version_never_reach_another(sw):
    old = sw.put_tables("pinned", {"t": [[1]]})
    _, kept = read_rows(sw, "pinned", "t", [0], keep_ids=True)
    new = sw.put_tables("pinned", {"t": [[2]]})
    with fails_with("FAILED_PRECONDITION", old.version, new.version):
        sw.update("pinned", kept, grads=[[1]], lr=1)
    with fails_with("FAILED_PRECONDITION", old.version, new.version):
        sw.upsert("pinned", "t", [0], [[3]], model_version=old.version)
    assert column(sw, "pinned") == [2]


def test_asyncio_writes_and_exports(server, transport, tmp_path):
    async def work():
        async with sidewarp.aio.connect(server.unix_address, transport=transport) as sw:
            await sw.put_tables("aio writes", {"t": sidewarp.Zeros(2, 1)})
            await sw.upsert("aio writes", "t", [0], [[50]])
            await asyncio.gather(*(sw.update("aio writes", **ONE_STEP) for _ in range(20)))
            await sw.export_tables("aio writes", tmp_path / "file")
            await sw.load_tables("aio writes", tmp_path / "file", quantize="float16")
            model = await sw.roll_back_model("aio writes")
            assert model == await sw.describe_model("aio writes") and model.writes == 21
            assert model in await sw.list_models()
            return (await sw.get_tables("aio writes"))["t"].rows.tolist()

    assert asyncio.run(work()) == [[30], [0]]


GRADS = np.ones((1, 16), np.float32)
BAD_UPDATES = [
    ({"ids": [1, 100]}, ["ids[1] is 100", '"t0"']),
    ({"lengths": [3]}, ["lengths", "2"]),
    ({"features": ["packed"]}, ['"packed"', "int8"]),
    ({"features": "t0"}, ["features", "list"]),
    ({"pooling": "max"}, ["pooling", "max"]),
    ({"grads": GRADS[:, :15]}, ["grads", "15", "16"]),
    ({"grads": GRADS.astype(np.int32)}, ["grads", "int32"]),
    ({"lr": -1}, ["lr", "-1"]),
    ({"lr": float("nan")}, ["lr", "nan"]),
    ({"lr": "fast"}, ["lr", "'fast'"]),
    ({"lr": None}, ["lr", "None"]),
    ({"eps": float("inf")}, ["eps", "inf"]),
    ({"optimizer": "adam"}, ["optimizer", "'adam'", "'sgd'"]),
    ({"token": 7}, ["token", "7"]),
    ({"retry": -1}, ["retry", "-1"]),
]
BAD_UPSERTS = [
    ({"ids": [100]}, ["ids[0] is 100", '"t0"']),
    ({"ids": [-1]}, ["ids[0] is -1"]),
    ({"ids": [1, 2]}, ["rows", "2"]),
    ({"rows": GRADS[:, :15]}, ["rows", "15", "16"]),
    ({"rows": GRADS.astype(np.uint8)}, ["rows", "16", "64"]),
    ({"table": "packed", "rows": GRADS * np.inf}, ["finite"]),
]


@pytest.mark.parametrize(
    ("call", "changes", "words"),
    [("update", *case) for case in BAD_UPDATES] + [("upsert", *case) for case in BAD_UPSERTS],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else None,
)
def test_a_bad_write_is_named_and_changes_nothing(sw, call, changes, words):
    table = random_array(np.random.default_rng(0), (100, 16))
    sw.put_tables("bad writes", {"t0": table, "packed": table}, quantize={"packed": "int8"})
    before = sw.get_tables("bad writes")
    good = {
        "update": {"features": ["t0"], "ids": [1, 2], "lengths": [2], "grads": GRADS, "lr": 1},
        "upsert": {"table": "t0", "ids": [1], "rows": GRADS},
    }[call]
    with fails_with("INVALID_ARGUMENT", *words):
        getattr(sw, call)(
            "bad writes", **good | changes, **{} if "token" in changes else {"token": "t"}
        )
    for name, after in sw.get_tables("bad writes").items():
        assert np.array_equal(after.rows, before[name].rows)
    assert not getattr(sw, call)("bad writes", **good, token="t").repeated


def test_kept_ids_stand_alone_and_belong_to_their_model(sw):
    tables = put_random_tables(sw, "owner")
    _, kept = sw.lookup("owner", **random_bags(0, tables), keep_ids=True)
    step = {"grads": np.ones((3, 40), np.float32), "lr": 1}
    with fails_with("INVALID_ARGUMENT", "KeptIds", "leave out"):
        sw.update("owner", kept, pooling="mean", **step)
    put_random_tables(sw, "other")
    with fails_with("FAILED_PRECONDITION"):
        sw.update("other", kept, **step)
    assert sw.describe_model("other").writes == 0
