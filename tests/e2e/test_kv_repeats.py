"""Steps that repeat an earlier one's shapes and options take a shorter way through the client."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from sidewarp._kv.step import Step
from support.calls import fails_with
from support.kv import assert_holds, assert_step, open_cache, random_tokens, span

TOKENS = Q, K, V = random_tokens(0, 12)


@pytest.fixture
def lane(cpu_server):
    with cpu_server.connect("shm") as sw:
        yield sw


@pytest.fixture
def steps_made(monkeypatch):
    """Has an entry for each step that took the long way."""
    made, begin = [], Step.begin
    monkeypatch.setattr(Step, "begin", lambda *args: made.append(begin(*args)))
    return made


def token(index):
    return span(TOKENS, index, index + 1)


def decode(kv, indices, **options):
    """Checks the results only at the end, when a later step could have overwritten them."""
    results = {index: kv.attend(0, *token(index), **options) for index in indices}
    options.pop("timeout", None)
    for index, out in results.items():
        assert_step(out, Q[index : index + 1], K[: index + 1], V[: index + 1], **options)


def test_only_the_first_step_of_a_loop_is_made(lane, steps_made):
    with open_cache(lane) as kv, open_cache(lane) as other:
        decode(kv, range(12))
        decode(other, range(3), timeout=60)
        assert (len(steps_made), kv.lengths, other.lengths) == (1, (12,), (3,))
        assert_holds(kv, K, V)


def test_options_are_kept_apart(lane, steps_made):
    with open_cache(lane) as kv:
        for first, options in enumerate([{}, {"scale": 1}, {"scale": -1}, {"window": (2, 0)}]):
            decode(kv, range(3 * first, 3 * first + 3), **options)
    assert len(steps_made) == 4


def test_options_that_change_in_place_are_read_anew(lane):
    scale, window = torch.tensor(1.0), [9, 0]
    with open_cache(lane) as kv:
        for index in range(6):
            scale *= 0.5
            window[0] = index // 2
            options = {"scale": scale} if index < 3 else {"window": window}
            out = kv.attend(0, *token(index), **options)
            plain = {"scale": scale.item()} if index < 3 else options
            assert_step(out, Q[index : index + 1], K[: index + 1], V[: index + 1], **plain)


def test_each_kind_of_tensor_gets_its_own_kind_and_the_same_bits(lane, steps_made):
    def as_torch(array):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)

    def strided(array):
        return np.repeat(array, 2, axis=2)[:, :, ::2]

    with open_cache(lane, layers=3) as kv:
        for index in range(4):
            expected = kv.submit_attend(0, *token(index)).result()
            tensor = kv.attend(1, *map(as_torch, token(index)))
            assert torch.equal(tensor, as_torch(expected))
            assert np.array_equal(kv.attend(2, *map(strided, token(index))), expected)
    assert len(steps_made) == 4 + 2


def test_errors_are_those_of_any_step(lane):
    with open_cache(lane) as kv, open_cache(lane, kv_heads=1) as narrow:
        decode(kv, range(2))
        for layer in (-1, 1):
            with fails_with("INVALID_ARGUMENT", f"layer is {layer}"):
                kv.attend(layer, *token(2))
        with fails_with("INVALID_ARGUMENT", "timeout"):
            kv.attend(0, *token(2), timeout="soon")
        with fails_with("INVALID_ARGUMENT", "heads"):
            narrow.attend(0, *token(0))
        assert narrow.lengths == (0,)
        decode(kv, range(2, 4))
    with fails_with("NOT_FOUND", "cache lost"):
        kv.attend(0, *token(4))


def test_a_step_that_timed_out_has_appended_nothing(start_server):
    server = start_server()
    with server.connect("shm") as sw, open_cache(sw) as kv:
        decode(kv, range(2))
        # More than there are spare blocks, which the server holds until it answers.
        with server.stalled():
            for _ in range(10):
                with fails_with("DEADLINE_EXCEEDED"):
                    kv.attend(0, *token(11), timeout=0.01)
        decode(kv, range(2, 6))
        assert_holds(kv, K[:6], V[:6])


def test_an_append_whose_answer_was_lost_is_rolled_back(lane, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    with open_cache(lane) as kv:
        decode(kv, range(2))
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("sidewarp._lane.lane._response", interrupt)
            kv.attend(0, *token(11))
        decode(kv, range(2, 5))
        assert_holds(kv, K[:5], V[:5])


def test_threads_share_a_routine(lane):
    def loop(_):
        with open_cache(lane) as kv:
            decode(kv, range(12))

    with ThreadPoolExecutor(12) as threads:
        list(threads.map(loop, range(24)))
