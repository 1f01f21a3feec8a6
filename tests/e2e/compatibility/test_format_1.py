"""A data folder of format 1, made here byte by byte from docs/data-folder.md, is served whole.

Nothing that writes it comes from the server or from RocksDB. It must keep opening in every release.
"""

import base64
import json
import struct

import numpy as np
import pytest
from sidewarp.v1 import embedding_pb2, tensor_pb2
from support.calls import read_rows
from support.raw_rpc import call, int32_tensor, open_channel

TOKEN = b"0123456789abcdef"
# The row [1, 3, 5, 7] in each format. Quantised, it is the codes 0 to 3 with scale 2 and bias 1.
ROWS = {
    "float32": ("F32", "0000803f 00004040 0000a040 0000e040"),
    "float16": ("F16", "003c 0042 0045 0047"),
    "bfloat16": ("BF16", "803f 4040 a040 e040"),
    "float8_e4m3": ("F8_E4M3", "38 44 4a 4e"),
    "int8": ("U8", "00010203 00000040 0000803f"),
    "int4": ("U8", "1032 0040 003c"),
    "int2": ("U8", "e4 0040 003c"),
    "fbgemm_int8": ("U8", "0040 003c 00010203"),
    "fbgemm_int4": ("U8", "0040 003c 1032"),
    "fbgemm_int2": ("U8", "0040 003c e4"),
}
# Shard 1 of 2 of load 7, whose one table "t" has 2 rows of dim 1.
SHARD = bytes.fromhex("090700000000000000 1001 1802 2207 0a0174 1002 1801")


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def count(number):
    return struct.pack("<Q", number)


def floats(*values):
    return struct.pack(f"<{len(values)}f", *values)


def with_length(data):
    """The length is a varint."""
    size, prefix = len(data), b""
    while size >= 128:
        size, prefix = size >> 7, prefix + bytes([size & 127 | 128])
    return prefix + bytes([size]) + data


def log_record(payload):
    """Of RocksDB's logs and manifests: a masked checksum, a length, and the type "whole"."""
    crc = crc32c(b"\1" + payload)
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
    return struct.pack("<IHB", masked, len(payload), 1) + payload


def write_database(folder, records):
    """As a kill leaves it after one batch, which puts `records` and merges 1 into `c`."""
    folder.mkdir()
    (folder / "CURRENT").write_text("MANIFEST-000001\n")
    comparator = b"\1" + with_length(b"leveldb.BytewiseComparator")
    log_number, next_file, last_sequence = b"\2\0", b"\3\3", b"\4\0"
    manifest = log_record(comparator + log_number + next_file + last_sequence)
    (folder / "MANIFEST-000001").write_bytes(manifest)
    entries = [b"\1" + with_length(key) + with_length(value) for key, value in records.items()]
    entries.append(b"\2" + with_length(b"c") + with_length(count(1)))
    batch = struct.pack("<QI", 1, len(entries)) + b"".join(entries)
    (folder / "000002.log").write_bytes(log_record(batch))


def table(name, **settings):
    plain = {"format": "float32", "rows": 1, "dim": 1, "row_bytes": 4, "keyed": False}
    extras = {"capacity": 0, "in_host_memory": False, "cache_rows": 0, "has_moments": False}
    return {"name": name} | plain | extras | settings


def version_key(version, rest):
    return b"v" + struct.pack(">Q", version) + rest


def write_base(folder, version, tables, tensors, **more):
    """Returns its record. `tensors` has a type, a shape and the data for each name."""
    header, data = {}, b""
    for name, (dtype, shape, content) in tensors.items():
        offsets = [len(data), len(data) + len(content)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += content
    text = json.dumps(header).encode()
    file = count(len(text)) + text + data
    (folder / f"versions/{version}.safetensors").write_bytes(file)
    record = {"file_bytes": len(file), "crc32c": crc32c(file), "tables": tables} | more
    return {version_key(version, b"b"): json.dumps(record).encode()}


def write_every_format(folder, version):
    tables, tensors = [], {}
    for name, (dtype, digits) in ROWS.items():
        row = bytes.fromhex(digits)
        tables.append(table(name, format=name, dim=4, row_bytes=len(row)))
        tensors[name] = (dtype, [1, len(row) if dtype == "U8" else 4], row)
    return write_base(folder, version, tables, tensors)


def write_trained(folder, version):
    """Its fifth write has changed the row and the moment of key 20, and added key 30."""
    tables = [
        table("far", in_host_memory=True, cache_rows=1),
        table("keyed", rows=2, keyed=True, capacity=4, has_moments=True),
    ]
    tensors = {
        "far": ("F32", [1, 1], floats(9)),
        "keyed.keys": ("I64", [2], struct.pack("<2q", -10, 20)),
        "keyed": ("F32", [2, 1], floats(1, 2)),
        "keyed.moments": ("F32", [2], floats(0.25, 0.5)),
    }

    def cell(column, row):
        return version_key(version, b"x" + struct.pack(">IBQ", 1, column, row))

    return write_base(folder, version, tables, tensors) | {
        version_key(version, b"n"): count(5),
        version_key(version, b"t\0\0\0\5"): count(5) + TOKEN,
        cell(0, 2): struct.pack("<q", 30),
        cell(1, 1): floats(-2),
        cell(1, 2): floats(3),
        cell(2, 1): floats(0.75),
    }


@pytest.fixture
def old_server(start_server, tmp_path):
    folder = tmp_path / "data"
    (folder / "versions").mkdir(parents=True)
    (folder / "FORMAT").write_text("sidewarp data folder, format 1\n")
    (folder / "ACKNOWLEDGED").write_bytes(count(1) + count(crc32c(count(1))))
    records = {
        b"l": count(300),
        b"mshop": b'{"device":"cpu:0","serving":258,"previous":3}',
        b"mpart": b'{"device":"","serving":4,"previous":0}',
    }
    records |= write_every_format(folder, 3) | write_trained(folder, 258)
    tensors = {"t": ("F32", [1, 1], floats(8))}
    records |= write_base(folder, 4, [table("t")], tensors, shard=base64.b64encode(SHARD).decode())
    write_database(folder / "db", records)
    return start_server("--data-dir", folder)


def test_keys_rows_and_moments_have_their_changes(old_server):
    with old_server.connect() as sw:
        status, tables = sw.describe_model("shop"), sw.get_tables("shop")
        assert read_rows(sw, "shop", "keyed", [30, -10, 20]).tolist() == [[3], [1], [-2]]
    assert (status.version, status.previous_version, status.writes) == (258, 3, 5)
    far, keyed = tables["far"], tables["keyed"]
    assert (far.rows.tolist(), far.spec.in_host_memory, far.spec.cache_rows) == ([[9]], True, 1)
    assert (keyed.keys.tolist(), keyed.spec.capacity) == ([-10, 20, 30], 4)
    assert keyed.moments.tolist() == [0.25, 0.75, 0]


def test_the_previous_version_has_a_table_of_every_format(old_server):
    with old_server.connect() as sw:
        assert [spec.format for spec in sw.roll_back_model("shop").tables] == list(ROWS)
        for name in ROWS:
            assert read_rows(sw, "shop", name, [0]).tolist() == [[1, 3, 5, 7]], name


def test_tokens_and_version_numbers_are_not_used_twice(old_server):
    row = tensor_pb2.Tensor(dtype=tensor_pb2.DATA_TYPE_FLOAT32, shape=[1, 1], data=floats(0))
    again = embedding_pb2.UpsertRequest(
        model="shop", table="keyed", ids=int32_tensor([30]), rows=row, token=TOKEN
    )
    with open_channel(old_server) as channel, old_server.connect() as sw:
        assert call(channel, "Upsert", again).repeated
        assert sw.put_tables("new", {"t": np.ones((1, 1), np.float32)}).version > 300


def test_a_shard_knows_its_place(old_server):
    with open_channel(old_server) as channel:
        reply = call(channel, "DescribeModel", embedding_pb2.DescribeModelRequest(model="part"))
    whole = {"name": "t", "rows": 2, "dim": 1}
    assert reply.model.shard == embedding_pb2.Shard(load=7, index=1, count=2, tables=[whole])
