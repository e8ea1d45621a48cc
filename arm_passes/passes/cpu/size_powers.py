"""``full(shape, n ** -0.5)`` on the CPU, with ``n`` a size
-> the same number, computed in float64 tensors

The runtime has no kernel for a power or a square root of a size.
"""

from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.kinds import FILLS
from arm_passes.passes.base.nodes import dtype_of, operator_of, shape_of
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.passes.base.size_tensors import TENSOR_ARITHMETIC
from arm_passes.upstream.arm import TAG, edge


def _needs_power(size: Any) -> bool:
    """Whether ``size`` is computed with a power, and from there on with operators that tensors have too."""
    if not isinstance(size, Node) or size.target not in TENSOR_ARITHMETIC:
        return False
    return TENSOR_ARITHMETIC[size.target] == edge.pow.Tensor_Tensor or any(map(_needs_power, size.args))


def _as_tensor(build: Builder, size: Any) -> Node:
    if not _needs_power(size):
        return build(edge.full.default, [], size, dtype=torch.float64)
    return build(TENSOR_ARITHMETIC[size.target], *(_as_tensor(build, each) for each in (*size.args, 0.5)[:2]))


def _number(fill: Node) -> Any:
    return fill.args[0 if operator_of(fill) == "scalar_tensor" else 1]


class SizePowersAsTensorsPass(Rewrite):
    """Rewrites a fill that was not delegated."""

    targets = FILLS.keys()

    def decide(self, node: Node) -> Answer:
        return REWRITE if TAG not in node.meta and _needs_power(_number(node)) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        return build.expand(build.cast(_as_tensor(build, _number(node)), dtype_of(node)), shape_of(node))
