"""Inputs for calls, and checks of what comes back."""

import concurrent.futures
import contextlib
import threading

import grpc
import numpy as np
import pytest
import sidewarp

from support.reference import BFLOAT16


def random_array(rng, shape, dtype=np.float32):
    return rng.standard_normal(shape, np.float32).astype(dtype)


def random_qkv(seed, queries=33, keys=47, *, batch=1, heads=4, kv_heads=2, dim=64, dtype=BFLOAT16):
    """In the bshd layout."""
    rng = np.random.default_rng(seed)
    q = random_array(rng, (batch, queries, heads, dim), dtype)
    return q, *(random_array(rng, (batch, keys, kv_heads, dim), dtype) for _ in "kv")


def put_random_tables(sw, model, seed=0, rows=100, dims=(16, 24)):
    """Returns the tables, which are called t0, t1 and so on."""
    rng = np.random.default_rng(seed)
    tables = {f"t{index}": random_array(rng, (rows, dim)) for index, dim in enumerate(dims)}
    sw.put_tables(model, tables)
    return tables


def random_bags(seed, tables, batch=3):
    """The arguments of a lookup of each table."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, 9, len(tables) * batch, np.int32)
    rows = min(len(table) for table in tables.values())
    ids = rng.integers(0, rows, lengths.sum(), np.int32)
    return {"features": list(tables), "ids": ids, "lengths": lengths}


def read_rows(sw, model, table, ids, **options):
    """A bag for each id."""
    return sw.lookup(model, [table], ids, lengths=np.ones(len(ids), np.int32), **options)


def assert_same_tables(actual, expected):
    """Two results of `get_tables`."""
    assert actual.keys() == expected.keys()
    for name, theirs in expected.items():
        ours = actual[name]
        assert ours.spec == theirs.spec
        for part in ("rows", "keys", "moments"):
            if getattr(theirs, part) is not None:
                assert_same_bits(getattr(ours, part), getattr(theirs, part))


def run_together(*works):
    """Runs each on a thread, with an event that is set when the first of them ends."""
    ended = threading.Event()

    def run(work):
        try:
            return work(ended)
        finally:
            ended.set()

    with concurrent.futures.ThreadPoolExecutor(len(works)) as threads:
        return list(threads.map(run, works))


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    bits = f"u{actual.itemsize}"
    assert np.array_equal(actual.view(bits), expected.view(bits))


@contextlib.contextmanager
def fails_with(code, *words):
    """Expects an Error with that code's name, whose message has each of `words`."""
    with pytest.raises(sidewarp.Error) as caught:
        yield
    assert caught.value.code == grpc.StatusCode[code], str(caught.value)
    for word in words:
        assert str(word) in caught.value.message
