"""The benchmark's reports. No test here depends on how fast the machine is."""

import dataclasses
import itertools
import subprocess
import sys
from pathlib import Path

import pytest
from support.server import BIN_DIR, python_env

HERE = Path(__file__).parent
sys.path.append(str(HERE))

import harness  # noqa: E402
from ceilings import Ceilings  # noqa: E402
from report import Row, Work  # noqa: E402
from results import Results  # noqa: E402


@pytest.mark.parametrize(
    ("work", "bound", "share"),
    [
        (Work(flops=800, bytes=10, seconds=10), "compute", 0.8),
        (Work(flops=800, bytes=10, seconds=10, float8=True), "compute", 0.4),
        (Work(flops=100, bytes=50, seconds=10), "memory", 0.5),
        (Work(flops=100, bytes=10, seconds=10), "overhead", 0.2),
    ],
)
def test_a_kernel_is_bound_by_the_ceiling_that_takes_longest(work, bound, share):
    ceilings = Ceilings(
        flops_per_second=100, bytes_per_second=10, launch_seconds=2, float8_flops_per_second=200
    )
    assert (ceilings.bound(work), ceilings.share(work)) == (bound, share)


def test_less_time_is_an_advantage_and_so_is_a_higher_rate():
    row = Row("case", "GB/s", 4, "peer", 1)
    assert (row.advantage, dataclasses.replace(row, unit="us, p50").advantage) == (4, 0.25)


def test_a_call_on_the_cpu_waits_until_other_threads_stop_spinning(monkeypatch):
    spent = iter([0, 1, 1, 2, 2, 2, 9])
    monkeypatch.setattr(harness, "_seconds_of_other_threads", lambda: next(spent))
    left_at_the_call = []
    harness._measure_host(lambda: left_at_the_call.extend(spent))
    assert left_at_the_call == [9]


def test_threads_that_never_stop_spinning_are_reported(monkeypatch):
    monkeypatch.setattr(harness, "_seconds_of_other_threads", itertools.count().__next__)
    monkeypatch.setattr(harness, "_MOST_QUIET_WAITS", 2)
    with pytest.raises(RuntimeError, match="OMP_WAIT_POLICY"):
        harness._measure_host(lambda: None)


def test_a_run_leaves_its_figures_and_pictures(tmp_path):
    command = [sys.executable, HERE / "bench.py", "decode", "load", "--device=cpu"]
    command += ["--seconds=0.02", "--table-rows=100", "--build", BIN_DIR.parent, "--out", tmp_path]
    subprocess.run(command, check=True, env=python_env())
    results = Results.load(tmp_path / "bench.json")
    first = results.parts["decode"][0]
    assert first.work.flops == 4 * 32 * 128 * 1024
    assert first.work.bytes == 2 * 128 * (2 * 8 * 1025 + 2 * 32)
    assert len({(curve.transport, curve.fused) for curve in results.curves}) == 4
    unfused = [point for curve in results.curves if not curve.fused for point in curve.points]
    assert {point["requests_per_launch"] for point in unfused} - {None} == {1}
    assert {path.stem for path in tmp_path.glob("*.png")} == {"roofline", "ratios", "latency"}
