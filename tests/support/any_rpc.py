"""Finds a server's RPCs by reflection, and calls any of them with plain bytes."""

import subprocess

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool


def served_methods(server, token="none"):
    """From "package.Service/Method" to its descriptor."""
    file = server.folder / "protoset"
    command = ["grpcurl", "-plaintext", "-H", f"authorization: Bearer {token}"]
    listed = subprocess.check_output([*command, "-protoset-out", file, server.address, "list"])
    pool = descriptor_pool.DescriptorPool()
    for proto in descriptor_pb2.FileDescriptorSet.FromString(file.read_bytes()).file:
        pool.Add(proto)
    services = [pool.FindServiceByName(name) for name in listed.decode().split()]
    return {f"{s.full_name}/{method.name}": method for s in services for method in s.methods}


def outcome_of(channel, method, message=b"", **options):
    """The code and the text with which one message is met, whatever the method's kind."""
    rpc = channel.stream_stream(f"/{method}")(iter([message]), timeout=60, **options)
    try:
        next(rpc, None)
    except grpc.RpcError as error:
        return error.code(), error.details()
    finally:
        rpc.cancel()
    return grpc.StatusCode.OK, ""
