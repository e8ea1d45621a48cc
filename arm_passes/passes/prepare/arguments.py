"""Before quantization: a call whose arguments Arm's decomposition would misread
-> the same function, in the form that it reads rightly

- A layer or group norm gets its ``eps``. Export leaves a default out, and stock then takes 1.2e-7 for 1e-5.
- ``cosine_similarity`` gets ``dim`` and ``eps`` by name, since stock ignores them by position.
- ``x.max(dim)`` becomes ``amax`` and ``argmax``. Stock returns the values where only the indices are read.
- A ``linear`` with a weight of one axis gets a second, which the weight's observer needs.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.nodes import aten, operands, operator_of, shape_of
from arm_passes.passes.base.rewrite import Builder, Respelling


def _norm(node: Node, build: Builder) -> Node | None:
    given = tuple(operands(node).values())
    if len(node.args) >= len(given) - 1:  # The last argument only concerns cuDNN.
        return None
    node.args, node.kwargs = build.arguments(given), {}
    return node


def _cosine_similarity(node: Node, build: Builder) -> Node:
    *pair, axis, eps = operands(node).values()
    # torch takes the norms after it has broadcast the pair.
    shape = list(torch.broadcast_shapes(*map(shape_of, pair)))
    return build(node.target, *(build.expand(each, shape) for each in pair), dim=axis, eps=eps)


def _extreme(node: Node, build: Builder) -> Node | None:
    x, axis, keep = operands(node).values()
    if not shape_of(x) or not any(each.args[1] == 1 and each.users for each in node.users):
        return None
    name = operator_of(node)
    results = (
        build(getattr(aten, f"a{name}").default, x, [axis], keep),
        build(getattr(aten, f"arg{name}").default, x, axis, keep),
    )
    for item in list(node.users):
        item.replace_all_uses_with(results[item.args[1]])  # type: ignore[index]
    return node


def _linear(node: Node, build: Builder) -> Node | None:
    x, weight, bias = operands(node).values()
    if len(shape_of(weight)) != 1:
        return None
    row = build.view(weight, [1, *shape_of(weight)])
    result = build.view(build(node.target, x, row), shape_of(node))
    return result if bias is None else build(aten.add.Tensor, result, bias)


_SPELLINGS: dict[Any, Callable[[Node, Builder], Node | None]] = {
    aten.cosine_similarity.default: _cosine_similarity,
    aten.group_norm.default: _norm,
    aten.layer_norm.default: _norm,
    aten.linear.default: _linear,
    aten.max.dim: _extreme,
    aten.min.dim: _extreme,
}


class SpellOutArgumentsPass(Respelling):
    """Leaves Arm's decompositions nothing to guess."""

    targets = tuple(_SPELLINGS)

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        return _SPELLINGS[node.target](node, build)
