"""Finding and opening AMD GPUs. The other tests run the ops on one, through `device`."""

import ctypes.util
import os
from pathlib import Path

import numpy as np
import pytest
from support import reference
from support.calls import random_qkv
from support.server import HIP_STAND_IN, has_amd_gpu, has_gpu

pytestmark = pytest.mark.skipif(not HIP_STAND_IN.exists(), reason="this build has no AMD backend")


def stand_in(gpus):
    return {"SIDEWARP_HIP_LIBRARY": str(HIP_STAND_IN), "SIDEWARP_STAND_IN_GPUS": gpus}


NEARLY_FULL = stand_in("gfx942") | {"SIDEWARP_STAND_IN_FREE_BYTES": str(512 << 20)}


def names_in_pool(server):
    with server.connect() as sw:
        return [member.name for member in sw.status().devices]


def assert_serves_on(sw, name):
    sw.put_tables("m", {"t": np.eye(3, dtype=np.float32)}, device=name)
    assert sw.lookup("m", ["t"], ids=[0, 2, 2], lengths=[3]).tolist() == [[1, 0, 2]]
    sw.unload_model("m")
    q, k, v = (tensor[0] for tensor in random_qkv(0, 5, 5))
    with sw.kv_cache(
        layers=1, kv_heads=k.shape[1], head_dim=k.shape[2], dtype=k.dtype, device=name
    ) as kv:
        out = kv.attend(0, q, k, v)
    reference.assert_attention(out[None], None, q[None], k[None], v[None], causal=True)


def test_auto_takes_each_architecture_with_its_own_code(start_server, transport):
    server = start_server(devices="auto", env=stand_in("gfx90a,gfx1100,gfx942,gfx950"))
    assert "hip:1: Emulated AMD GPU is a gfx1100; Sidewarp needs one of gfx90a" in server.log()
    with server.connect(transport) as sw:
        members = [member for member in sw.status().devices if member.backend == "hip"]
        assert [(member.name, member.reason.split()[0]) for member in members] == [
            ("hip:0", "gfx90a"),
            ("hip:2", "gfx942"),
            ("hip:3", "gfx950"),
        ]
        for member in members:
            assert_serves_on(sw, member.name)


@pytest.mark.parametrize("other", ["cpu:0", "cuda:0"])
def test_one_pool_holds_several_vendors(start_server, other, transport):
    if other == "cuda:0" and not has_gpu():
        pytest.skip("there is no NVIDIA GPU")
    server = start_server(devices=f"{other},hip:0", env=stand_in("gfx942"))
    assert names_in_pool(server) == [other, "hip:0"]
    with server.connect(transport) as sw:
        for name in (other, "hip:0"):
            assert_serves_on(sw, name)


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (stand_in(""), "the HIP runtime shows no AMD GPU"),
        (stand_in("gfx908"), "is a gfx908"),
        (stand_in("gfx942") | {"HSA_USE_SVM": "0"}, "shared virtual memory"),
        (NEARLY_FULL, "only 512.00 MiB of its memory is free; .* --device-memory"),
        ({"SIDEWARP_HIP_LIBRARY": "/no/such/library"}, "SIDEWARP_HIP_LIBRARY does not load"),
        ({"SIDEWARP_HIP_LIBRARY": "libm.so.6"}, "lacks hipGetErrorString"),
    ],
)
def test_a_gpu_that_cannot_serve_is_an_error_if_named_and_else_passed_over(
    start_server, env, words
):
    with pytest.raises(RuntimeError, match=f"hip:0: .*{words}"):
        start_server(devices="hip:0", env=env)
    assert "hip:0" not in names_in_pool(start_server(devices="auto", env=env))


def test_a_nearly_full_gpu_serves_within_the_sizes_that_it_is_given(start_server):
    sizes = ("--device-memory", "16MiB", "--kv-memory", "4MiB", "--table-memory", "1MiB")
    with start_server(*sizes, devices="hip:0", env=NEARLY_FULL).connect() as sw:
        assert_serves_on(sw, "hip:0")


def test_a_runtime_that_is_there_but_does_not_load_is_named(start_server, tmp_path):
    if ctypes.util.find_library("amdhip64"):
        pytest.skip("the loader's path has a HIP runtime")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libamdhip64.so.6").write_bytes(b"")
    env = {"SIDEWARP_HIP_LIBRARY": "", "ROCM_PATH": str(tmp_path)}
    with pytest.raises(RuntimeError, match=r"hip:0: .*libamdhip64\.so\.6: file too short"):
        start_server(devices="hip:0", env=env)


def test_amds_own_runtime_is_passed_over_where_it_has_no_card(start_server):
    if "SIDEWARP_TEST_ROCM" not in os.environ:
        pytest.skip("SIDEWARP_TEST_ROCM names no installation of ROCm, as `./dev test` has it do")
    if has_amd_gpu() or has_gpu():
        pytest.skip("this machine has a GPU")
    server = start_server(devices="auto", env={"ROCM_PATH": os.environ["SIDEWARP_TEST_ROCM"]})
    assert "libamdhip64" in Path(f"/proc/{server.process.pid}/maps").read_text()
    assert "the HIP runtime shows no AMD GPU" in server.log()
    with server.connect() as sw:
        assert_serves_on(sw, "cpu:0")
