"""What stays on the CPU, and why."""

import operator

import torch
from torch.fx import Node

from arm_passes.lowering.provenance import source_line
from arm_passes.lowering.records import CpuOperator
from arm_passes.symbolic.canonical import is_size_node
from arm_passes.upstream.arm import DEQUANTIZE_OPS, QUANTIZE_OPS, aten_op


def is_operator(node: Node) -> bool:
    """Whether ``node`` does work on tensors, other than quantizing at a delegate's edge."""
    if node.op != "call_function" or is_size_node(node) or node.meta.get("val") is None:
        return False
    is_delegate = node.target is getattr(torch.ops.higher_order, "executorch_call_delegate", None)
    return not is_delegate and node.target not in (operator.getitem, *QUANTIZE_OPS, *DEQUANTIZE_OPS)


def cpu_operator(node: Node, reason: str, failed_pass: str | None = None) -> CpuOperator:
    """The record for one node."""
    return CpuOperator(node.name, str(aten_op(node.target)), reason, source_line(node), failed_pass)
