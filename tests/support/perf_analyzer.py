"""Runs Triton's perf_analyzer from the environment of toolchain/triton.txt."""

import csv
import subprocess
import tempfile
from pathlib import Path


def calls_per_second(environment, *flags):
    """Raises unless every call succeeds. It takes one measurement, however unsteady."""
    # It needs a newer glibc than many hosts have.
    glibc = Path(environment, "x86_64-conda-linux-gnu/sysroot/lib64")
    command = [glibc / "ld-linux-x86-64.so.2", "--library-path", f"{glibc}:{environment}/lib"]
    command += [Path(environment, "on-sysroot/perf_analyzer/bin/perf_analyzer"), *flags]
    with tempfile.NamedTemporaryFile("r", suffix=".csv") as report:
        command += ["-f", report.name, "--stability-percentage", 10_000]
        result = subprocess.run(
            list(map(str, command)), capture_output=True, text=True, timeout=240
        )
        if result.returncode != 0:
            raise RuntimeError(f"perf_analyzer failed:\n{result.stdout}{result.stderr}")
        [figures] = csv.DictReader(report)
    return float(figures["Inferences/Second"])
