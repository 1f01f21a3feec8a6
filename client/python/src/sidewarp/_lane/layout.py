"""Where a call's copied tensors lie in a block of the lane."""

from typing import NamedTuple, TypeAlias

import numpy as np

from sidewarp import _wire
from sidewarp._arrays import Array, DType, Shape
from sidewarp._call import aligned
from sidewarp._lane.space import Block

# A tensor's field in the request, its type and its shape.
Spec: TypeAlias = tuple[int, DType, Shape]


class Layout(NamedTuple):
    fields: bytes  # The part of the request that names the tensors.
    views: list[Array]  # In the order of the specs.


def lay_out(block: Block, outputs: int, *specs: Spec) -> Layout:
    """The first `outputs` specs are outputs, whose sizes vary least. The rest are inputs."""
    region, offset = block.region, block.offset
    fields, views = b"", []
    for index, (field, dtype, shape) in enumerate(specs):
        view = np.ndarray(shape, dtype, region.memory, offset)
        if index < outputs:
            fields += _wire.placement(field, region.buffer, offset, view.nbytes)
        else:
            fields += _wire.placed_tensor(field, dtype, shape, region.buffer, offset, view.nbytes)
        views.append(view)
        offset += aligned(view.nbytes)
    return Layout(fields, views)
