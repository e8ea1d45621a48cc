"""An operator that would miswrite its part of a ``CONCAT`` or ``PAD``
-> the same with a copy between them

Vela 5.2.0 has an operator write straight into the larger tensor. When it later splits or rewrites that
operator, several kinds lose the place of their part, or apply it to a buffer of their own.
"""

from torch.fx import Node

from arm_passes.passes.base.nodes import first_input
from arm_passes.passes.ethos_u.copies.copying import (
    ACTIVATIONS,
    CopyOperands,
    before_activations,
    is_join,
    is_reshaped_reduction,
    producer_for,
    writes_in_place,
)
from arm_passes.passes.ethos_u.vela_graph import (
    CONVOLUTIONS,
    POOLS,
    divides_apart,
    is_u85,
    kind_of,
    listed,
    multiplies_depth,
    readers_of,
    sizes_of,
    source_of,
    squeezed,
    window_of,
)


def _writes_too_deep(operand: Node, join: Node) -> bool:
    """The U85 computes a large stride in blocks of channels.

    Unless the part starts at channel 0, vela makes the last block as deep as the others.
    """
    if not is_u85() or not 16 < sizes_of(operand)[-1] < sizes_of(join)[-1]:
        return False
    if (writer := before_activations(source_of(operand))) is None or kind_of(
        writer
    ) not in CONVOLUTIONS + POOLS:
        return False
    is_first = kind_of(join) == "CONCAT" and first_input(join) is operand
    return not is_first and max(window_of(writer).stride) > 3


def _is_split_twice(operand: Node) -> bool:
    """Vela splits a 3-D convolution into planes, and each of those for a large stride or dilation.

    For the U55, it splits a matrix product into images, and each of those into columns.
    """
    if (writer := before_activations(source_of(operand))) is None:
        return False
    if kind_of(writer) == "CONV3D":
        return max(listed(writer.args[3])) > 3 or max(listed(writer.args[5])) > 2
    return kind_of(writer) == "MATMUL" and not is_u85()


class CopyIntoConcatsPass(CopyOperands):
    def needs_copy(self, operand: Node, reader: Node) -> bool:
        if not writes_in_place(operand, reader):
            return False
        if _writes_too_deep(operand, reader) or _is_split_twice(operand):
            return True
        writer, is_one_image = source_of(operand), len(squeezed(operand)) <= 3
        if kind_of(writer) in ACTIVATIONS:  # The U55 transposes with the strides of the part alone.
            producer = None if is_u85() else producer_for(writer)
            is_transposed = producer is not None and kind_of(producer) == "TRANSPOSE"
            return is_transposed and sizes_of(operand)[-2:] != sizes_of(reader)[-2:]
        if kind_of(writer) != "RESCALE":
            return is_one_image and (divides_apart(writer) or is_reshaped_reduction(writer))
        source = source_of(first_input(writer))
        if kind_of(source) == "CONV3D":  # It takes the rescale over later, and with it the part's shape.
            return sizes_of(source) != sizes_of(writer)
        return (is_one_image and multiplies_depth(source)) or (
            is_join(source) and readers_of(source) == [writer]
        )
