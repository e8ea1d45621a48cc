"""Checks that a partition's TOSA takes and returns what the program around it expects.

Arm's passes can drop an input, a broadcast or a dequantization without an error.
"""

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

from arm_passes.symbolic.ranges import always_equal
from arm_passes.upstream.flatbuffer import Tensor, read_blocks


class InterfaceError(RuntimeError):
    """The TOSA differs from its partition at ``node``, or at an unknown place."""

    def __init__(self, message: str, node: Node | None) -> None:
        super().__init__(message)
        self.node = node


def _agrees(value: torch.Tensor, tensor: Tensor) -> bool:
    if value.is_floating_point() and tensor.dtype.startswith(("INT", "BOOL")):
        return False
    if value.dim() == 0:
        return all(size <= 1 for size in tensor.shape)
    # A channels-last result has the same sizes in another order.
    fixed = (size for size in tensor.shape if size >= 0)
    known = all(any(always_equal(size, expected) for expected in value.shape) for size in fixed)
    return len(tensor.shape) == value.dim() and known


def check_interface(partition: ExportedProgram, tosa: bytes) -> None:
    """Raises ``InterfaceError`` if ``tosa`` cannot stand in for ``partition``."""
    block, signature = read_blocks(tosa)[0], partition.graph_signature
    inputs = [
        node
        for node in partition.graph.find_nodes(op="placeholder")
        if node.name in signature.user_inputs and isinstance(node.meta.get("val"), torch.Tensor)
    ]
    if len(block.inputs) < len(inputs):
        lost = (user for node in inputs if node.name not in block.inputs for user in node.users)
        raise InterfaceError("the TOSA graph has lost one of its inputs", next(lost, None))
    if any(spec.kind != OutputKind.USER_OUTPUT for spec in signature.output_specs):
        return
    for node, name in zip(
        pytree.tree_leaves(partition.graph.output_node().args), block.outputs, strict=False
    ):
        value, tensor = node.meta["val"], block.tensors[name]
        if not _agrees(value, tensor):
            expected = f"{value.dtype} {list(value.shape)}"
            raise InterfaceError(
                f"the TOSA graph returns {tensor.dtype} {tensor.shape}, not {expected}", node
            )
