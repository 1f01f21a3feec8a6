"""Starts of the server that must fail."""

import os
import subprocess

from support.server import BIN_DIR

# A launcher, without which root would heed no file's mode.
HEEDING_MODES = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)


def failed_start(*flags, launcher=()):
    """Returns the error of a server that must not start."""
    command = [*launcher, BIN_DIR / "sidewarp-server", *map(str, flags)]
    for flag, value in (("--listen", "127.0.0.1:0"), ("--metrics", "off"), ("--devices", "cpu")):
        command += [] if flag in flags else [flag, value]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode in (1, 2), result.stderr
    assert "ready" not in result.stdout
    return result.stderr
