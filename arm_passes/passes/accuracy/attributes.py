"""The constants of a graph before quantization, which are attributes of its module."""

from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.builder import Builder
from arm_passes.passes.base.known_values import KnownValues, add_attribute
from arm_passes.passes.base.nodes import is_tensor, shape_of
from arm_passes.upstream.torch_private import real_tensors


def constant_of(node: Any) -> torch.Tensor | None:
    """The value of a weight, or of what is computed from weights alone. None for anything else."""
    if is_tensor(node) and node in (known := KnownValues(node.graph.owning_module)):
        return known[node]
    return None


def number_of(operand: Any) -> float | None:
    """The value of an operand that is a Python number, or a constant of rank 0."""
    if isinstance(operand, int | float):
        return float(operand)
    if is_tensor(operand) and not shape_of(operand) and (value := constant_of(operand)) is not None:
        with real_tensors():
            return float(value.detach())
    return None


def add_parameter(build: Builder, name: str, value: torch.Tensor) -> Node:
    with real_tensors():
        parameter = torch.nn.Parameter(value.detach().contiguous(), requires_grad=False)
    return add_attribute(build, parameter, name)
