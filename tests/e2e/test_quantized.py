"""Quantised tables, against PyTorch's and FBGEMM's own kernels on their own packed bytes."""

import numpy as np
import pytest
import torch
from support.calls import assert_same_bits, random_array, read_rows
from support.reference import FLOAT8

QUANTIZED = torch.ops.quantized
TORCH_OPS = {
    "int8": (QUANTIZED.embedding_bag_byte_prepack, QUANTIZED.embedding_bag_byte_rowwise_offsets),
    "int4": (QUANTIZED.embedding_bag_4bit_prepack, QUANTIZED.embedding_bag_4bit_rowwise_offsets),
    "int2": (QUANTIZED.embedding_bag_2bit_prepack, QUANTIZED.embedding_bag_2bit_rowwise_offsets),
}
ROWS = 300


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random_bags(count):
    lengths = torch.randint(0, 30, (count,))
    offsets = torch.cat([torch.zeros(1, dtype=torch.long), lengths.cumsum(0)]).int()
    return torch.randint(0, ROWS, (int(offsets[-1]),), dtype=torch.int32), offsets


# Only sums: PyTorch's ops ignore their `mode`.
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("dim", [8, 100, 128])
@pytest.mark.parametrize("row_format", TORCH_OPS)
def test_sums_match_pytorchs_on_its_packed_rows(grpc_sw, row_format, dim, is_weighted):
    pack, pool = TORCH_OPS[row_format]
    packed = pack(torch.randn(ROWS, dim))
    ids, offsets = random_bags(50)
    weights = torch.randn(len(ids)) if is_weighted else None
    grpc_sw.put_tables("torch", {"t": packed}, format=row_format)
    torch.testing.assert_close(
        grpc_sw.lookup("torch", ["t"], ids, offsets=offsets, weights=weights),
        pool(packed, ids, offsets, per_sample_weights=weights, include_last_offset=True),
        rtol=1e-5,
        atol=3e-5,
    )


@pytest.mark.parametrize("row_alignment", [1, 16])
@pytest.mark.parametrize(
    ("pooling", "is_weighted"), [("sum", False), ("sum", True), ("mean", False)]
)
def test_mixed_tables_match_fbgemms_on_its_packed_rows(
    grpc_sw, pooling, is_weighted, row_alignment
):
    fbgemm = pytest.importorskip("fbgemm_gpu.split_table_batched_embeddings_ops_inference")
    kinds = {
        "fbgemm_int8": (fbgemm.SparseType.INT8, 100),
        "fbgemm_int4": (fbgemm.SparseType.INT4, 64),
        "fbgemm_int2": (fbgemm.SparseType.INT2, 144),
        "float16": (fbgemm.SparseType.FP16, 12),
        "float32": (fbgemm.SparseType.FP32, 6),
    }
    host = fbgemm.EmbeddingLocation.HOST
    peer = fbgemm.IntNBitTableBatchedEmbeddingBagsCodegen(
        [(name, ROWS, dim, kind, host) for name, (kind, dim) in kinds.items()],
        pooling_mode=fbgemm.PoolingMode[pooling.upper()],
        output_dtype=fbgemm.SparseType.FP32,
        device="cpu",
        row_alignment=row_alignment,
    )
    peer.initialize_weights()
    for (data, factors), (kind, dim) in zip(
        peer.split_embedding_weights(), kinds.values(), strict=True
    ):
        table = torch.randn(ROWS, dim)
        if factors is None:
            data.copy_(table.to(kind.as_dtype()).view(torch.uint8))
        else:
            fused = torch.ops.fbgemm.FloatToFusedNBitRowwiseQuantizedSBHalf(table, kind.bit_rate())
            data.copy_(fused[:, :-4])
            factors.copy_(fused[:, -4:])
    whole_rows = [rows for rows, _ in peer.split_embedding_weights(split_scale_shifts=False)]
    grpc_sw.put_tables(
        "fbgemm",
        dict(zip(kinds, whole_rows, strict=True)),
        format={name: name for name in kinds},
        dim={name: dim for name, (_, dim) in kinds.items()},
    )

    ids, offsets = random_bags(len(kinds) * 40)
    weights = torch.randn(len(ids)) if is_weighted else None
    out = grpc_sw.lookup(
        "fbgemm", list(kinds), ids, offsets=offsets, weights=weights, pooling=pooling
    )
    torch.testing.assert_close(out, peer(ids, offsets, weights), rtol=1e-5, atol=3e-5)


@pytest.mark.parametrize("row_format", TORCH_OPS)
def test_quantising_gives_pytorchs_bytes_on_loads_and_upserts(grpc_sw, row_format):
    pack, _ = TORCH_OPS[row_format]
    table = torch.randn(ROWS, 64)
    table[0], table[1] = 0, 2.5
    grpc_sw.put_tables("same bytes", {"t": table}, quantize=row_format)
    table[5:9] = torch.randn(4, 64)
    grpc_sw.upsert("same bytes", "t", [5, 6], table[5:7])
    grpc_sw.upsert("same bytes", "t", [7, 8], pack(table[7:9]))
    assert_same_bits(grpc_sw.get_tables("same bytes")["t"].rows, pack(table).numpy())


@pytest.mark.parametrize("dim", [1, 3, 65])
@pytest.mark.parametrize("family", ["", "fbgemm_"])
@pytest.mark.parametrize("bits", [8, 4, 2])
def test_a_quantised_value_is_within_half_a_step(grpc_sw, bits, family, dim):
    table = random_array(np.random.default_rng(0), (ROWS, dim))
    grpc_sw.put_tables("steps", {"t": table}, quantize=f"{family}int{bits}")
    error = np.abs(read_rows(grpc_sw, "steps", "t", np.arange(ROWS)) - table).max(axis=1)
    rounding_of_scale_and_bias = 2e-3 * np.abs(table).max(axis=1)
    assert (error <= np.ptp(table, axis=1) / (2**bits - 1) / 2 + rounding_of_scale_and_bias).all()


@pytest.mark.parametrize("spelling", ["float8_e4m3", "float8_e4m3fn"])
def test_float8_is_taken_as_it_is_or_rounded_to(grpc_sw, spelling):
    table = random_array(np.random.default_rng(0), (ROWS, 37))
    narrow = table.astype(FLOAT8)
    tables = {"given": narrow, "rounded": table, "packed": narrow.view(np.uint8)}
    grpc_sw.put_tables("float8", tables, quantize=spelling, format=spelling)
    for name in tables:
        out = read_rows(grpc_sw, "float8", name, np.arange(ROWS))
        assert np.array_equal(out, narrow.astype(np.float32))
