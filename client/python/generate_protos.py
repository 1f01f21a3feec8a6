"""Regenerates src/sidewarp/v1 from the API's .proto files, with the pinned toolchain's protoc."""

import re
import subprocess
import tempfile
from pathlib import Path

PROTO_ROOT = Path(__file__).resolve().parents[2] / "proto"
PACKAGE = Path(__file__).resolve().parent / "src" / "sidewarp" / "v1"

# protoc makes its output refuse any runtime older than itself. Ours is plain proto3, which needs
# nothing newer than protobuf 4.21, and applications rarely get to choose their protobuf.
_VERSION_GATE = re.compile(
    r"^from google\.protobuf import runtime_version .*?\n"
    r"|^_runtime_version\.ValidateProtobufRuntimeVersion\(.*?^\)\n",
    re.MULTILINE | re.DOTALL,
)


def generate() -> dict[str, str]:
    """Returns the text of each generated file, by its name."""
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [f"--python_out={scratch}", f"--pyi_out={scratch}"]
        sources = sorted(PROTO_ROOT.glob("sidewarp/v1/*.proto"))
        subprocess.run(["protoc", f"--proto_path={PROTO_ROOT}", *outputs, *sources], check=True)
        files = Path(scratch).glob("sidewarp/v1/*")
        return {file.name: _VERSION_GATE.sub("", file.read_text()) for file in files}


def main() -> None:
    files = generate()
    for old in PACKAGE.glob("*_pb2.py*"):
        old.unlink()
    for name, text in files.items():
        (PACKAGE / name).write_text(text)


if __name__ == "__main__":
    main()
