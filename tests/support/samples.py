"""Real data, which is not part of the project."""

import os
from pathlib import Path

import pytest


def sample(name):
    """Its path in the folder $SIDEWARP_SAMPLES. Without it the test is skipped."""
    folder = os.environ.get("SIDEWARP_SAMPLES")
    if not folder or not Path(folder, name).exists():
        pytest.skip(f"SIDEWARP_SAMPLES names no folder with {name}")
    return Path(folder, name)
