"""One CPU lookup served by Sidewarp and by Triton Inference Server, under the same perf_analyzer.

The Triton of the package nvidia-pytriton has only the Python backend, so its lookup is NumPy's. It
is run without PyTriton's proxy, which would slow it. A second model that only returns zeros shows
the most that any Python model could reach.
"""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from report import Row, alternate
from support import perf_analyzer
from support.server import Server, lasting_port, wait_until

_TABLES, _ROWS, _DIM, _BAG = 26, 20_000, 64, 8
_REQUESTS = 256  # Different ones, which perf_analyzer sends in turn.
_CONFIG = f"""
backend: "python"
max_batch_size: 64
dynamic_batching {{}}
instance_group {{ kind: KIND_CPU count: {max(1, len(os.sched_getaffinity(0)) // 4)} }}
input {{ name: "ids" data_type: TYPE_INT64 dims: [{_TABLES}, {_BAG}] }}
output {{ name: "out" data_type: TYPE_FP32 dims: [{_TABLES * _DIM}] }}
"""


def rows(programs, seconds):
    if not {"SIDEWARP_BENCH_TRITON", "SIDEWARP_BENCH_PYTRITON"} <= os.environ.keys():
        raise SystemExit("this part needs the environments that `./dev bench triton` makes")
    rng = np.random.default_rng(0)
    # Whole numbers, whose sums are the same in any order.
    tables = rng.integers(-99, 100, (_TABLES, _ROWS, _DIM)).astype(np.float32)
    ids = rng.integers(0, _ROWS, (_REQUESTS, _TABLES, _BAG))
    sums = tables[np.arange(_TABLES)[:, None], ids].sum(axis=2).reshape(_REQUESTS, -1)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        theirs = "-u", stack.enter_context(_triton(folder, tables))
        server = stack.enter_context(Server(programs=programs))
        with server.connect() as sw:
            names = [f"t{n}" for n in range(_TABLES)]
            sw.put_tables("lookup", dict(zip(names, tables, strict=True)))
            # perf_analyzer cannot check an output whose batch may vary, as ours may.
            lengths = np.full(_TABLES * _REQUESTS, _BAG)
            out = sw.lookup("lookup", names, ids.swapaxes(0, 1).ravel(), lengths=lengths)
            np.testing.assert_array_equal(out, sums)
        ours = "-u", server.address, "--shape", f"ids:{_TABLES},1,{_BAG}"
        run = functools.partial(
            perf_analyzer.calls_per_second, os.environ["SIDEWARP_BENCH_TRITON"], "-i", "grpc"
        )
        checked = _input_data(folder / "checked.json", ids, sums)
        run(*theirs, "-m", "lookup", *checked, "--request-count", _REQUESTS)

        timed = *_input_data(folder / "ids.json", ids), "-p", round(seconds * 1000)
        # Not --streaming, with which perf_analyzer has hung on Triton.
        for calls, mode in [(1, "--sync"), (64, "--async")]:
            load = functools.partial(run, *timed, mode, "--concurrency-range", calls)
            rate, lookups, zeros = alternate(
                functools.partial(load, *ours, "-m", "lookup"),
                functools.partial(load, *theirs, "-m", "lookup"),
                functools.partial(load, *theirs, "-m", "zeros"),
            )
            case = f"{_TABLES} tables x {_BAG} ids, {calls} in flight, {mode[2:]}"
            yield Row(case, "calls/s", rate, "Triton, with NumPy", lookups)
            yield Row(case, "calls/s", rate, "Triton, only returning zeros", zeros)


def _input_data(path, ids, sums=None):
    """The flag for those requests. perf_analyzer fails unless results have the bytes of `sums`."""
    data = {"data": [{"ids": sample.ravel().tolist()} for sample in ids]}
    if sums is not None:
        data["validation_data"] = [{"out": out.tolist()} for out in sums]
    path.write_text(json.dumps(data))
    return "--input-data", path


@contextlib.contextmanager
def _triton(folder, tables):
    """Gives its address. It listens on nothing else."""
    prefix = Path(os.environ["SIDEWARP_BENCH_PYTRITON"])
    packages = prefix / "lib/python3.12/site-packages"
    home = packages / "pytriton/tritonserver"
    np.save(folder / "tables.npy", tables)
    for name in ("lookup", "zeros"):
        model = folder / "models" / name
        (model / "1").mkdir(parents=True)
        (model / "config.pbtxt").write_text(_CONFIG)
        shutil.copy(Path(__file__).with_name("triton_model.py"), model / "1/model.py")
    backend = shutil.copytree(home / "backends/python", folder / "backends/python")
    shutil.copy(home / "python_backend_stubs/3.12/triton_python_backend_stub", backend)

    port = lasting_port()
    command = [home / "bin/tritonserver", f"--model-repository={folder}/models"]
    command += [f"--backend-directory={folder}/backends"]
    command += ["--grpc-address=127.0.0.1", f"--grpc-port={port}"]
    command += ["--allow-http=false", "--allow-metrics=false"]
    environment = {
        "PATH": f"{prefix}/bin:/usr/bin:/bin",
        "PYTHONHOME": str(prefix),
        "LD_LIBRARY_PATH": f"{packages}/nvidia_pytriton.libs:{prefix}/lib",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
    }
    log = folder / "triton.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=environment) as process,
    ):

        def has_started():
            if process.poll() is not None:
                raise RuntimeError(f"Triton did not start:\n{log.read_text()}")
            return "Started GRPCInferenceService" in log.read_text()

        try:
            wait_until(has_started, 120)
            yield f"127.0.0.1:{port}"
        finally:
            process.terminate()
