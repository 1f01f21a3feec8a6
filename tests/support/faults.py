"""GPUs that fail or hang on demand, and what tests of faults watch a server by."""

import os
import urllib.error

import pytest

from support.server import HIP_STAND_IN

MIB = 1 << 20


class FaultyGpus:
    """The stand-in for AMD's runtime. tests/kernels/amd/stand_in/faults.h lists the faults."""

    def __init__(self, folder):
        if not HIP_STAND_IN.exists():
            pytest.skip("this build has no stand-in for a GPU")
        self._folder = folder
        self.env = {
            "SIDEWARP_HIP_LIBRARY": str(HIP_STAND_IN),
            "SIDEWARP_STAND_IN_GPUS": "gfx942,gfx942",
            "SIDEWARP_STAND_IN_FAULTS": str(folder),
        }

    def begin(self, fault, gpu=0):
        (self._folder / f"{fault}.{gpu}").touch()

    def end(self, fault, gpu=0):
        (self._folder / f"{fault}.{gpu}").unlink()


def probe(server, path):
    """The HTTP status of /healthz or /readyz."""
    try:
        server.http_get(path)
    except urllib.error.HTTPError as error:
        return error.code
    return 200


def await_exit(server):
    """The code of a server that ends without a signal."""
    server.process.wait(30)
    return server.stop()


def assert_grew_less(growth, limit):
    """Of resident bytes, which say nothing under a sanitizer: it holds freed memory back."""
    assert growth < limit or "SIDEWARP_TEST_SANITIZED" in os.environ


def descriptors(server):
    return len(os.listdir(f"/proc/{server.process.pid}/fd"))


def held_by_calls(server):
    """What clients can make a server hold, but for tables: nothing once they have all gone."""
    metrics = server.metrics()
    held = {
        "call bytes": metrics.total("sidewarp_memory_bytes", use="calls")
        - metrics.total("sidewarp_kept_ids_bytes"),
        "lane bytes": metrics.total("sidewarp_lane_bytes"),
        "lanes": metrics.total("sidewarp_lanes"),
        "pages": metrics.total("sidewarp_kv_pages", state="used"),
        "queued": metrics.total("sidewarp_queue_depth"),
    }
    return {name: amount for name, amount in held.items() if amount}
