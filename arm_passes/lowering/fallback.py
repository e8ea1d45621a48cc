"""What stays on the CPU, and why."""

import operator
from dataclasses import dataclass

import torch
from torch.fx import Node

from arm_passes.lowering.provenance import source_line
from arm_passes.symbolic.canonical import is_size_node
from arm_passes.upstream.arm import DEQUANTIZE_OPS, QUANTIZE_OPS, aten_op


class CpuFallbackWarning(UserWarning):
    """Part of a program stays on the CPU for a reason that its author may not expect."""


@dataclass(frozen=True)
class CpuOperator:
    """An operator that was not delegated. ``failed_pass`` names the pass that failed on it, if any."""

    node: str
    operator: str
    reason: str
    source: str | None = None
    failed_pass: str | None = None


def is_operator(node: Node) -> bool:
    """Whether ``node`` does work on tensors, other than quantizing at a delegate's edge."""
    if node.op != "call_function" or is_size_node(node) or node.meta.get("val") is None:
        return False
    is_delegate = node.target is getattr(torch.ops.higher_order, "executorch_call_delegate", None)
    return not is_delegate and node.target not in (operator.getitem, *QUANTIZE_OPS, *DEQUANTIZE_OPS)


def cpu_operator(node: Node, reason: str, failed_pass: str | None = None) -> CpuOperator:
    """The record for one node."""
    return CpuOperator(node.name, str(aten_op(node.target)), reason, source_line(node), failed_pass)
