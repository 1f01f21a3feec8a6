"""What a profiler sees of the server's stages, through NVTX."""

import collections
import re

import numpy as np
from support.calls import put_random_tables, random_qkv, read_rows
from support.faults import FaultyGpus
from support.server import BIN_DIR

RECORDER = {"NVTX_INJECTION64_PATH": str(BIN_DIR.parent / "lib/libnvtx_recorder.so")}


def ranges_of(server):
    """Stops it, and counts its ranges, each of which must have ended on its own thread."""
    assert server.stop() == 0
    assert server.log().count("nvtx domain sidewarp\n") == 1
    open_by_thread, ended = collections.defaultdict(list), collections.Counter()
    for thread, name in re.findall(r"^nvtx (\d+) (?:push (.+)|pop)$", server.log(), re.MULTILINE):
        if name:
            open_by_thread[thread].append(name)
        else:
            ended[open_by_thread[thread].pop()] += 1
    assert not any(open_by_thread.values())
    return ended


def test_each_call_is_admitted_launched_and_replied_to(start_server, transport):
    server = start_server(env=RECORDER)
    with server.connect(transport) as sw:
        put_random_tables(sw, "m")
        for _ in range(3):
            sw.attention(*random_qkv(0, 1, 4))
        read_rows(sw, "m", "t0", [1])
    ranges = ranges_of(server)
    assert [ranges[name] for name in ("admit", "attention", "lookup", "reply")] == [4, 3, 1, 4]
    assert ranges["complete"] >= 4


def test_copies_have_their_own_ranges(start_server, tmp_path):
    server = start_server(devices="hip:0", env=FaultyGpus(tmp_path).env | RECORDER)
    ids = np.full(1 << 18, -1, np.int32)
    with server.connect() as sw:
        put_random_tables(sw, "m")
        sw.lookup("m", ["t0"], ids, lengths=[len(ids)], padding_id=-1)
    ranges = ranges_of(server)
    assert ranges["upload"] == ranges["download"] >= 1
