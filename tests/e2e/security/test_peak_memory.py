"""Requests that would take far more memory than they have bytes, against the server's peak."""

import contextlib
import re
from pathlib import Path

import grpc
import pytest
from grpc import StatusCode
from sidewarp.v1 import buffer_pb2, call_pb2, embedding_pb2
from support.any_rpc import outcome_of, served_methods
from support.bare_http2 import BareHttp2
from support.calls import put_random_tables
from support.raw_rpc import call, open_channel, row_lookup
from support.server import wait_until

MIB = 1 << 20
SERVICE = "sidewarp.v1.SidewarpService"
# gRPC parses these itself.
PARSED_BY_GRPC = {"PutTables", "RollBackModel", "ExportModel", "UnloadModel"}


def field(number, payload):
    """A length-delimited field."""
    size, length = len(payload), b""
    while size >= 128:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + payload


@contextlib.contextmanager
def growing_less_than(server, most):
    def peak():
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024

    def answers():
        # A new channel each time, since one that has been turned away backs off for long.
        with open_channel(server) as channel:
            return outcome_of(channel, f"{SERVICE}/Ping")[0] == StatusCode.OK

    before = peak()
    with open_channel(server) as channel:
        yield channel
    wait_until(answers, 60)
    assert peak() - before < most


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_a_message_that_is_too_large(start_server, compression):
    server = start_server("--max-request-size", "1MiB")
    with growing_less_than(server, 64 * MIB) as channel:
        for size, code in ((MIB - 8, StatusCode.OK), (192 * MIB, StatusCode.RESOURCE_EXHAUSTED)):
            ping = field(1, bytes(size))
            assert outcome_of(channel, f"{SERVICE}/Ping", ping, compression=compression)[0] == code


def test_millions_of_empty_fields(start_server):
    server = start_server()
    empties = field(2, b"") * (8 * MIB)
    shape = field(2, b"\1" * (16 * MIB))
    with growing_less_than(server, 128 * MIB) as channel:
        for method, message in [
            ("Lookup", empties),
            ("AttendKvCache", empties),
            ("Call", field(4, empties)),
            ("Attention", field(1, shape)),
        ]:
            code, text = outcome_of(channel, f"{SERVICE}/{method}", message)
            assert (code, "--max-request-fields" in text) == (StatusCode.RESOURCE_EXHAUSTED, True)


def test_every_method_counts_fields_before_it_parses(start_server):
    server = start_server("--max-request-fields", 100)
    unknown = b"\xf8\x07\x00"  # Field 127 is 0.
    with open_channel(server) as channel:
        for method in served_methods(server):
            if method.startswith("grpc.") or method.split("/")[1] in PARSED_BY_GRPC:
                continue
            assert "--max-request-fields" in outcome_of(channel, method, unknown * 101)[1], method
            assert "--max-request-fields" not in outcome_of(channel, method, unknown * 100)[1]
            for malformed in (b"\x0a\x05", unknown * 90 + b"\x0a\x05"):
                code, text = outcome_of(channel, method, malformed)
                assert (code, "well-formed" in text) == (StatusCode.INVALID_ARGUMENT, True), method


def test_sizes_that_are_only_claimed(start_server):
    server = start_server("--host-memory", "16MiB", "--table-memory", "16MiB")
    with server.connect() as sw:
        put_random_tables(sw, "m", rows=1, dims=[1 << 16])
    table = {"name": "t", "dtype": 1, "rows": 1 << 30, "dim": 64, "zeros": True}
    with growing_less_than(server, 64 * MIB) as channel:
        for method, message, flag in [
            ("Lookup", row_lookup("m", [0] * 4000), "--host-memory"),
            ("HoldBuffer", buffer_pb2.HoldBufferRequest(size=1 << 40), "--host-memory"),
            (
                "PutTables",
                embedding_pb2.PutTablesRequest(model="n", tables=[table]),
                "--table-memory",
            ),
        ]:
            code, text = outcome_of(channel, f"{SERVICE}/{method}", message.SerializeToString())
            assert (code, flag in text) == (StatusCode.RESOURCE_EXHAUSTED, True), text


def test_large_pongs_that_nobody_reads(start_server):
    server = start_server()
    ping = call_pb2.CallRequest(ping={"reply_bytes": MIB})
    last = call_pb2.CallRequest(lookup=row_lookup("none", [0]))
    with growing_less_than(server, 128 * MIB) as channel:
        streams = [call(channel, "Call", iter([ping] * 60 + [last])) for _ in range(8)]
        wait_until(lambda: server.metrics().total("sidewarp_errors_total") == len(streams), 60)
        for stream in streams:
            stream.cancel()


def test_messages_that_never_end(start_server):
    server = start_server("--grpc-memory", "32MiB", "--max-request-size", "8MiB")
    with growing_less_than(server, 160 * MIB), contextlib.ExitStack() as stack:
        for _ in range(48):
            # While it is short of memory, gRPC also closes new connections.
            with contextlib.suppress(ConnectionError, TimeoutError):
                client = stack.enter_context(BareHttp2(server))
                client.send_most_of_a_message(f"/{SERVICE}/Ping", 8 * MIB)
