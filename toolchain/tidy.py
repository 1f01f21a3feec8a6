"""Runs clang-tidy on every source of a finished build, but for those that passed as they are now.

A pass is remembered by the content of the source, of all that it includes and of its flags.
"""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# clang's CUDA prelude includes these, which our CUDA installation does not have and we do not use.
_ABSENT_CUDA_HEADERS = ("texture_fetch_functions.h", "curand_mtgp32_kernel.h")


def includes_by_object(build: Path) -> dict[Path, list[Path]]:
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps"], text=True)
    includes = {}
    for block in filter(None, listing.split("\n\n")):
        head, *files = block.splitlines()
        paths = [Path(os.path.normpath(build / file.strip())) for file in files]
        includes[build / head.split(": #deps")[0]] = paths
    return includes


def hip_entries(build: Path) -> list[dict[str, str]]:
    """The kernels for one AMD architecture, which CMake leaves out of its database."""
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "compdb", "CUSTOM_COMMAND"])
    entries = [entry for entry in json.loads(listing) if entry["output"].endswith(".gfx942.co")]
    for entry in entries:
        (step,) = (step for step in entry["command"].split(" && ") if " -c " in step)
        entry["command"] = step.removeprefix("ccache ")
    return entries


def own_sources(includes: list[Path], build: Path) -> list[Path]:
    """Those of an object's sources that are not generated. A unity build gives it several."""
    return [
        p for p in includes if p.suffix in (".cc", ".cu", ".hip") and not p.is_relative_to(build)
    ]


@functools.cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def clang_flags(command: str, stubs: Path) -> list[str]:
    """The flags of a compile command that clang needs to read the same code."""
    compiler, *words = shlex.split(command)
    if Path(compiler).name == "clang++":
        return words[: words.index("-c")]
    toolchain = Path(compiler).parents[1]
    flags = ["-std=c++20", "-Wall", "-Wextra", "-Wthread-safety", "-Wno-missing-field-initializers"]
    flags += [f"--sysroot={toolchain}/x86_64-conda-linux-gnu/sysroot"]
    flags += [f"--gcc-toolchain={toolchain}", "--target=x86_64-conda-linux-gnu"]
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word == "-isystem":
            flags += [word, following]
        elif word.startswith(("-I", "-D")):
            flags.append(word)
    if Path(compiler).name == "nvcc":
        flags += ["-xcuda", "--cuda-host-only", "--cuda-gpu-arch=sm_90a", "-nocudalib"]
        flags += [f"--cuda-path={toolchain}/targets/x86_64-linux", "-Wno-unknown-cuda-version"]
        flags += ["-isystem", str(stubs)]
    return flags


def check(entry: dict[str, str], includes: list[Path], stubs: Path, cache: Path) -> bool:
    """Whether the object that `entry` of the compilation database describes passes."""
    key = hashlib.sha256(entry["command"].replace(str(ROOT), "").encode())
    for path in (Path(__file__), ROOT / ".clang-tidy", ROOT / "toolchain/lint.txt", *includes):
        key.update(digest(path))
    passed = cache / key.hexdigest()
    if passed.exists():
        return True
    command = ["clang-tidy", "--quiet", entry["file"], "--", *clang_flags(entry["command"], stubs)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=entry["directory"])
    first, *others = own_sources(includes, Path(entry["directory"]))
    name = f"{first.relative_to(ROOT)}{f' and {len(others)} more' if others else ''}"
    if result.returncode != 0:
        print(f"{name}: FAILED\n{result.stdout}{result.stderr}", flush=True)
        return False
    print(f"{name}: ok", flush=True)
    passed.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("folders", type=Path, nargs="*", default=[ROOT], help="check these only")
    args = parser.parse_args()
    build = args.build.resolve()
    args.cache.mkdir(parents=True, exist_ok=True)

    includes = includes_by_object(build)
    entries = [
        entry
        for entry in json.loads((build / "compile_commands.json").read_text()) + hip_entries(build)
        if any(
            source.is_relative_to(folder.resolve())
            for source in own_sources(includes.get(build / entry["output"], []), build)
            for folder in args.folders
        )
    ]
    with (
        tempfile.TemporaryDirectory() as stubs,
        ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
    ):
        for header in _ABSENT_CUDA_HEADERS:
            Path(stubs, header).touch()
        checks = [
            pool.submit(check, entry, includes[build / entry["output"]], Path(stubs), args.cache)
            for entry in entries
        ]
        failures = sum(not future.result() for future in checks)
    print(f"clang-tidy: {len(entries) - failures} of {len(entries)} units pass")
    return 1 if failures or not entries else 0


if __name__ == "__main__":
    sys.exit(main())
