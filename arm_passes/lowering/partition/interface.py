"""Checks that a partition's TOSA takes and returns what the program around it expects.

Arm's passes can drop an input, a broadcast or a dequantization without an error.
"""

from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Node

from arm_passes.lowering.fallback import is_operator
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.symbolic.declared import export_guards
from arm_passes.symbolic.ranges import always_equal
from arm_passes.upstream.exir import memory_order
from arm_passes.upstream.flatbuffer import Tensor, read_blocks
from arm_passes.upstream.torch_private import pytree


class InterfaceError(RuntimeError):
    """The TOSA differs from its partition at ``node``, or at an unknown place."""

    def __init__(self, message: str, node: Node | None) -> None:
        super().__init__(message)
        self.node = node


_DTYPES = {torch.float32: "FP32", torch.float16: "FP16", torch.bfloat16: "BF16", torch.bool: "BOOL"}
_DTYPES |= {torch.int8: "INT8", torch.uint8: "INT8", torch.int16: "INT16", torch.int32: "INT32"}


def _has_size(due: Any, size: int) -> bool:
    """Whether ``due`` equals ``size``, also through a guard such as ``b * (t // 2) == b * 4``."""
    if always_equal(size, due):
        return True
    guards = export_guards(due.node.shape_env) if isinstance(due, torch.SymInt) else []  # type: ignore[arg-type]
    return any(
        sympy.cancel((each.lhs - each.rhs) / (due.node.expr - size)).is_nonzero
        for each in guards
        if isinstance(each, sympy.Eq) and isinstance(each.lhs, sympy.Expr)
    )


def _may_be_dynamic(due: Any, partition: ExportedProgram) -> bool:
    """Where a size such as ``t // 50 + 1`` is 1 in all its range, some of torch's operators say 1."""
    if is_dynamic(due) or due != 1:
        return is_dynamic(due)
    values = pytree.tree_leaves([node.meta.get("val") for node in partition.graph.nodes])
    sizes = (size for value in values if isinstance(value, torch.Tensor) for size in value.shape)
    return any(is_dynamic(size) and always_equal(size, 1) for size in sizes)


def _agrees(value: torch.Tensor, tensor: Tensor, partition: ExportedProgram) -> bool:
    if _DTYPES.get(value.dtype, tensor.dtype) != tensor.dtype:
        return False
    if value.dim() == 0:
        return all(size <= 1 for size in tensor.shape)
    stored = [value.shape[axis] for axis in memory_order(value)]
    return len(tensor.shape) == len(stored) and all(
        _has_size(due, size) if size >= 0 else _may_be_dynamic(due, partition)
        for size, due in zip(tensor.shape, stored, strict=True)
    )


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
    kinds = (spec.kind for spec in signature.output_specs)
    results = zip(pytree.tree_leaves(partition.graph.output_node().args), kinds, strict=True)
    outputs = [node for node, kind in results if kind == OutputKind.USER_OUTPUT]
    if len(outputs) != len(block.outputs):
        raise InterfaceError(f"the TOSA graph returns {len(block.outputs)} tensors, not {len(outputs)}", None)
    for node, name in zip([*inputs, *outputs], [*block.inputs[: len(inputs)], *block.outputs], strict=True):
        value, tensor = node.meta["val"], block.tensors[name]
        if not _agrees(value, tensor, partition):
            expected = f"{value.dtype} {list(value.shape)}"
            raise InterfaceError(f"the TOSA graph has {tensor.dtype} {tensor.shape}, not {expected}", node)


def check_inputs_are_read(partition: ExportedProgram, lowered: Any) -> None:
    """Vela drops an input that ``lowered`` never reads, and the runtime binds inputs by position."""
    unread = {node.name for node in lowered.graph.find_nodes(op="placeholder") if not node.users}
    for node in partition.graph.find_nodes(op="placeholder"):
        if node.name in unread and node.name in partition.graph_signature.user_inputs:
            readers = (each for user in node.users for each in (user, *user.users) if is_operator(each))
            raise InterfaceError("the TOSA graph never reads one of its inputs", next(readers, None))
