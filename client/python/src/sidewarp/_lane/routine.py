"""A small call's message and layout, kept so that calls of its shape need not make them again."""

import numpy as np

from sidewarp import _arrays, _wire
from sidewarp._arrays import Array, Tensor
from sidewarp._call import Call, aligned
from sidewarp._lane.layout import Spec, lay_out
from sidewarp._lane.space import SPARE_BYTES, Block


class Routine:
    """Of a call with one output, all of whose tensors are copied through a spare block."""

    def __init__(self, call: Call, inner_field: int) -> None:
        """The call's options and tensors are the message `inner_field` of its request."""
        (output,) = call.outputs
        self.field = call.FIELD
        self._inner_field = inner_field
        self._options = call.options
        self._shape, self._dtype = output.shape, output.dtype
        self._wants_torch = call.wants_torch
        self._specs: list[Spec] = [(output.field, output.dtype, output.shape)]
        self._specs += [(field, array.dtype, array.shape) for field, array in call.inputs]
        self._layouts: dict[Block, tuple[bytes, Array, list[Array]]] = {}

    @staticmethod
    def fits(call: Call) -> bool:
        sizes = [output.nbytes for output in call.outputs]
        sizes += [array.nbytes for _, array in call.inputs]
        return len(call.outputs) == 1 and sum(map(aligned, sizes)) <= SPARE_BYTES

    def place(self, block: Block, inputs: tuple[Array, ...]) -> tuple[bytes, Array]:
        """Copies in `inputs`. Returns the kept part of the request, and the output's view."""
        try:
            fields, output, views = self._layouts[block]
        except KeyError:
            tensors, (output, *views) = lay_out(block, 1, *self._specs)
            fields = _wire.nest(self._inner_field, self._options + tensors)
            self._layouts[block] = fields, output, views
        for index, view in enumerate(views):
            view[...] = inputs[index]
        return fields, output

    def new_result(self) -> tuple[Array, Tensor]:
        """What is to be filled, and the same memory as the caller gets it."""
        array = np.empty(self._shape, self._dtype)
        return array, _arrays.to_torch(array) if self._wants_torch else array
