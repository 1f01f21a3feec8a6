"""Runs the `sidewarp` command."""

import io
import os
import subprocess

import numpy as np

from support.server import BIN_DIR


def run_command(arguments, *, fails=0, **env):
    """Returns its output, or its errors if it is to exit with the status `fails`."""
    done = subprocess.run(
        [BIN_DIR / "sidewarp", *arguments.split()],
        capture_output=True,
        text=True,
        timeout=120,
        env=os.environ | {name: str(value) for name, value in env.items()},
    )
    assert done.returncode == fails, done.stderr
    return done.stderr if fails else done.stdout


def printed(text):
    return np.loadtxt(io.StringIO(text), ndmin=2).tolist()
