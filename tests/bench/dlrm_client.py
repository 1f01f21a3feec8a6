"""One client of the DLRM benchmark, in a process of its own so that no other holds its interpreter.

Each line of its input is a run, as JSON. It answers with the times at which the calls were due and
ended, by `time.monotonic`, which all processes share.
"""

import itertools
import json
import sys
import time

import numpy as np
import sidewarp

# fmt: off
_ROWS = (
    40000000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 40000000, 3067956, 405282, 10, 2209,
    11938, 155, 4, 976, 14, 40000000, 40000000, 40000000, 590152, 12973, 108, 36,
)
# fmt: on
_BAGS = (3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1)
_DISTINCT_ROWS = 4093  # A row holds the vector of its id modulo this.
MODEL = "dlrm"
FEATURES = [f"t{index}" for index in range(len(_ROWS))]
DIM = 128
BATCH = 512  # Its result of 3.4 MB still fits in one gRPC message.
CLIENTS = 4


class Workload:
    """The same in every process. On the CPU it is smaller."""

    def __init__(self, device):
        on_gpu = device != "cpu"
        self.sizes = [count if on_gpu else min(count, 100_000) for count in _ROWS]
        # They read over a gigabyte of rows, so that none is still in the L2 cache on its next turn.
        batches = CLIENTS * (12 if on_gpu else 1)
        rng = np.random.default_rng(0)
        self._vectors = rng.standard_normal((_DISTINCT_ROWS, DIM), np.float32).astype(np.float16)
        self.ids = [
            rng.integers(0, size, (batches, BATCH * bag), np.int32)
            for size, bag in zip(self.sizes, _BAGS, strict=True)
        ]

    def rows(self, ids, out=None):
        return self._vectors.take(ids % _DISTINCT_ROWS, 0, out, "clip")


def main(address, transport, device, index):
    workload = Workload(device)
    own_ids = [ids[int(index) :: CLIENTS] for ids in workload.ids]
    with sidewarp.connect(address, transport=transport) as sw:
        batches = sw.empty((len(own_ids[0]), BATCH * sum(_BAGS)), np.int32)
        np.concatenate(own_ids, axis=1, out=batches)
        lengths = np.repeat(np.int32(_BAGS), BATCH)
        out = sw.empty((BATCH, len(FEATURES) * DIM), np.float16)

        def call(number):
            sw.lookup(MODEL, FEATURES, batches[number % len(batches)], lengths=lengths, out=out)

        def check(number):
            """The last sample of the call's result."""
            bags = (ids[number % len(ids), -n:] for ids, n in zip(own_ids, _BAGS, strict=True))
            expected = np.concatenate([workload.rows(bag).sum(0, np.float32) for bag in bags])
            np.testing.assert_allclose(out[-1], expected, rtol=1e-3, atol=1e-3)

        call(0)
        print("[]", flush=True)
        for line in sys.stdin:
            times = _run(call, **json.loads(line))
            check(len(times) - 1)
            print(json.dumps(times), flush=True)


def _run(call, start, end, interval):
    """Without an interval, a call is due when the last has ended."""
    times, due = [], start
    for number in itertools.count():
        if (wait := due - time.monotonic()) > 0.002:
            time.sleep(wait - 0.002)
        while time.monotonic() < due:  # Sleeping would overshoot by as much as a call takes.
            pass
        call(number)
        times.append((due, time.monotonic()))
        due = due + interval if interval else times[-1][1]
        if due >= end:
            break
    return times


if __name__ == "__main__":
    main(*sys.argv[1:])
