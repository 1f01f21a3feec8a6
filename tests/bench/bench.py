"""Measures Sidewarp beside its peers and the hardware's ceilings, all in one run."""

import argparse
import functools
import importlib.util
import sys
from pathlib import Path

import torch

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))

import attention_bench
import ceilings
import decode_bench
import dlrm_bench
import lookup_bench
import model_bench
import served_bench
import triton_bench
import update_bench
from harness import Harness
from report import print_table
from results import Results

_KERNEL_PARTS = ("attention", "mma", "decode", "lookup", "host", "update")
_PARTS = (
    *_KERNEL_PARTS,
    "grpc",
    "lane",
    "load",
    "python",
    "kv",
    "models",
    "dlrm",
    "idle",
    "triton",  # Only if it is named, since Triton must be installed for it.
)


def main():
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(_PARTS)}")
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder")
    parser.add_argument("--device", default="cuda:0" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--seconds", type=float, default=1, help="for each run of served calls")
    parser.add_argument("--table-rows", type=int, help="of each of the 26 served or host tables")
    parser.add_argument("--out", type=Path, help="for the JSON and pictures (BUILD/bench)")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(_PARTS):
        parser.error(f"no part is called {unknown.pop()}; there are {', '.join(_PARTS)}")

    hardware = "the CPU" if args.device == "cpu" else torch.cuda.get_device_name(args.device)
    print(f"On {hardware}, beside PyTorch {torch.__version__}")
    # Only the latest is kept, as opening one makes its stream PyTorch's.
    harness = functools.lru_cache(1)(lambda device=args.device: Harness(args.build, device))
    mma_device = "cpu" if args.device == "cpu" else f"{args.device}/mma"
    table_rows = args.table_rows or (50_000 if args.device == "cpu" else 1_000_000)
    own_server = args.build / "bin", args.device, args.seconds
    wanted = args.parts or [name for name in _PARTS if name != "triton"]
    saved = (args.out or args.build / "bench") / "bench.json"
    saved.parent.mkdir(parents=True, exist_ok=True)
    results = Results(hardware)
    if set(wanted) & set(_KERNEL_PARTS):
        results.ceilings = ceilings.measure(harness())
        print_ceilings(results.ceilings)
        torch.cuda.empty_cache()
    with served_bench.Served(args.build / "bin", args.device, args.seconds, table_rows) as served:
        parts = {
            "attention": ("Attention kernels", lambda: attention_bench.rows(harness())),
            "mma": ("The mma.sync kernel", lambda: attention_bench.mma_rows(harness(mma_device))),
            "decode": ("KV cache kernels", lambda: decode_bench.rows(harness())),
            "lookup": ("Lookup kernels", lambda: lookup_bench.rows(harness())),
            "host": ("Host tables", lambda: lookup_bench.host_rows(harness(), args.table_rows)),
            "update": ("Update kernels", lambda: update_bench.rows(harness())),
            "grpc": ("Served over gRPC", served.grpc_rows),
            "lane": ("Served on the lane", served.lane_rows),
            "python": ("Served to Python", served.python_rows),
            "kv": ("Served KV caches", served.decode_rows),
            "models": ("Loading models", lambda: model_bench.rows(*own_server)),
            "dlrm": ("DLRM-DCNv2's tables, served", lambda: dlrm_bench.rows(*own_server)),
            "idle": ("An idle server on the CPU", served.idle_rows),
            "triton": (
                "Beside Triton, on the CPU",
                lambda: triton_bench.rows(args.build / "bin", args.seconds),
            ),
        }
        for part in wanted:
            if part == "load":
                results.curves = print_curves(served.curves())
            else:
                title, measure = parts[part]
                results.parts[part] = print_table(title, measure())
            # After each part, so that a later one that fails loses nothing.
            results.save(saved)
            torch.cuda.empty_cache()
    print_bounds(results)
    print(f"\nThe figures are in {saved}")
    if importlib.util.find_spec("matplotlib") is None:
        print(f"Where there is matplotlib, draw them with tests/bench/pictures.py {saved.name}")
        return
    import pictures

    print("Pictures:", *pictures.draw(results, saved.parent))


def print_ceilings(found):
    float8 = found.float8_flops_per_second
    in_float8 = f" ({float8 / 1e9:,.0f} in float8)" if float8 else ""
    print(
        f"Its ceilings: {found.flops_per_second / 1e9:,.0f} GFLOP/s{in_float8},"
        f" {found.bytes_per_second / 1e9:,.0f} GB/s, {found.launch_seconds * 1e6:.1f} us a launch"
    )


def print_bounds(results):
    if kernels := results.kernels():
        print(f"\nAgainst the ceilings\n{'kernel':<70}{'FLOPs/byte':>11}{'share':>7}  bound by")
    for name, work in kernels:
        share, bound = results.ceilings.share(work), results.ceilings.bound(work)
        print(f"{name:<70}{work.flops / work.bytes:>11,.1f}{share:>7.0%}  {bound}")


def print_curves(curves):
    keys = ("offered_per_second", "calls_per_second", "p50_us", "p99_us", "requests_per_launch")
    printed = []
    for curve in curves:
        print(f"\nSmall lookups, open loop: {curve.transport}, {'' if curve.fused else 'un'}fused")
        print(*(f"{key:>20}" for key in keys))
        for point in curve.points:
            print(*(f"{point[key] or 0:>20,.1f}" for key in keys), flush=True)
        printed.append(curve)
    return printed


if __name__ == "__main__":
    main()
