"""KV caches when calls are given up, pages run out, and clients or servers go away."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import sidewarp
from sidewarp import _errors
from sidewarp._kv.calls import Close
from sidewarp._kv.step import Step
from support.calls import fails_with
from support.kv import assert_holds, assert_step, open_cache, pages_used, random_tokens, span
from support.server import python_env, wait_until

TOKENS = Q, K, V = random_tokens(0, 12)
OTHER = random_tokens(1, 5)


@pytest.fixture
def lose_answer(monkeypatch):
    """Makes a step that the server carries out, but whose answer does not reach the caller."""

    def fail(*_):
        raise _errors.unavailable("the answer is lost")

    def lose(call):
        with monkeypatch.context() as patch, fails_with("UNAVAILABLE", "answer is lost"):
            patch.setattr(Step, "result", fail)
            call()

    return lose


def test_an_append_whose_answer_is_lost_has_not_happened(sw, lose_answer):
    with open_cache(sw, layers=2, window=100) as kv, open_cache(sw, window=100) as neighbour:
        kv.append(1, K, V)  # A layer that is ahead must stay so.
        kv.append(0, K[:4], V[:4])

        def lose():
            lose_answer(lambda: kv.attend(0, *OTHER, return_lse=True))

        lose()
        assert kv.lengths == (4, 12)
        assert_holds(kv, K[:4], V[:4])
        assert_step(kv.fork().attend(0, *span(TOKENS, 4, 5)), Q[4:5], K[:5], V[:5])
        assert_step(kv.attend(0, Q[3:4]), Q[3:4], K[:4], V[:4])
        lose()
        assert_step(kv.submit_attend(0, *span(TOKENS, 4, 9)).result(), Q[4:9], K[:9], V[:9])
        lose()
        assert_step(
            sw.attend([neighbour, kv], 0, *span(TOKENS, 8, 10))[1:], Q[9:10], K[:10], V[:10]
        )
        assert_holds(kv, K[:10], V[:10])
        assert_holds(kv, K, V, layer=1)
        assert_holds(neighbour, K[8:9], V[8:9])


def test_steps_that_are_given_up_can_be_made_again(start_server, device, transport):
    server = start_server(devices=device)
    with server.connect(transport) as sw, open_cache(sw) as kv:
        kv.submit_attend(0, *span(TOKENS, 0, 4)).result()
        with server.stalled():
            future = kv.submit_attend(0, *OTHER)
            for call in (
                lambda: kv.attend(0, *OTHER),
                lambda: kv.attend(0, Q),
                lambda: kv.truncate(0),
            ):
                with fails_with("ABORTED", "layer is 0"):
                    call()
            assert future.cancel()
            with fails_with("DEADLINE_EXCEEDED"):
                kv.submit_attend(0, *OTHER, timeout=0.05).result()
            with fails_with("DEADLINE_EXCEEDED"):
                kv.attend(0, *OTHER, timeout=0.05)
        assert_step(kv.attend(0, *span(TOKENS, 4, 9)), Q[4:9], K[:9], V[:9])
        assert_holds(kv, K[:9], V[:9])

        with server.stalled(), fails_with("DEADLINE_EXCEEDED"):
            kv.truncate(6, timeout=0.05)
        assert kv.lengths == (6,)
        assert_holds(kv, K[:6], V[:6])


def test_a_step_waits_for_one_that_was_given_up_but_still_runs(cpu_sw):
    prompt = random_tokens(2, 2000, heads=16)
    with open_cache(cpu_sw) as kv:
        launches = cpu_sw.status().devices[0].launches
        future = kv.submit_attend(0, *prompt)
        wait_until(lambda: cpu_sw.status().devices[0].launches > launches)
        if not future.cancel():
            kv.truncate(0)
        assert_step(kv.attend(0, *TOKENS), *TOKENS)
        assert_holds(kv, K, V)


def test_a_cancelled_task_has_appended_nothing(cpu_server, transport):
    async def main():
        async with sidewarp.aio.connect(cpu_server.unix_address, transport=transport) as sw:
            kv = await open_cache(sw)
            task = asyncio.create_task(kv.attend(0, *OTHER))
            await asyncio.sleep(0)
            time.sleep(0.05)  # The answer comes while the loop stands still.
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert_step(await kv.attend(0, *TOKENS), *TOKENS)

    asyncio.run(main())


def test_want_of_pages_fails_the_whole_call_and_nothing_else(start_server, device, transport):
    q, k, v = tokens = random_tokens(3, 200, heads=8, kv_heads=8, dim=128)  # 64 tokens a page.
    server = start_server("--kv-memory", "1MiB", devices=device)
    with server.connect(transport) as sw:
        a, b = (open_cache(sw, kv_heads=8, head_dim=128) for _ in "ab")
        a.append(0, k[:10], v[:10])
        with fails_with("RESOURCE_EXHAUSTED", "pages"):
            sw.attend([a, b], 0, *tokens, queries=[1, 199])
        assert (a.lengths, b.lengths, pages_used(sw)) == ((10,), (0,), 1)
        assert server.metrics().total("sidewarp_kv_pages", state="free") == 3
        assert_holds(a, k[:10], v[:10])
        a.close()
        assert_step(b.attend(0, *tokens)[-1:], q[-1:], k, v)


def test_closing_a_client_lets_a_dropped_caches_release_finish(
    start_server, transport, monkeypatch
):
    releasing, make = threading.Event(), Close.__init__

    def make_slowly(*args):
        releasing.set()
        time.sleep(0.2)
        make(*args)

    monkeypatch.setattr(Close, "__init__", make_slowly)
    server = start_server()
    with server.connect(transport) as sw:
        open_cache(sw)
        assert releasing.wait(60)
    with server.connect() as observer:
        assert observer.status().devices[0].kv_caches == 0


def test_caches_are_renewed_together_until_they_are_dropped(start_server, transport):
    server = start_server()
    with server.connect() as observer:
        with server.connect(transport) as sw:
            caches = [open_cache(sw), *(open_cache(sw, lease=1) for _ in range(150))]
            for kv in caches[:3]:
                kv.append(0, K, V)
            del kv
            time.sleep(1.3)
            assert observer.status().devices[0].kv_caches == 151
            assert_holds(caches[2], K, V)
            del caches[0]
            wait_until(lambda: pages_used(observer) == 2)
            caches[0].close()
            caches[0].close()
            with fails_with("NOT_FOUND", "cache lost"):
                caches[0].attend(0, Q)
        assert (pages_used(observer), observer.status().devices[0].kv_caches) == (0, 0)
    wait_until(lambda: all(thread.name != "sidewarp-leases" for thread in threading.enumerate()))


FROZEN_CLIENT = """
import os, signal, sys, sidewarp
sw = sidewarp.connect(sys.argv[1])
kv = sw.kv_cache(layers=1, kv_heads=1, head_dim=1, dtype="float32", lease=0.5)
kv.append(0, [[[1]]], [[[1]]])
os.kill(os.getpid(), signal.SIGSTOP)
kv.attend(0, [[[1]]])
"""


def test_a_silent_clients_cache_expires(start_server):
    server = start_server()
    command = [sys.executable, "-c", FROZEN_CLIENT, server.unix_address]
    with subprocess.Popen(command, env=python_env(), stderr=subprocess.PIPE, text=True) as client:
        try:
            os.waitpid(client.pid, os.WUNTRACED)
            with server.connect() as sw:
                wait_until(lambda: pages_used(sw) == 0)
        finally:
            client.send_signal(signal.SIGCONT)
        assert "NOT_FOUND: cache lost" in client.stderr.read()


def test_after_a_restart_the_cache_is_lost(start_server, device, transport):
    server = start_server(devices=device)
    with server.connect(transport) as sw, open_cache(sw) as kv:
        kv.append(0, K, V)
        server.stop(signal.SIGKILL)
        with fails_with("UNAVAILABLE"):
            kv.attend(0, *OTHER)
        server.start()

        def reopened():
            try:
                return open_cache(sw)
            except sidewarp.Error:
                return None

        fresh = wait_until(reopened)
        fresh.append(0, np.ones_like(K), np.ones_like(V))
        for call in (
            lambda: kv.attend(0, Q),
            lambda: kv.export(0),
            kv.fork,
            lambda: kv.truncate(1),
        ):
            with fails_with("NOT_FOUND", "cache lost"):
                call()
