"""`sidewarp bench --offered`. Nothing here depends on how fast the machine is."""

import json
import subprocess
import time

import pytest
from support.server import BIN_DIR, wait_until

LOOKUP = "lookup --tables 2 --rows 50"
DECODE = "decode --heads 2 --kv-heads 1 --length 8 --dim 64"


def start(server, arguments):
    return subprocess.Popen(
        [
            BIN_DIR / "sidewarp",
            "bench",
            *arguments.split(),
            "--warmup=0",
            "-a",
            server.unix_address,
        ],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output(bench, code=0):
    try:
        text, errors = bench.communicate(timeout=120)
    finally:
        bench.kill()
    assert bench.returncode == code, errors
    return errors if code else text


def points(server, arguments):
    return json.loads(output(start(server, f"{arguments} --json")))["points"]


def due(point):
    return point["calls"] + point["refused"] + point["unsent"]


@pytest.mark.parametrize("way", ["lane", "stream", "unary"])
@pytest.mark.parametrize(("workload", "op"), [(LOOKUP, "lookup"), (DECODE, "kv_attend")])
def test_each_rate_is_offered_in_full(cpu_server, workload, op, way):
    def answered():
        return cpu_server.metrics().total("sidewarp_requests_total", op=op)

    before = answered()
    load = "--offered 100,400 --arrivals even --seconds 0.101 --clients 2 --depth 3"
    slow, fast = points(cpu_server, f"{workload} {load} --transport {way}")
    assert (slow["offered_per_second"], due(slow)) == (100, 11)
    assert (fast["offered_per_second"], due(fast)) == (400, 41)
    assert 0 < fast["p50_us"] <= fast["p90_us"] <= fast["p99_us"] <= fast["p999_us"]
    assert fast["calls_per_second"] == pytest.approx(fast["calls"] / fast["seconds"])
    set_up = 2 * 3 * (2 if op == "kv_attend" else 1) + 2  # Each rate warms up with a call.
    assert answered() - before == set_up + slow["calls"] + fast["calls"]


def test_random_arrivals_keep_to_the_rate_on_average(cpu_server):
    (point,) = points(cpu_server, "ping --offered 5000 --seconds 0.2 --clients 2")
    assert due(point) == pytest.approx(1000, abs=4 * 1000**0.5)


@pytest.mark.parametrize("way", ["lane", "stream"])
def test_a_stall_counts_against_every_call_that_was_due_in_it(start_server, way):
    server = start_server()
    load = f"--offered 100 --arrivals even --seconds 2 --depth 2 --transport {way} --json"
    looks = [time.monotonic()]
    bench = start(server, f"{LOOKUP} {load}")

    def is_measuring():
        looks.append(time.monotonic())
        # Two calls to set up, and one to warm up.
        return server.metrics().total("sidewarp_requests_total", op="lookup") > 3

    wait_until(is_measuring, 60)
    with server.stalled():
        seconds_before_the_stall = time.monotonic() - looks[-2]
        time.sleep(1)
    (point,) = json.loads(output(bench))["points"]
    if seconds_before_the_stall > 1.5:
        pytest.skip("the machine was too slow to stall the server in time")
    # A closed loop would have seen two slow calls.
    assert point["p90_us"] > 500_000
    assert point["late_p99_us"] > 500_000


def test_what_cannot_be_sent_is_counted(cpu_server):
    (point,) = points(cpu_server, f"{LOOKUP} --offered 1e7 --arrivals even --seconds 1 --depth 1")
    assert point["unsent"] > 0
    assert due(point) == pytest.approx(1e7, abs=2)


@pytest.mark.parametrize("workload", ["attention --queries 64", "decode --length 8 --tokens 12"])
def test_refusals_are_counted_and_later_results_still_right(start_server, workload):
    server = start_server("--host-memory", "2MiB", "--batch-delay-us", "20000")
    load = "--offered 400 --seconds 0.2 --depth 16 --transport unary"
    (point,) = points(server, f"{workload} {load}")
    assert point["calls"] > 0
    assert point["refused"] > 0
    assert point["refused"] <= server.metrics().total(
        "sidewarp_errors_total", code="RESOURCE_EXHAUSTED"
    )


def test_the_table_has_a_row_for_each_rate(cpu_server):
    text = output(start(cpu_server, f"{LOOKUP} --offered 20,50 --seconds 0 --depth 2 --timing"))
    headings, *rows = text.split("\n\n")[1].splitlines()
    assert headings.split()[:2] + headings.split()[-1:] == ["OFFERED/S", "SERVED/S", "KERNEL"]
    assert [row.split()[0] for row in rows] == ["20", "50"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--offered 100,0", "must be from 1 to"),
        ("--offered nan", "must be from 1 to"),
        ("--offered 10 --rate 10", "excludes"),
        ("--arrivals even", "requires --offered"),
    ],
)
def test_senseless_loads_are_refused(cpu_server, arguments, words):
    assert words in output(start(cpu_server, f"ping {arguments}"), code=2)
