"""Calls through the stock tritonclient. A test file that imports this is skipped without it."""

import contextlib
import queue

import grpc
import pytest

_WHY = (
    "tritonclient is only in the environment of toolchain/triton.txt, where `./dev test` runs this"
)
triton = pytest.importorskip("tritonclient.grpc", reason=_WHY)
triton_aio = pytest.importorskip("tritonclient.grpc.aio", reason=_WHY)
messages = triton.service_pb2


def inputs_of(**arrays):
    return [
        triton.InferInput(name, array.shape, triton.np_to_triton_dtype(array.dtype))
        .set_data_from_numpy(array)
        for name, array in arrays.items()
    ]  # fmt: skip


def infer(client, model, parameters=None, **arrays):
    """The output `out`."""
    return client.infer(model, inputs_of(**arrays), parameters=parameters).as_numpy("out")


@contextlib.contextmanager
def stream_of(client, **options):
    """Starts the client's stream, and gives a function that waits for a result or an error."""
    answers = queue.Queue()
    client.start_stream(lambda result, error: answers.put(error or result), **options)
    try:
        yield lambda: answers.get(timeout=60)
    finally:
        client.stop_stream(cancel_requests=True)


@contextlib.contextmanager
def stub_of(server):
    """For messages that the client would not make."""
    with grpc.insecure_channel(server.address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        yield triton.service_pb2_grpc.GRPCInferenceServiceStub(channel)


@contextlib.contextmanager
def refused_with(code, *words):
    with pytest.raises(triton.InferenceServerException) as caught:
        yield
    assert caught.value.status() == f"StatusCode.{code}", caught.value.message()
    for word in words:
        assert word in caught.value.message()
