"""A tensor that is stored divided by one scale for each channel, and multiplied back for its readers."""

import torch
from torch.fx import Node

from arm_passes.passes.accuracy.attributes import add_parameter
from arm_passes.passes.base.builder import Builder
from arm_passes.passes.base.nodes import aten, dtype_of, first_input, operator_of

_NAME = "channel_scales"


def scaled_back(build: Builder, stored: Node, scales: torch.Tensor) -> Node:
    return build(aten.mul.Tensor, stored, add_parameter(build, _NAME, scales))


def uncast(node: Node) -> Node:
    """The tensor behind casts that change nothing, such as the one with which an RMS norm often starts."""
    while operator_of(node) == "to" and dtype_of(node) == dtype_of(first_input(node)):
        node = first_input(node)
    return node


def scaled_parts(node: Node) -> tuple[Node, Node] | None:
    """The stored tensor and its scales, if ``node`` comes from ``scaled_back``."""
    node = uncast(node)
    if node.target is not aten.mul.Tensor or len(node.all_input_nodes) != 2:
        return None
    stored, scales = node.all_input_nodes
    return (stored, scales) if scales.op == "get_attr" and str(scales.target).startswith(_NAME) else None
