"""The metrics count what happened, and the manual lists them all."""

import re

import numpy as np
from support.calls import fails_with, put_random_tables, random_qkv
from support.server import ROOT


def test_calls_are_counted_by_op_and_device(start_server, device, transport):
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
    for histogram in ("request", "queue", "copy", "kernel"):
        assert attention(f"{histogram}_seconds_count") == 1
    assert attention("launch_requests_sum") == timing.requests_in_launch == 1
    assert 0 < attention("kernel_seconds_sum") <= attention("request_seconds_sum")

    assert before_errors.total("sidewarp_requests_total", op="lookup") == 1
    assert before_errors.total("sidewarp_ids_total", op="lookup", device=name) == 3
    assert metrics.total("sidewarp_requests_total", op="lookup") == 3
    assert metrics.total("sidewarp_errors_total", device=name, code="INVALID_ARGUMENT") == 1
    assert metrics.total("sidewarp_errors_total", device="none", code="NOT_FOUND") == 1
    assert metrics.total("sidewarp_memory_bytes", use="tables") == tables["t0"].nbytes

    documented = set(re.findall(r"`(sidewarp_\w+)`", (ROOT / "docs/metrics.md").read_text()))
    assert set(re.findall(r"^# TYPE (\w+)", metrics.text, re.MULTILINE)) == documented
