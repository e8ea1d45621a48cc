"""A tensor that vela would both write and read in a shape with fewer channels than its own
-> the same with a copy before its reader

Vela 5.2.0 stores such a tensor in bricks of 16 channels, but allocates the bricks for its own shape, which
needs fewer. It writes in another shape where it has removed a ``RESHAPE`` or turned a reduction. It reads
in another shape to reduce the last axis, and on the U85 where it chains the reader to such a writer.
"""

import math
from collections.abc import Iterator

from torch.fx import Node

from arm_passes.passes.base.nodes import first_input, is_tensor
from arm_passes.passes.ethos_u.copies.copying import (
    ACTIVATIONS,
    ELEMENTWISE,
    CopyOperands,
    is_reshaped_reduction,
    producer_for,
)
from arm_passes.passes.ethos_u.vela_graph import (
    CONVOLUTIONS,
    POOLS,
    axis_of,
    is_u85,
    kind_of,
    readers_of,
    sizes_of,
    source_of,
    window_of,
)

_BRICK = 16


def _bricks(shape: list[int]) -> int:
    *outer, depth = shape or [1]
    return math.prod(outer) * math.ceil(depth / _BRICK)


def _around(sizes: list[int], axis: int) -> tuple[int, int]:
    """The elements before and after ``axis``. For a reduction, vela makes one axis of each."""
    return math.prod(sizes[:axis]), math.prod(sizes[axis + 1 :])


def _is_read_once(node: Node) -> bool:
    return is_tensor(node) and len(readers_of(source_of(node))) == 1


def _has_window(node: Node | None) -> bool:
    """Vela fuses no activation into such an operator across a reshape."""
    if node is None or kind_of(node) in CONVOLUTIONS:
        return True
    if kind_of(node) == "REDUCE_MAX":
        return sizes_of(node) != sizes_of(first_input(node))
    return kind_of(node) in POOLS and window_of(node).kernel != [1, 1]


def _written_shapes(node: Node) -> Iterator[list[int]]:
    """The shapes in which vela may write the values of ``node``."""
    source = source_of(node)
    kind, sizes = kind_of(source), sizes_of(source)
    if kind == "REDUCE_SUM" and (axis := axis_of(source)) < len(sizes) - 1:
        yield [*_around(sizes, axis), 1]
        return
    if is_reshaped_reduction(source):
        before, after = _around(sizes, axis_of(source))
        yield [before, 1, after]
        return
    yield sizes
    if kind in (*ACTIVATIONS, "RESCALE"):
        if _is_read_once(first_input(source)) and (
            kind == "RESCALE" or not _has_window(producer_for(source))
        ):
            yield from _written_shapes(first_input(source))
    elif kind in ELEMENTWISE:
        for operand in source.all_input_nodes:
            yield from _chained_shapes(operand)


def _chained_shapes(operand: Node) -> Iterator[list[int]]:
    """The shapes that an elementwise reader may take over. Only an activation carries one past a reshape."""
    source = source_of(operand)
    if not is_u85() or not _is_read_once(operand) or sizes_of(source) != sizes_of(operand):
        return
    if kind_of(source) == "RESCALE":
        yield from _chained_shapes(first_input(source))
    elif kind_of(source) in (*ACTIVATIONS, *ELEMENTWISE):
        yield from _written_shapes(source)


def _read_shapes(operand: Node, reader: Node) -> Iterator[list[int]]:
    """The shapes other than its own in which ``reader`` may read ``operand``."""
    if is_reshaped_reduction(reader):
        sizes, axis = sizes_of(operand), axis_of(reader)
        before, after = _around(sizes, axis)
        yield [before, sizes[axis], after]
    elif kind_of(reader) == "RESCALE":  # It becomes a part of its own reader.
        for each in reader.users:
            if kind_of(each) != "RESCALE" and kind_of(each) in ELEMENTWISE:
                yield from _read_shapes(reader, each)
    elif kind_of(reader) in ELEMENTWISE:
        for other in reader.all_input_nodes:
            if other is not operand and is_tensor(other) and sizes_of(other) == sizes_of(operand):
                yield from _chained_shapes(other)


class CopyShortBuffersPass(CopyOperands):
    def needs_copy(self, operand: Node, reader: Node) -> bool:
        allocated = _bricks(sizes_of(operand))
        read = [shape[-2:] for shape in _read_shapes(operand, reader) if _bricks(shape) > allocated]
        if not read or source_of(operand).op != "call_function":
            return False
        return any(shape[-2:] in read for shape in _written_shapes(operand))
