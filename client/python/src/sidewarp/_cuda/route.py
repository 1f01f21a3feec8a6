"""Gets a call's CUDA tensors to the server: in place by CUDA IPC, or else through the host."""

import copy
import math
import threading
import warnings
from collections.abc import Callable
from typing import Any

import grpc
import torch

from sidewarp import _arrays, _deadlines, _errors, _wire
from sidewarp._call import PLACEMENT_ALIGNMENT, Call
from sidewarp._cuda import driver
from sidewarp._grpc.buffers import HeldBuffer
from sidewarp._grpc.connection import Connection
from sidewarp.v1 import buffer_pb2

_MAX_SHARES = 64
_PASSING_FAILURES = (
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
)


class _Share:
    """A segment of PyTorch's allocator that the server has opened, until this object dies.

    Opening takes far longer than a call, and PyTorch reuses its segments, so shares are kept.
    """

    def __init__(
        self,
        connection: Connection,
        allocation: driver.Allocation,
        stream: torch.cuda.Stream,
        deadline: float | None,
    ) -> None:
        self.allocation = allocation
        self._event = torch.cuda.Event(interprocess=True)
        self._event.record(stream)
        self._stream = stream
        uuid, handle = driver.export(allocation)
        memory = buffer_pb2.CudaIpcMemory(
            device_uuid=uuid, memory_handle=handle, event_handle=self._event.ipc_handle()
        )
        request = buffer_pb2.HoldBufferRequest(cuda_ipc=memory)
        self.buffer = HeldBuffer(connection, request, deadline)

    def order_behind(self, stream: torch.cuda.Stream) -> None:
        """Makes the server wait for the work that `stream` has now."""
        # The server sees only the latest recording, which must therefore cover the earlier ones.
        if stream != self._stream:
            self._event.wait(stream)
            self._stream = stream
        self._event.record(stream)

    def is_usable(self) -> bool:
        still_allocated = driver.allocation_at(self.allocation.address) == self.allocation
        return still_allocated and self.buffer.is_held()


def _is_placeable(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and tensor.data_ptr() % PLACEMENT_ALIGNMENT == 0


def _to_host(tensors: list[tuple[int, torch.Tensor]]) -> list[tuple[int, _arrays.Array]]:
    """Starts copies to pinned memory. They are whole once the current stream is."""
    copies = [(field, tensor.to("cpu", non_blocking=True)) for field, tensor in tensors]
    return [(field, _arrays.from_torch("a tensor", tensor)) for field, tensor in copies]


class GpuRoute:
    """Thread-safe. Without a `connection` it always goes through the host."""

    def __init__(self, connection: Connection | None) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._shares: dict[driver.Allocation, _Share] = {}  # The most recently used last.
        self._refused: set[torch.device] = set()

    def run(self, call: Call, send: Callable[[Call], Any]) -> Any:
        stream = call.stream
        assert stream is not None
        with torch.cuda.stream(stream):
            attempt = self._by_ipc(call, stream)
            if attempt is None:
                attempt = copy.copy(call)
                attempt.inputs = call.inputs + _to_host(call.gpu_inputs)
                for output in call.outputs:
                    output.on_gpu = None
                stream.synchronize()
            return send(attempt)

    def _by_ipc(self, call: Call, stream: torch.cuda.Stream) -> Call | None:
        if self._connection is None or stream.device in self._refused:
            return None
        _deadlines.acquire(self._lock, call.deadline)
        try:
            return self._lend(call, stream)
        except (_errors.Error, driver.DriverError) as error:
            if isinstance(error, _errors.Error) and error.code in _PASSING_FAILURES:
                return None  # If the server is away or time is up, sending will say so.
            self._refused.add(stream.device)
            message = f"tensors on {stream.device} go through the host, not by CUDA IPC: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return None
        finally:
            self._lock.release()

    def _lend(self, call: Call, stream: torch.cuda.Stream) -> Call:
        """A copy of `call` whose options name its GPU tensors."""
        attempt = copy.copy(call)
        attempt.inputs = list(call.inputs)
        attempt.lent = []
        shares: set[_Share] = set()

        def place(tensor: torch.Tensor) -> tuple[int, int, int]:
            address = tensor.data_ptr()
            share = self._share(driver.allocation_at(address), stream, call.deadline)
            shares.add(share)
            attempt.lent += (tensor, share)
            return share.buffer.id, address - share.allocation.address, tensor.nbytes

        for field, tensor in call.gpu_inputs:
            if tensor.numel() == 0:  # It has no address.
                attempt.inputs += _to_host([(field, tensor)])
                continue
            if not _is_placeable(tensor):
                tensor = tensor.clone(memory_format=torch.contiguous_format)
            dtype = _arrays.numpy_dtype("a tensor", tensor.dtype)
            attempt.options += _wire.placed_tensor(
                field, dtype, tuple(tensor.shape), *place(tensor)
            )
        for output in call.outputs:
            given = output.given
            if output.array is not None or output.nbytes == 0:
                output.on_gpu = None
                continue
            if _arrays.is_torch(given) and given.device == stream.device and _is_placeable(given):
                output.on_gpu = given
            else:
                element = _arrays.torch_dtype(output.dtype)
                size = math.prod(output.shape)
                output.on_gpu = torch.empty(size, dtype=element, device=stream.device)
            attempt.options += _wire.placement(output.field, *place(output.on_gpu))
        for share in shares:
            share.order_behind(stream)
        return attempt

    def _share(
        self, allocation: driver.Allocation, stream: torch.cuda.Stream, deadline: float | None
    ) -> _Share:
        share = self._shares.pop(allocation, None)
        if share is None or not share.buffer.is_held():
            assert self._connection is not None
            usable = [share for share in self._shares.values() if share.is_usable()]
            self._shares = {share.allocation: share for share in usable[1 - _MAX_SHARES :]}
            share = _Share(self._connection, allocation, stream, deadline)
        self._shares[allocation] = share
        return share
