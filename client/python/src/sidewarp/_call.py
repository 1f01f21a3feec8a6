"""A request as every transport sees it: options, input tensors, and outputs to fill."""

import math
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np

from sidewarp import _arrays, _deadlines, _errors
from sidewarp._arrays import Array, DType, Role, Shape, Tensor, TensorLike
from sidewarp.v1 import call_pb2

if TYPE_CHECKING:
    import torch

# Tensors up to this size, inputs and outputs added, ride inside gRPC messages. It also bounds what
# submitting a call copies on the caller's thread.
INLINE_BYTES = 4 << 20
PLACEMENT_ALIGNMENT = 16
# What we lay out ourselves keeps tensors on cache lines and GPU sectors of their own.
ALIGNMENT = 128

# A transport calls this once for a call that it has started. The argument returns the call's
# result or raises its error, and is valid until this returns.
OnAnswer: TypeAlias = Callable[[Callable[[], Any]], None]
Cancel: TypeAlias = Callable[[], None]


def aligned(size: int) -> int:
    return (size + ALIGNMENT - 1) & -ALIGNMENT


class SendAgain(Exception):
    """The answer was not the call's last."""


class NeedsRoom(SendAgain):
    """The result was larger than guessed. The call's outputs now fit it."""


class Output:
    """A tensor of the reply. `given` is the caller's `out=`."""

    __slots__ = ("array", "dtype", "field", "given", "name", "nbytes", "on_gpu", "shape", "tensor")

    def __init__(
        self, name: str, field: int, dtype: DType, shape: Shape, given: "Tensor | None" = None
    ) -> None:
        self.name = name  # Its path in the reply.
        self.field = field  # Of its Placement in the request.
        self.dtype = dtype
        self.shape = shape
        self.nbytes = math.prod(shape) * dtype.itemsize
        self.given = given
        # Where the result is or will be: in host memory, or else where the server writes by IPC.
        self.array: Array | None = None if given is None else self._host_view(given)
        self.on_gpu: torch.Tensor | None = None
        self.tensor: torch.Tensor | None = None  # What to deliver, if it was made beforehand.

    def _host_view(self, given: Tensor) -> Array | None:
        if given.shape != self.shape:
            raise self._misfit(tuple(given.shape), self.shape)
        if (dtype := _arrays.numpy_dtype("out", given.dtype)) != self.dtype:
            raise _errors.invalid(f"out has type {dtype}; the result has type {self.dtype}")
        if not isinstance(given, np.ndarray):
            return _arrays.from_torch("out", given) if given.is_cpu else None
        if not given.flags.writeable:
            raise _errors.invalid("out is read-only; it must be writable")
        return given

    @staticmethod
    def _misfit(given: Shape, result: Shape) -> _errors.Error:
        return _errors.invalid(f"out has shape {given}; the result has shape {result}")

    def reshape(self, shape: Shape) -> None:
        """Replaces a guessed shape with the true one."""
        if self.given is not None:
            raise self._misfit(self.shape, shape)
        self.shape = shape
        self.nbytes = math.prod(shape) * self.dtype.itemsize
        self.array = self.tensor = None

    def fill(self, source: Array | bytes | memoryview) -> None:
        """Copies the result from the start of contiguous memory."""
        if not (isinstance(source, np.ndarray) and source.shape == self.shape):
            source = np.ndarray(self.shape, self.dtype, source)
        if self.array is None:
            self.array = source.copy()
        else:
            self.array[...] = source


def checked_out(out: object) -> "Tensor":
    if isinstance(out, np.ndarray) or _arrays.is_torch(out):
        return out
    raise _errors.invalid(f"out is a {type(out).__name__}; it must be an array or a tensor")


class Call:
    """Results are of the kind, and on the device, of the tensor `leader`."""

    KIND: ClassVar[str]  # Its field in CallRequest and CallResponse.
    FIELD: ClassVar[int]
    RPC: ClassVar[str]

    reply_bytes = 0  # The most that its reply takes besides tensors, if that can be much.

    def __init__(self, options: bytes, timeout: float | None, leader: object = None) -> None:
        self.deadline = None if timeout is None else _deadlines.after(timeout)
        self.options = options  # The serialised request, less `inputs` and `outputs`.
        self.inputs: list[tuple[int, Array]] = []  # With their field numbers.
        self.outputs: list[Output] = []
        self.wants_torch = False
        # Set for CUDA tensors, which stay where they are until the route is chosen.
        self.stream: torch.cuda.Stream | None = None
        self.gpu_inputs: list[tuple[int, torch.Tensor]] = []
        # What the server uses in place. It must outlive the answer, even after a timeout.
        self.lent: list[object] = []
        if type(leader) is not np.ndarray and _arrays.is_torch(leader):
            self.wants_torch = True
            if leader.is_cuda:
                self.stream = sys.modules["torch"].cuda.current_stream(leader.device)

    def add_host_input(self, name: str, field: int, value: TensorLike, role: Role) -> Array:
        array = _arrays.to_host(name, value, role)
        self.inputs.append((field, array))
        return array

    def add_input(self, name: str, field: int, value: TensorLike, role: Role) -> Tensor:
        """Adds a tensor that only kernels read, which therefore may stay on the GPU."""
        if (
            self.stream is not None
            and _arrays.is_torch(value)
            and value.device == self.stream.device
            and _arrays.numpy_dtype(name, value.dtype) in role.native
        ):
            self.gpu_inputs.append((field, value.detach()))
            return value
        array = _arrays.to_host(name, value, role)
        self.inputs.append((field, array))
        return array

    def is_small(self) -> bool:
        size = sum(array.nbytes for _, array in self.inputs)
        size += sum(output.nbytes for output in self.outputs if output.on_gpu is None)
        return size <= INLINE_BYTES

    def request(self, body: bytes) -> bytes:
        """The serialised request, given `options` joined with the fields of the tensors."""
        return body

    def make_results(self) -> None:
        """Allocates the outputs, which costs no time while the server is working."""
        for output in self.outputs:
            if output.given is None and output.on_gpu is None:
                output.array = np.empty(output.shape, output.dtype)
                if self.wants_torch and self.stream is None:
                    output.tensor = _arrays.to_torch(output.array)

    def can_recover(self, error: _errors.Error) -> bool:
        """Whether to `recover` from `error` and send the call again."""
        return False

    def recover(self, error: _errors.Error, run: Callable[["Call"], Any]) -> None:
        """May block, and `run` other calls."""

    def unwrap(self, response: call_pb2.CallResponse) -> Any:
        """Returns the reply inside `response`, or raises its error."""
        if response.HasField("error"):
            raise _errors.from_message(response.error)
        return getattr(response, self.KIND)

    def settle_shapes(self, reply: Any) -> None:
        """Called before the outputs are filled. Corrects guessed shapes, or raises NeedsRoom."""

    def result(self, reply: Any) -> Any:
        """What the caller gets, once the outputs are filled."""

    def deliver(self, output: Output) -> Tensor:
        """A filled output, in the form that the caller expects."""
        given = output.given
        if output.tensor is not None:
            return output.tensor
        if output.on_gpu is not None:
            tensor = output.on_gpu
            if tensor is not given:
                tensor = tensor[: math.prod(output.shape)].view(output.shape)
        else:
            assert output.array is not None
            if given is None and not self.wants_torch:
                return output.array
            if given is not None and (isinstance(given, np.ndarray) or given.is_cpu):
                return given
            tensor = _arrays.to_torch(output.array)
        if not _arrays.is_torch(given):
            return tensor if self.stream is None else tensor.to(self.stream.device)
        if tensor is not given:
            given.detach().copy_(tensor)
        return given


class Ping(Call):
    """Its result is the seconds from its making until its answer."""

    KIND = "ping"
    FIELD = call_pb2.CallRequest.PING_FIELD_NUMBER
    RPC = "Ping"

    def __init__(self, timeout: float | None) -> None:
        super().__init__(b"", timeout)
        self._start = time.perf_counter()

    def result(self, reply: Any) -> float:
        return time.perf_counter() - self._start


class Cancellation(Call):
    """Gives up an earlier call of the same lane or stream."""

    KIND = "cancel"
    FIELD = call_pb2.CallRequest.CANCEL_FIELD_NUMBER

    def __init__(self, call_id: int) -> None:
        super().__init__(call_pb2.CancelRequest(id=call_id).SerializeToString(), None)
