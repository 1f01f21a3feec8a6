"""The programs of toolchain/deploy.txt, which `./dev test` installs."""

import os
from pathlib import Path

import pytest


def deploy_tool(name):
    """Its path. Without those programs the test is skipped."""
    prefix = os.environ.get("SIDEWARP_TEST_DEPLOY")
    if not prefix:
        pytest.skip("SIDEWARP_TEST_DEPLOY does not name the environment of toolchain/deploy.txt")
    path = Path(prefix) / "bin" / name
    if name == "promtool" and not path.exists():
        pytest.skip("there is no promtool on the PATH, and apt had none")
    return path
