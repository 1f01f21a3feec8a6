"""What no emulation of the source can see: the code that the compiler made for each AMD GPU."""

import dataclasses

import pytest
from support.amd_code import ARCHITECTURES, MANIFEST, Kernel, kernels_for
from support.amd_wait_states import find_hazards

LDS_BYTES = {"gfx90a": 64 << 10, "gfx942": 64 << 10, "gfx950": 160 << 10}
SIMD_REGISTERS = 512  # For each lane, accumulation registers included.
# It has a SIMD to itself.
WIDEST = "attend_general_float32_256"

Kernels = dict[str, Kernel]


@pytest.fixture(params=ARCHITECTURES)
def kernels(request: pytest.FixtureRequest) -> Kernels:
    if not MANIFEST.exists():
        pytest.skip("the AMD backend was not built")
    return kernels_for(request.param)


def named(kernels: Kernels, *prefixes: str) -> list[Kernel]:
    for prefix in prefixes:
        assert any(name.startswith(prefix) for name in kernels), f"no kernel is named {prefix}..."
    return [kernel for name, kernel in kernels.items() if name.startswith(prefixes)]


def test_products_run_on_the_matrix_cores_in_their_own_type(kernels: Kernels) -> None:
    spellings = {"bfloat16": "16bf16", "float16": "16f16", "float32": "4f32"}
    for kernel in named(kernels, "attend_prompt", "attend_general", "matmul"):
        operand = "bfloat16" if kernel.name.startswith("matmul") else kernel.name.split("_")[-2]
        used = {i.name.replace("_", "") for i in kernel.code if i.name.startswith("v_mfma")}
        assert {name.removesuffix("1k") for name in used} == {
            f"vmfmaf3216x16x{spellings[operand]}"
        }, kernel.name


def test_a_prompts_softmax_has_a_phase_to_itself(kernels: Kernels) -> None:
    for kernel in named(kernels, "attend_prompt"):
        names = " ".join(instruction.name for instruction in kernel.code)
        phases = [(p.count("v_mfma"), p.count("v_exp")) for p in names.split("s_barrier")]
        # Three tiles of rows by four of keys, times 16 dims or 4 scores at a time.
        products = 3 * 4 * int(kernel.name.split("_")[-1]) // 16
        assert (products, 0) in phases, kernel.name
        assert (0, 3 * (4 * 4 + 1)) in phases, kernel.name


def test_the_main_kernels_keep_everything_in_registers(kernels: Kernels) -> None:
    for kernel in named(kernels, "attend", "append", "merge", "matmul", "PoolBags"):
        assert kernel.notes["private_segment_fixed_size"] == 0, kernel.name
        assert kernel.notes["vgpr_spill_count"] == 0, kernel.name
        assert kernel.notes["sgpr_spill_count"] == 0, kernel.name


def test_attention_never_loads_through_a_flat_address(kernels: Kernels) -> None:
    """Waiting for LDS would wait for those loads too."""
    for kernel in named(kernels, "attend"):
        assert kernel.count("flat_") == 0, kernel.name


def test_every_block_fits_a_compute_unit(kernels: Kernels) -> None:
    for kernel in kernels.values():
        waves_per_simd = -(-kernel.notes["max_flat_workgroup_size"] // 256)
        assert kernel.notes["vgpr_count"] * waves_per_simd <= SIMD_REGISTERS, kernel.name
        assert kernel.notes["group_segment_fixed_size"] <= LDS_BYTES[kernel.architecture]
        assert kernel.notes["wavefront_size"] == 64


def test_a_simd_holds_two_waves_of_a_decode(kernels: Kernels) -> None:
    for kernel in named(kernels, "attend_general"):
        if kernel.name != WIDEST:
            assert 2 * kernel.notes["vgpr_count"] <= SIMD_REGISTERS, kernel.name


def test_every_mfma_result_gets_its_wait_states(kernels: Kernels) -> None:
    for kernel in kernels.values():
        if not kernel.name.startswith("planted"):
            assert [str(hazard) for hazard in find_hazards(kernel)] == [], kernel.name


def test_planted_hazards_are_found(kernels: Kernels) -> None:
    (straight,) = (h for h in find_hazards(kernels["planted"]) if h.user.name.startswith("v_add"))
    assert straight.writer.name.startswith("v_mfma")
    looped = find_hazards(kernels["planted_around_a_loop"])
    assert any(hazard.user.address < hazard.writer.address for hazard in looped)


def test_the_checker_asks_for_just_what_the_compiler_pads(kernels: Kernels) -> None:
    for kernel in named(kernels, "padded"):
        code = list(kernel.code)
        mfma = max(i for i, each in enumerate(code) if each.name.startswith("v_mfma"))
        nop = next(i for i in range(mfma, len(code)) if code[i].name == "s_nop")
        shorter = str(int(code[nop].operands[0]) - 1)
        code[nop] = dataclasses.replace(code[nop], operands=(shorter,))
        hazards = find_hazards(dataclasses.replace(kernel, code=code))
        assert {hazard.missing for hazard in hazards} == {1}, kernel.name


def lets_a_copy_pass_two_barriers(kernel: Kernel) -> bool:
    successors = kernel.successors()
    copies = (i for i, each in enumerate(kernel.code) if "lds" in each.name + each.operands[-1])
    paths = [(i, 0) for i in copies]
    assert paths, "it copies nothing"
    seen = set()
    while paths:
        at, barriers = place = paths.pop()
        instruction = kernel.code[at]
        if place in seen or "vmcnt(0)" in instruction.operands[0]:
            continue
        seen.add(place)
        barriers += instruction.name == "s_barrier"
        if barriers == 2:
            return True
        paths += [(i, barriers) for i in successors[at]]
    return False


def test_a_prompts_keys_are_waited_for_in_time(kernels: Kernels) -> None:
    for kernel in named(kernels, "attend_prompt"):
        assert not lets_a_copy_pass_two_barriers(kernel), kernel.name
        hasty = [
            dataclasses.replace(each, operands=("",)) if each.name == "s_waitcnt" else each
            for each in kernel.code
        ]
        assert lets_a_copy_pass_two_barriers(dataclasses.replace(kernel, code=hasty))
