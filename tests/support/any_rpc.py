"""Finds a server's RPCs by reflection, and calls any of them with plain bytes."""

import subprocess

import grpc


def served_methods(server, token="none"):
    """Each as "package.Service/Method"."""

    def listed(*service):
        command = ["grpcurl", "-plaintext", "-H", f"authorization: Bearer {token}"]
        return subprocess.check_output([*command, server.address, "list", *service], text=True)

    names = [name for service in listed().split() for name in listed(service).split()]
    return ["/".join(name.rsplit(".", 1)) for name in names]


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
