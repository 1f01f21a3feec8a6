"""Finds uses of an MFMA's registers that come too early. The hardware does not hold them back.

A wait state is an instruction between the two, and `s_nop n` is n + 1. The numbers are those that
LLVM's GCNHazardRecognizer has for the manuals' "Required Independent Instructions".
"""

from collections.abc import Iterator
from dataclasses import dataclass

from support.amd_code import Instruction, Kernel

_RESULT, _FACTORS, _ADDEND = slice(0, 1), slice(1, 3), slice(3, 4)


@dataclass(frozen=True)
class _Waits:
    any_use: int
    # As an MFMA's addend. One of the same registers exactly takes it without waiting.
    overlapping_addend: int


# An instruction that is not here fails the check, until its numbers have been looked up.
_AFTER_MFMA = {
    ("gfx90a", "v_mfma_f32_16x16x16bf16_1k"): _Waits(11, 8),
    ("gfx90a", "v_mfma_f32_16x16x16f16"): _Waits(11, 8),
    ("gfx90a", "v_mfma_f32_16x16x4f32"): _Waits(11, 8),
    ("gfx942", "v_mfma_f32_16x16x16_bf16"): _Waits(7, 5),
    ("gfx942", "v_mfma_f32_16x16x16_f16"): _Waits(7, 5),
    ("gfx942", "v_mfma_f32_16x16x4_f32"): _Waits(10, 8),
    ("gfx950", "v_mfma_f32_16x16x16_bf16"): _Waits(8, 6),
    ("gfx950", "v_mfma_f32_16x16x16_f16"): _Waits(8, 6),
    ("gfx950", "v_mfma_f32_16x16x4_f32"): _Waits(10, 8),
}
_AFTER_ARITHMETIC = 2  # Before an MFMA reads its result.


@dataclass(frozen=True)
class Hazard:
    writer: Instruction
    user: Instruction
    missing: int

    def __str__(self) -> str:
        return f"{self.missing} wait states are missing between {self.writer} and {self.user}"


def _is_mfma(instruction: Instruction) -> bool:
    return instruction.name.startswith(("v_mfma", "v_smfmac"))


def _needed(architecture: str, writer: Instruction, user: Instruction) -> int:
    result = writer.registers(_RESULT)
    if not _is_mfma(writer):
        reads = _is_mfma(user) and result & user.registers(slice(1, None))
        return _AFTER_ARITHMETIC if reads else 0
    waits = _AFTER_MFMA[architecture, writer.name]
    if result & user.registers(_FACTORS if _is_mfma(user) else slice(None)):
        return waits.any_use
    addend = user.registers(_ADDEND)
    return waits.overlapping_addend if result & addend and result != addend else 0


def find_hazards(kernel: Kernel) -> Iterator[Hazard]:
    """Follows every path from each vector instruction, for as long as it could matter."""
    if not any(map(_is_mfma, kernel.code)):
        return
    successors = kernel.successors()
    for first, writer in enumerate(kernel.code):
        if _is_mfma(writer):
            reach = _AFTER_MFMA[kernel.architecture, writer.name].any_use
        elif writer.name.startswith("v_"):
            reach = _AFTER_ARITHMETIC
        else:
            continue
        paths = [(i, 0) for i in successors[first]]
        while paths:
            at, waited = paths.pop()
            user = kernel.code[at]
            if (missing := _needed(kernel.architecture, writer, user) - waited) > 0:
                yield Hazard(writer, user, missing)
            waited += int(user.operands[0], 0) + 1 if user.name == "s_nop" else 1
            if waited < reach:
                paths += [(i, waited) for i in successors[at]]
