"""The metrics count what happened, and the manual lists them all."""

import re
import time

import numpy as np
from support.calls import fails_with, put_random_tables, random_qkv
from support.server import ROOT


def test_calls_are_counted_by_op_and_device(start_server, device, transport):
    before_start = time.time()
    server = start_server(devices=device)
    q, k, v = random_qkv(0, 10, 10, batch=3)
    with server.connect(transport) as sw:
        name = sw.status().devices[0].name
        out, timing = sw.attention(q, k, v, causal=True, return_timing=True)
        tables = put_random_tables(sw, "m", dims=(16,))
        room = np.empty((1, 16), np.float32)  # Or a first call would only ask how much to make.
        sw.lookup("m", ["t0"], ids=[1, 2, 3], lengths=[3], out=room)
        before_errors = server.metrics()
        with fails_with("INVALID_ARGUMENT"):
            sw.lookup("m", ["t0"], ids=[100], lengths=[1], out=room)
        with fails_with("NOT_FOUND"):
            sw.lookup("other", ["t0"], ids=[1], lengths=[1])
    metrics = server.metrics()

    def attention(series):
        return metrics.total(f"sidewarp_{series}", op="attention", device=name)

    assert attention("requests_total") == attention("launches_total") == 1
    assert attention("tokens_total") == 30
    assert attention("flops_total") == 4 * 3 * 4 * 55 * 64
    assert attention("input_bytes_total") == q.nbytes + k.nbytes + v.nbytes
    assert attention("output_bytes_total") == out.nbytes
    assert attention("kernel_bytes_total") == q.nbytes + k.nbytes + v.nbytes + out.nbytes
    for histogram in ("request", "queue", "copy", "kernel"):
        assert attention(f"{histogram}_seconds_count") == 1
    assert attention("launch_requests_sum") == timing.requests_in_launch == 1
    assert 0 < attention("kernel_seconds_sum") <= attention("request_seconds_sum")

    assert before_errors.total("sidewarp_requests_total", op="lookup") == 1
    assert before_errors.total("sidewarp_ids_total", op="lookup", device=name) == 3
    # Or a rate would miss the first error.
    assert (
        "sidewarp_errors_total",
        {"code": "NOT_FOUND", "device": "none", "op": "lookup"},
        0,
    ) in (before_errors.samples)
    assert before_start <= metrics.total("sidewarp_start_time_seconds") <= time.time()
    assert metrics.total("sidewarp_requests_total", op="lookup") == 3
    assert metrics.total("sidewarp_errors_total", device=name, code="INVALID_ARGUMENT") == 1
    assert metrics.total("sidewarp_errors_total", device="none", code="NOT_FOUND") == 1
    assert metrics.total("sidewarp_memory_bytes", use="tables") == tables["t0"].nbytes

    documented = set(re.findall(r"`(sidewarp_\w+)`", (ROOT / "docs/metrics.md").read_text()))
    assert set(re.findall(r"^# TYPE (\w+)", metrics.text, re.MULTILINE)) == documented


def test_kernel_bytes_count_rows_and_cached_tokens_once(server, grpc_sw):
    def kernel_bytes(op, call):
        before = server.metrics().total("sidewarp_kernel_bytes_total", op=op)
        call()
        return server.metrics().total("sidewarp_kernel_bytes_total", op=op) - before

    row = np.ones((1, 16), np.float32)
    bags = {"features": ["t"], "ids": [1, 2, 3], "lengths": [3]}
    for in_host_memory in (False, True):  # Such rows cost more time, but no more bytes.
        grpc_sw.put_tables("bytes", {"t": row.repeat(8, 0)}, in_host_memory=in_host_memory)
        read = kernel_bytes("lookup", lambda: grpc_sw.lookup("bytes", **bags))
        assert read == (3 + 1) * row.nbytes
        moved = kernel_bytes("update", lambda: grpc_sw.update("bytes", grads=row, lr=0.1, **bags))
        assert moved == (2 * 3 + 1) * row.nbytes
    grpc_sw.unload_model("bytes")

    q, k, v = (x[0] for x in random_qkv(0, 1, 1))
    with grpc_sw.kv_cache(layers=1, kv_heads=2, head_dim=64, dtype="bfloat16") as kv:
        first, second = (kernel_bytes("kv_attend", lambda: kv.attend(0, q, k, v)) for _ in "12")
    assert second - first == k.nbytes + v.nbytes
