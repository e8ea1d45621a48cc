"""An output whose only other reader transposes it
-> the same with a copy between them

Vela 5.2.0 merges a transpose with the transpose or reshape before it, and removes one that moves nothing or
that the next one undoes. It does not ask whether the tensor that goes is an output. The delegate then has an
output too few, and the runtime hands the others to the wrong tensors.
"""

from torch.fx import Node

from arm_passes.passes.ethos_u.copies.copying import CopyOperands
from arm_passes.passes.ethos_u.vela_graph import (
    axis_of,
    is_reshape,
    kind_of,
    readers_of,
    reads_of,
    sizes_of,
    source_of,
)


def _transposes(reader: Node, operand: Node) -> bool:
    """Vela adds transposes of its own, for a product's second operand and for a sum along an outer axis."""
    kind = kind_of(reader)
    if kind == "RESCALE":  # The one that widens a sum's terms is fused into the sum.
        return any(kind_of(each) == "REDUCE_SUM" and _transposes(each, x) for each, x in reads_of(reader))
    if kind == "REDUCE_SUM":
        return axis_of(reader) < len(sizes_of(operand)) - 1
    return kind == "TRANSPOSE" or (kind == "MATMUL" and reader.args[1] is operand)


def _is_unit_reshape(node: Node) -> bool:
    sizes = [[size for size in sizes_of(each) if size > 1] for each in (node, source_of(node))]
    return is_reshape(node) and sizes[0] == sizes[1]


class KeepOutputsPass(CopyOperands):
    def needs_copy(self, operand: Node, reader: Node) -> bool:
        both = {reader, reader.graph.output_node()}
        if kind_of(reader) == "TRANSPOSE" and _is_unit_reshape(operand) and set(operand.users) == both:
            return True
        return set(readers_of(source_of(operand))) == both and _transposes(reader, operand)
