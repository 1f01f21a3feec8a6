"""A short run of tests/soak. `./dev soak` makes it a long one."""

import os
import statistics
import subprocess
import time

import pytest
from support.faults import MIB, assert_grew_less, descriptors, held_by_calls
from support.server import BIN_DIR, wait_until

CALLS = int(os.environ.get("SIDEWARP_SOAK_CALLS", "200000"))
OPS = ("attention", "lookup", "kv step", "upsert", "update", "read back", "kv fork", "load")


def late_growth(samples):
    """The last quarter against the second, by which time the server's pools have filled."""
    quarter = len(samples) // 4
    return statistics.median(samples[-quarter:]) - statistics.median(samples[quarter : 2 * quarter])


@pytest.mark.timeout(300 + CALLS // 1000)
def test_mixed_calls_give_no_wrong_result_in_level_memory(start_server):
    server = start_server("--spin-us", 20)
    command = [BIN_DIR / "sidewarp-soak", server.address, server.unix_address, str(CALLS)]
    start = time.monotonic()
    resident, opened, tally = [], [], {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as soak:
        try:
            for line in map(str.strip, soak.stdout):
                if line.endswith(" calls"):
                    resident.append(server.resident_bytes())
                    opened.append(descriptors(server))
                    line += f", {time.monotonic() - start:.0f} s"
                    line += f", {resident[-1] / MIB:.1f} MiB, {opened[-1]} descriptors"
                else:
                    what, count = line.split(": ")
                    tally[what] = int(count)
                print(line, flush=True)
            assert soak.wait() == 0, server.log()
        finally:
            soak.kill()

    assert sum(tally.values()) >= CALLS
    assert {f"{op}, checked" for op in OPS} | {"lookup, late", "lookup, cancelled"} <= tally.keys()
    wait_until(lambda: not held_by_calls(server))
    assert_grew_less(late_growth(resident), 16 * MIB)
    assert late_growth(opened) < 8
