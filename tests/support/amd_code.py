"""Reads the kernels that the build compiled for AMD GPUs."""

import functools
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from support.server import BIN_DIR

# LLVM's objdump, its readelf, and then each code object, a line each.
MANIFEST = BIN_DIR.parent / "hip" / "manifest.txt"
ARCHITECTURES = ("gfx90a", "gfx942", "gfx950")


@dataclass(frozen=True)
class Instruction:
    address: int
    name: str
    operands: tuple[str, ...]

    def registers(self, which: slice = slice(None)) -> frozenset[str]:
        """The vector and accumulation registers that those operands name."""
        return frozenset().union(*map(_registers_in, self.operands[which]))

    def __str__(self) -> str:
        return f"{self.address:#x}: {self.name} {', '.join(self.operands)}"


@dataclass(frozen=True)
class Kernel:
    name: str
    architecture: str
    notes: dict[str, int]  # The numbers of its metadata, such as vgpr_count.
    code: list[Instruction]

    def count(self, prefix: str) -> int:
        return sum(instruction.name.startswith(prefix) for instruction in self.code)

    def successors(self) -> list[list[int]]:
        """For each instruction, the indices of those that can come next."""
        index_at = {instruction.address: i for i, instruction in enumerate(self.code)}

        def after(i: int, instruction: Instruction) -> list[int]:
            assert not instruction.name.startswith(("s_setpc", "s_swappc")), "cannot follow a call"
            if not instruction.name.startswith(("s_branch", "s_cbranch")):
                return [] if instruction.name == "s_endpgm" else [i + 1]
            words = (int(instruction.operands[0]) + 0x8000) % 0x10000 - 0x8000
            target = index_at[instruction.address + 4 + 4 * words]
            return [target] if instruction.name == "s_branch" else [i + 1, target]

        return [after(i, instruction) for i, instruction in enumerate(self.code)]


@functools.cache
def _registers_in(operand: str) -> frozenset[str]:
    found = re.search(r"\b([va])(?:(\d+)\b|\[(\d+):(\d+)\])", operand)
    if not found:
        return frozenset()
    kind, only, first, last = found.groups()
    return frozenset(f"{kind}{i}" for i in range(int(only or first), int(only or last) + 1))


def _notes(readelf: str, path: Path) -> dict[str, dict[str, int]]:
    text = subprocess.check_output([readelf, "--notes", path], text=True)
    notes = {}
    for entry in re.split(r"^  - (?=\.)", text, flags=re.M)[1:]:
        fields = dict(re.findall(r"^    \.(\w+): +(\S+)$", "    " + entry, re.M))
        notes[fields["name"]] = {key: int(text) for key, text in fields.items() if text.isdigit()}
    return notes


def _code(objdump: str, path: Path) -> dict[str, list[Instruction]]:
    text = subprocess.check_output([objdump, "--disassemble", path], text=True)
    _, *parts = re.split(r"^[0-9a-f]+ <(\w+)>:$", text, flags=re.M)
    return {
        name: [
            Instruction(int(address, 16), mnemonic, tuple(operands.strip().split(", ")))
            for mnemonic, operands, address in re.findall(r"^\t(\w+)(.*)// (\w+):", body, re.M)
        ]
        for name, body in zip(parts[::2], parts[1::2], strict=True)
    }


@functools.cache
def kernels_for(architecture: str) -> dict[str, Kernel]:
    objdump, readelf, *paths = MANIFEST.read_text().splitlines()
    kernels = {}
    for path in map(Path, paths):
        if path.name.endswith(f".{architecture}.co"):
            code = _code(objdump, path)
            for name, notes in _notes(readelf, path).items():
                kernels[name] = Kernel(name, architecture, notes, code[name])
    return kernels
