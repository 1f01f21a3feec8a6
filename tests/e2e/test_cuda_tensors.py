"""Calls whose tensors are on the GPU: by CUDA IPC, and through the host."""

import asyncio
import signal
import subprocess
import sys
import warnings

import pytest
import sidewarp
import torch
from support.calls import fails_with, put_random_tables, random_bags
from support.server import SmallServer, python_env, wait_until

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")

SLEEP_CYCLES = 200_000_000  # About a tenth of a second.


@pytest.fixture(scope="module")
def ipc_server():
    with SmallServer("--allow-cuda-ipc", devices="cuda:0") as server:
        yield server


@pytest.fixture(params=["ipc", "host"])
def sw(request, ipc_server, transport):
    with (
        ipc_server.connect(transport, cuda_ipc=request.param == "ipc") as client,
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("error", ".*CUDA IPC")  # Falling back would prove nothing.
        yield client


def gpu_qkv(tokens=200, batch=2):
    return torch.randn(3, batch, tokens, 4, 64, dtype=torch.bfloat16, device="cuda").unbind()


def by_host(sw, qkv, **options):
    return sw.attention(*(tensor.cpu() for tensor in qkv), **options)


@pytest.mark.parametrize("tokens", [0, 200, 4096])
def test_results_come_back_on_the_gpu_with_the_same_bits(sw, tokens):
    qkv = gpu_qkv(tokens)
    results = sw.attention(*qkv, causal=True, return_lse=True)
    for result, expected in zip(
        results, by_host(sw, qkv, causal=True, return_lse=True), strict=True
    ):
        torch.testing.assert_close(result, expected.cuda(), rtol=0, atol=0)


def test_strided_misaligned_and_host_tensors_mix(sw):
    q, k, v = gpu_qkv()
    expected = by_host(sw, (q, k, v))
    misaligned = torch.cat([q.new_zeros(1), q.flatten()])[1:].view(q.shape)
    for out in (
        torch.zeros_like(q),
        torch.zeros_like(q.mT.contiguous()).mT,
        torch.zeros_like(expected),
    ):
        assert sw.attention(misaligned, k.mT.contiguous().mT, v.cpu(), out=out) is out
        assert torch.equal(out.cpu(), expected)


def test_lookups_follow_the_width_and_name_bad_ids(sw):
    for dims in ((16, 24), (200, 8), (4, 4)):
        bags = random_bags(0, put_random_tables(sw, "gpu", dims=dims))
        ids, lengths = (torch.from_numpy(bags[name]).cuda() for name in ("ids", "lengths"))
        weights = torch.rand(len(ids), device="cuda")
        out = sw.lookup("gpu", bags["features"], ids, lengths=lengths, weights=weights)
        expected = sw.lookup("gpu", **bags, weights=weights.cpu())
        torch.testing.assert_close(out, torch.from_numpy(expected).cuda(), rtol=0, atol=0)
    ids[-1] = 12345
    with fails_with("INVALID_ARGUMENT", 12345):
        sw.lookup("gpu", bags["features"], ids, lengths=lengths)


def test_a_table_can_be_put_from_the_gpu(sw):
    table = torch.randn(5000, 128, device="cuda")
    sw.put_tables("gpu", {"t": table})
    assert torch.equal(
        sw.lookup("gpu", ["t"], torch.tensor([4999]).cuda(), lengths=[1])[0], table[-1]
    )


def test_calls_wait_for_the_kernels_that_make_their_inputs(sw):
    qkv = gpu_qkv()
    expected = by_host(sw, qkv)
    late = [torch.zeros_like(qkv[0]) for _ in range(2)]
    sw.attention(late[0], *qkv[1:])  # Sharing the memory takes longer than the sleep below.
    torch.cuda.synchronize()
    futures = []
    for q, cycles in zip(late, (SLEEP_CYCLES, 1), strict=True):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(cycles)
            q.copy_(qkv[0])
            futures.append(sw.submit_attention(q, *qkv[1:]))
    for future in futures:
        assert torch.equal(future.result().cpu(), expected)


def test_memory_that_is_freed_and_allocated_again_is_not_mistaken(sw):
    for _ in range(3):
        qkv = gpu_qkv(tokens=64, batch=256)
        assert torch.equal(sw.attention(*qkv).cpu(), by_host(sw, qkv))
        del qkv
        torch.cuda.empty_cache()


def test_ipc_puts_nothing_in_the_lane_and_survives_a_restart(start_server):
    server = start_server("--allow-cuda-ipc", devices="cuda:0")
    qkv = gpu_qkv(tokens=64, batch=256)
    with server.connect("shm", cuda_ipc=True) as sw:
        at_rest = server.metrics().total("sidewarp_lane_bytes")
        expected = sw.attention(*qkv)
        assert server.metrics().total("sidewarp_lane_bytes") == at_rest
        server.stop(signal.SIGKILL)
        server.start()
        wait_until(lambda: sw.transport == "grpc")
        assert torch.equal(sw.attention(*qkv), expected)


def test_a_server_that_forbids_ipc_gets_copies(server):
    qkv = gpu_qkv()

    async def main():
        async with sidewarp.aio.connect(server.unix_address, cuda_ipc=True) as sw:
            return await sw.attention(*qkv), await by_host(sw, qkv)

    with pytest.warns(RuntimeWarning, match="allow-cuda-ipc"):
        out, expected = asyncio.run(main())
    torch.testing.assert_close(out, expected.cuda(), rtol=0, atol=0)


EXPANDABLE_CLIENT = """
import sys, sidewarp, torch
q = torch.ones(1, 8, 1, 64, dtype=torch.float16, device="cuda")
with sidewarp.connect(sys.argv[1], cuda_ipc=True) as sw:
    assert torch.equal(sw.attention(q, q, q), q)
"""


def test_memory_that_cannot_be_shared_is_copied(ipc_server):
    result = subprocess.run(
        [sys.executable, "-c", EXPANDABLE_CLIENT, ipc_server.unix_address],
        env=python_env() | {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "go through the host" in result.stderr


def test_a_cache_takes_steps_from_the_gpu(sw):
    qkv = [tensor[0] for tensor in gpu_qkv()]
    on_gpu, on_host = (sw.kv_cache(layers=1, kv_heads=4, head_dim=64) for _ in range(2))
    for rows in (slice(0, 199), slice(199, 200)):
        results = on_gpu.attend(0, *(x[rows] for x in qkv), return_lse=True)
        expected = on_host.attend(0, *(x[rows].cpu() for x in qkv), return_lse=True)
        torch.testing.assert_close(results, [x.cuda() for x in expected], rtol=0, atol=0)
    on_gpu.append(0, *qkv[1:])
    out = on_gpu.submit_attend(0, qkv[0][-1:], window=(0, 0)).result()
    assert torch.equal(out, qkv[2][-1:])
    assert torch.equal(sw.merge([results])[0], results[0])


def test_rows_and_gradients_on_the_gpu_are_written(sw):
    ids, lengths = torch.arange(64, device="cuda"), [1] * 64
    rows = torch.randn(64, 32, device="cuda")
    sw.put_tables("gpu writes", {"t": sidewarp.Zeros(64, 32)})
    sw.upsert("gpu writes", "t", ids, rows)
    out, kept = sw.lookup("gpu writes", ["t"], ids, lengths=lengths, keep_ids=True)
    step = {"grads": out / 4, "optimizer": "sgd", "lr": 1}
    for _ in range(2):  # The second time, the client has to send the ids.
        sw.update("gpu writes", kept, **step)
    torch.testing.assert_close(sw.lookup("gpu writes", ["t"], ids, lengths=lengths), rows / 2)
