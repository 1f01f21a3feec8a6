"""Measures Sidewarp beside its peers and the hardware's ceilings, all in one run."""

import argparse
import dataclasses
import functools
import json
import sys
from pathlib import Path

import torch

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))

import attention_bench
import decode_bench
import dlrm_bench
import lookup_bench
import model_bench
import served_bench
import triton_bench
import update_bench
from harness import Harness
from report import print_table

_PARTS = (
    "attention",
    "mma",
    "decode",
    "lookup",
    "host",
    "update",
    "grpc",
    "lane",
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
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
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
        rows = []
        for part in args.parts or [name for name in _PARTS if name != "triton"]:
            title, measure = parts[part]
            rows += print_table(title, measure())
            torch.cuda.empty_cache()
    if args.json:
        figures = [dataclasses.asdict(row) | {"ratio": row.ratio} for row in rows]
        args.json.write_text(json.dumps({"hardware": hardware, "rows": figures}, indent=1))


if __name__ == "__main__":
    main()
