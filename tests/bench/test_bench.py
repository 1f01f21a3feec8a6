"""The benchmark's reports. No test here depends on how fast the machine is."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import pytest
from support.server import BIN_DIR, python_env

HERE = Path(__file__).parent
sys.path.append(str(HERE))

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
