"""The asyncio client."""

import asyncio

import numpy as np
import pytest
import sidewarp
from support.calls import fails_with, random_qkv


@pytest.fixture
def run(transport):
    """Runs `work(sw)` with a client of `server`."""

    async def connected(server, work):
        async with sidewarp.aio.connect(server.unix_address, transport=transport) as sw:
            assert sw.transport == transport
            await work(sw)

    return lambda server, work: asyncio.run(connected(server, work))


def test_a_models_whole_life(run, cpu_server):
    async def work(sw):
        model = await sw.put_tables("aio", {"t": np.arange(500, dtype=np.float32)[:, None]})
        assert model in (await sw.status()).models
        out = await sw.empty((500, 1))
        calls = (sw.lookup("aio", ["t"], [n], lengths=[1], out=out[n : n + 1]) for n in range(500))
        await asyncio.gather(*calls)
        assert out.ravel().tolist() == list(range(500))
        await sw.unload_model("aio")
        with fails_with("NOT_FOUND", "aio"):
            await sw.lookup("aio", ["t"], [0], lengths=[1])

    run(cpu_server, work)


def test_a_stalled_server_does_not_stall_the_loop(run, start_server):
    server = start_server()
    small, large = random_qkv(0), random_qkv(0, batch=400)

    async def work(sw):
        with server.stalled():
            tasks = [asyncio.create_task(sw.attention(*qkv)) for qkv in [large] + [small] * 300]
            with fails_with("DEADLINE_EXCEEDED"):
                await sw.ping(timeout=0.1)
            assert not any(task.done() for task in tasks)
            tasks.pop(1).cancel()
        assert [len(out) for out in await asyncio.gather(*tasks)] == [400] + [1] * 299

    run(server, work)


def test_connect_can_be_awaited(cpu_server):
    async def main():
        sw = await sidewarp.aio.connect(cpu_server.unix_address)
        assert sw.transport == "shm"
        await sw.close()
        with fails_with("CANCELLED", "closed"):
            await sw.ping()

    asyncio.run(main())
