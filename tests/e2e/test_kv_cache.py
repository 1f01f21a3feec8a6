"""What KV caches compute and hold, on every device and transport."""

import asyncio

import ml_dtypes
import numpy as np
import pytest
import sidewarp
import torch
from support.calls import assert_same_bits, fails_with
from support.kv import assert_holds, assert_step, open_cache, pages_used, random_tokens, span
from support.reference import BFLOAT16, FLOAT8


@pytest.mark.parametrize("dtype", [BFLOAT16, np.float16, np.float32], ids=np.dtype)
def test_a_prompt_and_its_decode_steps(sw, dtype):
    # The steps cross the end of a page.
    q, k, v = tokens = random_tokens(0, 133, heads=8, kv_heads=8, dim=128, dtype=dtype)
    with open_cache(sw, layers=2, kv_heads=8, head_dim=128, dtype=dtype) as kv:
        assert_step(kv.attend(1, *span(tokens, 0, 127))[-9:], q[118:127], k[:127], v[:127])
        for start, end in [(127, 128), (128, 129), (129, 133)]:
            result = kv.attend(1, *span(tokens, start, end), return_lse=True)
            assert_step(result, q[start:end], k[:end], v[:end])
        assert kv.lengths == (0, 133)
        assert_holds(kv, k, v, layer=1)


@pytest.mark.parametrize("spelling", ["float8_e4m3", "float8_e4m3fn"])
def test_both_names_of_float8_mean_the_fn_flavour(cpu_sw, spelling):
    with open_cache(cpu_sw, dtype=spelling) as kv:
        assert kv.export(0)[0].dtype == FLOAT8


def test_the_float8_type_with_infinities_is_refused(cpu_sw):
    with fails_with("INVALID_ARGUMENT", "dtype", "float8_e4m3fn"):
        open_cache(cpu_sw, dtype=np.dtype(ml_dtypes.float8_e4m3))


@pytest.mark.parametrize("dtype", [BFLOAT16, np.float16], ids=np.dtype)
def test_float8_pages(sw, dtype):
    q, k, v = tokens = random_tokens(1, 40, dtype=dtype)
    v[3, 0, 0] = 1000  # It saturates.
    scales = {"k_scale": 0.25, "v_scale": 0.5}
    stored = [
        np.clip(x.astype(np.float32) / s, -448, 448).astype(FLOAT8)
        for x, s in [(k, 0.25), (v, 0.5)]
    ]
    seen = [
        (x.astype(np.float32) * s).astype(dtype) for x, s in zip(stored, (0.25, 0.5), strict=True)
    ]
    with (
        open_cache(sw, dtype=FLOAT8, **scales) as kv,
        open_cache(sw, dtype=FLOAT8, **scales) as copy,
    ):
        assert_step(kv.attend(0, *span(tokens, 0, 39)), q[:39], *span(seen, 0, 39))
        assert_step(kv.attend(0, *span(tokens, 39, 40)), q[39:], *seen)
        assert_holds(kv, *stored)
        copy.append(0, *kv.export(0))
        assert_same_bits(copy.attend(0, q[39:]), kv.attend(0, q[39:]))


@pytest.mark.parametrize("dim", [32, 80, 224])
def test_seven_heads_on_one_at_odd_dims(sw, dim):
    q, k, v = random_tokens(2, 21, heads=7, kv_heads=1, dim=dim)
    v = v[..., : dim - 7]
    with open_cache(sw, kv_heads=1, head_dim=dim, value_dim=dim - 7) as kv:
        kv.append(0, k[:20], v[:20])
        assert_step(kv.attend(0, q[20:], k[20:], v[20:]), q[20:], k, v)


OPTIONS = {
    "not causal": {"causal": False},
    "q_offset": {"q_offset": 2},
    "window": {"causal": False, "window": (5, 1)},
    "scale and softcap": {"scale": 0.5, "softcap": 2.0},
    "bool mask": {"mask": np.arange(3 * 30).reshape(3, 30) % 4 > 0},
    "float mask": {"mask": np.linspace(-2, 2, 4 * 30, dtype=np.float32).reshape(4, 1, 30)},
    "alibi and sinks": {"alibi_slopes": [0.5, 0.25, 0.1, 0], "sinks": [0.0, 1, 2, 3]},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_the_options_of_attention(sw, name):
    q, k, v = tokens = random_tokens(3, 30)
    with open_cache(sw) as kv:
        kv.append(0, k[:27], v[:27])
        result = kv.attend(0, *span(tokens, 27, 30), return_lse=True, **OPTIONS[name])
        assert_step(result, q[27:], k, v, **OPTIONS[name])


def test_rounding_timing_out_and_torch(sw):
    q, k, v = random_tokens(4, 20)
    with open_cache(sw) as kv, open_cache(sw, dtype=torch.bfloat16) as of_torch:
        expected, timing = kv.attend(0, q, k, v, return_timing=True)
        assert timing.device == kv.device
        truncated = kv.attend(0, q, round_mode="rtz")
        assert (abs(truncated) <= abs(expected)).all() and (truncated != expected).any()
        for out in (sw.empty(q.shape, BFLOAT16), np.zeros(q.shape[::-1], BFLOAT16).T):
            assert kv.submit_attend(0, q, out=out).result() is out
            assert_same_bits(np.ascontiguousarray(out), expected)
        tensors = [torch.from_numpy(x.view(np.int16)).view(torch.bfloat16) for x in (q, k, v)]
        assert_same_bits(
            of_torch.attend(0, *tensors).view(torch.int16).numpy(), expected.view(np.int16)
        )
        assert torch.equal(of_torch.export(0, 5, 9)[1], tensors[2][5:9])


def test_counters_that_are_tensors_are_read_anew_by_each_step(cpu_sw):
    q, k, v = random_tokens(0, 4)
    counter = torch.tensor(0)
    with open_cache(cpu_sw, layers=2) as kv:
        for number in range(2):
            assert_step(
                kv.attend(counter, q[:1], k, v, q_offset=counter), q[:1], k, v, q_offset=number
            )
            counter += 1
        assert kv.lengths == (4, 4)
        with fails_with("INVALID_ARGUMENT", "q_offset", "plain numbers"):
            kv.attend(0, q, q_offset=torch.arange(2))


def test_empty_steps(sw):
    q, k, v = tokens = random_tokens(5, 1)
    with open_cache(sw) as kv:
        assert kv.attend(0, *span(tokens, 0, 0)).shape == (0, 4, 64)
        out, lse = kv.attend(0, q, return_lse=True)
        assert not out.any() and (lse == -np.inf).all()
        assert_holds(kv, k[:0], v[:0])


def test_a_step_has_the_same_bits_alone_and_among_63_others(sw):
    rng = np.random.default_rng(6)
    lengths = [*rng.integers(0, 300, 31), 8192, *rng.integers(0, 300, 32)]
    counts = [*rng.integers(0, 4, 31), 1, *rng.integers(0, 4, 32)]
    _, *context = random_tokens(6, 8192 + 64, heads=1)
    tokens = random_tokens(7, sum(counts))
    caches = [open_cache(sw) for _ in lengths]
    for index, (kv, length) in enumerate(zip(caches, lengths, strict=True)):
        kv.append(0, *span(context, index, index + length))
    ends = np.cumsum(counts)
    steps = [span(tokens, end - count, end) for end, count in zip(ends, counts, strict=True)]
    futures = [kv.submit_attend(0, *step) for kv, step in zip(caches, steps, strict=True)]
    for kv, length, step, future in zip(caches, lengths, steps, futures, strict=True):
        fused = future.result()
        kv.truncate(length)
        assert_same_bits(fused, kv.attend(0, *step))
        kv.truncate(length)

    # One call on all of them is another request, which a backend may split in another way.
    out = sw.attend(caches, 0, *tokens, queries=counts)
    for kv, length, start, end in zip(caches, lengths, ends - counts, ends, strict=True):
        assert kv.lengths == (length + end - start,)
        assert_step(out[start:end], tokens[0][start:end], *kv.export(0))


def test_caches_share_a_call_evenly_or_as_told(sw):
    q, k, v = random_tokens(8, 6)
    with open_cache(sw) as a, open_cache(sw, beside=a) as b:
        out = sw.submit_attend([a, b], 0, q[:2], k[:4], v[:4]).result()
        assert_step(out[1:], q[1:2], k[2:4], v[2:4])
        out = sw.attend([a, b], 0, q[2:3], k[4:], v[4:], queries=[0, 1], new_tokens=[2, 0])
        assert_step(out, q[2:3], k[2:4], v[2:4])
        assert_holds(a, k[[0, 1, 4, 5]], v[[0, 1, 4, 5]])


def test_forks_share_pages_and_go_their_own_ways(sw):
    shape = {"heads": 8, "kv_heads": 8, "dim": 128}
    q, k, v = tokens = random_tokens(9, 204, **shape)
    with open_cache(sw, kv_heads=8, head_dim=128) as parent:
        parent.append(0, k[:200], v[:200])
        before = pages_used(sw)
        child, rolled_back = parent.fork(), parent.fork()
        assert pages_used(sw) <= before
        rolled_back.truncate(70)
        for kv, kept, new in [(parent, 200, 201), (child, 200, 202), (rolled_back, 70, 203)]:
            rows = [*range(kept), new]
            assert_step(
                kv.attend(0, *span(tokens, new, new + 1)), q[new : new + 1], k[rows], v[rows]
            )
        assert_holds(parent, k[[*range(200), 201]], v[[*range(200), 201]])
    assert_holds(child, k[[*range(200), 202]], v[[*range(200), 202]])


def test_nans_past_the_end_have_no_effect(sw):
    q, k, v = tokens = random_tokens(10, 50)
    with open_cache(sw) as kv:
        kv.append(0, k[:9], v[:9])
        kv.append(0, *[np.full_like(k, np.nan)] * 2)
        kv.truncate(9)
        assert_step(kv.attend(0, *span(tokens, 9, 10)), q[9:10], k[:10], v[:10])


def test_a_window_frees_the_pages_behind_it(start_server, device, transport):
    q, k, v = tokens = random_tokens(11, 640, heads=8, kv_heads=8, dim=128)
    with start_server("--kv-memory", "1MiB", devices=device).connect(transport) as sw:
        kv = open_cache(sw, kv_heads=8, head_dim=128, window=50)
        for end in range(40, 641, 40):  # Ten pages' worth, in a pool of four.
            out = kv.attend(0, *span(tokens, end - 40, end))
        assert_step(out, q[-40:], k, v, window=(50, None))
        assert_holds(kv, k[-50:], v[-50:])
        for needs_freed_tokens in (lambda: kv.truncate(100), lambda: kv.export(0, start=0)):
            with fails_with("OUT_OF_RANGE"):
                needs_freed_tokens()
        assert kv.lengths == (640,)


def test_a_long_float8_context_of_ones(sw):
    ones = np.ones((131_072, 1, 64), FLOAT8)
    with open_cache(sw, kv_heads=1, dtype=FLOAT8) as kv:
        kv.append(0, ones, ones)
        assert (kv.attend(0, np.zeros((1, 4, 64), BFLOAT16)) == 1).all()
        assert (kv.export(0)[1].view(np.uint8) == ones.view(np.uint8)).all()


def test_a_large_prompt(sw):
    q, k, v = random_tokens(12, 300, heads=64, dim=128)
    with open_cache(sw, head_dim=128) as kv:
        assert_step(kv.submit_attend(0, q, k, v).result()[-1:], q[-1:], k, v)


@pytest.mark.too_large_to_emulate
def test_pages_past_4_gib_give_what_the_first_gives(start_server, device):
    if device == "cpu":
        pytest.skip("it would fill 4 GiB of the host's memory")
    tokens = random_tokens(13, 5)
    filler = np.zeros((1, 1024, 256), BFLOAT16)  # One token that takes many pages.
    with start_server("--kv-memory", "4200MiB", devices=device).connect("shm") as sw:
        page_bytes = sw.status().devices[0].kv_page_bytes
        kv = open_cache(sw, layers=3, dtype=FLOAT8)
        fillers = open_cache(sw, layers=100, kv_heads=1024, head_dim=256)
        expected = kv.attend(0, *tokens)
        for layer, offset in [(1, 2**31), (2, 2**32)]:
            while pages_used(sw) * page_bytes <= offset:
                fillers.append(fillers.lengths.index(0), filler, filler)
            assert_same_bits(kv.attend(layer, *tokens), expected)
        assert_same_bits(kv.attend(0, tokens[0]), expected)


def test_a_context_spread_over_two_servers(sw, start_server):
    q, k, v = random_tokens(14, 90)
    with start_server().connect() as other, open_cache(sw) as old, open_cache(other) as recent:
        old.append(0, k[:60], v[:60])
        recent.append(0, k[60:87], v[60:87])
        parts = [
            old.attend(0, q[87:], causal=False, return_lse=True),
            recent.attend(0, q[87:], k[87:], v[87:], return_lse=True),
        ]
        assert_step(sw.merge(parts), q[87:], k, v)


def test_bad_input_is_named_and_changes_nothing(sw):
    q, k, v = random_tokens(15, 3)
    with open_cache(sw, layers=2) as kv, open_cache(sw, kv_heads=1) as narrow:
        kv.append(0, k, v)
        for call, words in [
            (lambda: kv.attend(2, q, k, v), "layer is 2"),
            (lambda: kv.attend(-1, q, k, v), "layer is -1"),
            (lambda: kv.attend(0.0, q, k, v), "layer is 0.0"),
            (lambda: kv.attend(0, q[0], k, v), "q has shape (4, 64)"),
            (lambda: kv.attend(0, q, k), "v"),
            (lambda: kv.attend(0, q, k, v[:2]), "v"),
            (lambda: kv.attend(0, q[:, :3], k, v), "head"),
            (lambda: kv.attend(0, *(x.astype(np.float16) for x in (q, k, v))), "float16"),
            (lambda: kv.attend(0, q, k, v, scale=[1]), "scale"),
            (lambda: kv.attend(0, q, k, v, mask=np.ones(5, bool)), "mask"),
            (lambda: kv.attend(0, q, k, v, out=q[:1]), "out has shape"),
            (lambda: kv.attend(0, None, k, v, return_lse=True), "q is None"),
            (lambda: kv.submit_attend(0, q, k, v, softcap=-1).result(), "softcap"),
            (lambda: sw.attend(kv, 0, q, k, v), "caches is a KvCache"),
            (lambda: sw.attend([kv, None], 0, q, k, v), "NoneType"),
            (lambda: sw.attend([kv, narrow], 0, q, k, v), "cannot share evenly"),
            (lambda: sw.attend([kv, narrow], 0, q, k, v, queries=[1, 1]), "queries is [1, 1]"),
            (lambda: sw.attend([kv, narrow], 0, q, k, v, queries=[1, 2]), "must agree"),
            (lambda: sw.attend([kv, narrow], 1, q, k, v, queries=[1, 2]), "layer is 1"),
            (lambda: sw.attend([kv, kv], 0, q, k, v, queries=[1, 2]), "steps"),
            (lambda: kv.truncate(1.5), "length is 1.5"),
            (lambda: kv.truncate(None), "length is None"),
            (lambda: open_cache(sw, head_dim=257), "head_dim"),
            (lambda: open_cache(sw, layers="2"), "layers is '2'"),
            (lambda: open_cache(sw, dtype="int32"), "dtype"),
            (lambda: open_cache(sw, k_scale=2.0), "k_scale"),
            (lambda: open_cache(sw, lease="1"), "lease"),
        ]:
            with fails_with("INVALID_ARGUMENT", words):
                call()
        for call in (
            lambda: kv.truncate(4),
            lambda: kv.truncate(-1),
            lambda: kv.export(0, 2, 1),
            lambda: kv.export(1, 0, 1),
        ):
            with fails_with("OUT_OF_RANGE"):
                call()
        assert kv.lengths == (3, 0)
        kv.append(0, k, v)
        assert_holds(kv, np.concatenate([k, k]), np.concatenate([v, v]))


def test_a_cache_of_many_layers(cpu_sw):
    _, k, v = random_tokens(16, 1)
    with open_cache(cpu_sw, layers=1024, window=8) as kv:
        kv.append(1023, k, v)
        assert_holds(kv.fork(), k, v, layer=1023)


def test_asyncio(server, transport):
    q, k, v = tokens = random_tokens(17, 8)

    async def main():
        async with (
            sidewarp.aio.connect(server.unix_address, transport=transport) as sw,
            open_cache(sw) as kv,
        ):
            await kv.append(0, k[:7], v[:7])
            await kv.truncate(6)
            forks = [await kv.fork() for _ in range(4)]
            outs = await asyncio.gather(*(f.attend(0, *span(tokens, 6, 7)) for f in forks))
            assert_step(outs[3], q[6:7], k[:7], v[:7])
            out = await sw.attend(forks, 0, *(x[7:].repeat(4, axis=0) for x in tokens))
            assert_step(out[3:], q[7:], k, v)
            assert np.array_equal((await forks[0].export(0))[1], v)
            assert (kv.lengths, forks[0].lengths) == ((6,), (8,))
        with fails_with("CANCELLED", "closed"):
            await kv.attend(0, q)

    asyncio.run(main())
