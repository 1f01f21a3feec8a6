"""sidewarp-server --self-test."""

import os
import re
import subprocess

import pytest
from support.server import BIN_DIR, HIP_STAND_IN, runtime_env


def self_test(devices, env):
    command = [BIN_DIR / "sidewarp-server", "--self-test", "--devices", devices]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=280, env=os.environ | env
    )


def test_every_op_agrees_with_the_cpu_and_has_a_speed(device):
    result = self_test(device, runtime_env(device))
    assert result.returncode == 0, result.stdout + result.stderr
    heading, *cases, verdict = result.stdout.splitlines()
    assert heading.startswith(device)
    assert verdict == "The self-test passed."
    passes = [re.fullmatch(r"  (\w+) .* ok +(\S+) [\w ]+/s", case) for case in cases]
    assert {each[1] for each in passes} == {"attention", "decode", "lookup", "update", "upsert"}
    assert all(0 < float(each[2]) < float("inf") for each in passes)


@pytest.mark.skipif(not HIP_STAND_IN.exists(), reason="this build has no AMD backend")
def test_a_gpu_that_the_server_would_pass_over_fails_it():
    env = {"SIDEWARP_HIP_LIBRARY": str(HIP_STAND_IN), "HSA_USE_SVM": "0"}
    result = self_test("auto", env)
    assert result.returncode == 1
    assert "FAILED: hip:0" in result.stdout
