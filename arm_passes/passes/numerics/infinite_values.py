"""In float: an operator that stock lowers rightly for finite values only
-> a form that holds for infinities too

- A clamp or ReLU gets an infinity for the bound that it lacks. Stock's is the largest finite number.
  In a static graph, one that reads a convolution or a linear layer stays as stock has it, unless that
  layer can be reached by a constant that is infinite, or large enough to overflow in it.
- ``sign(x)``, ``x ** 0`` and ``addmm(x, ..., beta=0)`` no longer compute ``x * 0`` or ``x - x``.
- ``topk`` chooses among finite scores. Stock strikes out a chosen score with -inf, and chooses it again if
  the others are -inf too.
- An infinite factor is not folded into a convolution, whose sum would be NaN. Nor is any factor, if a fill
  such as ``finfo.min`` can reach the convolution: its products with the scaled weights could overflow.
"""

import functools
import math
import operator
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch.fx import GraphModule, Node

from arm_passes.passes.base.constants import is_near_overflow, reached_by
from arm_passes.passes.base.formula import Term, where
from arm_passes.passes.base.kinds import MOVES
from arm_passes.passes.base.nodes import (
    dtype_of,
    first_input,
    input_qparams,
    is_float,
    is_quantized,
    is_tensor,
    operands,
    operator_of,
    shape_of,
)
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Rewrite
from arm_passes.symbolic.canonical import has_dynamic_shapes
from arm_passes.upstream.arm import edge
from arm_passes.upstream.hooks import HookedFoldScale


def _sign(node: Node, build: Builder) -> Node:
    x = Term(build, first_input(node))
    return where(x > 0, 1, where(x < 0, -1, 0, x)).node


def _power(node: Node, build: Builder) -> Node | None:
    x, exponent = operands(node).values()
    if not isinstance(exponent, int | float) or exponent != 0:
        return None
    return where(Term(build, x) > 0, 1, 1, Term(build, x)).node  # A delegate must read each of its inputs.


def _addmm(node: Node, build: Builder) -> Node | None:
    named = operands(node)
    if named["beta"] != 0:
        return None
    added = Term(build, named["self"])
    return build.again(node, self=where(added > 0, 0, 0, added).node)


def _topk(node: Node, build: Builder) -> Node | None:
    x = first_input(node)
    if operands(node)["k"] == 1 or len(shape_of(x)) != 2:
        return None
    node.update_arg(0, build(edge.clamp.default, x, torch.finfo(dtype_of(x)).min))
    for values in [each for each in node.users if each.args[1] == 0]:
        after = Builder(values, build.fake_mode)
        indices = after.cast(after(operator.getitem, node, 1), torch.int32)
        values.replace_all_uses_with(after(edge.gather.default, x, 1, indices))
    return node


_FORMS: dict[Any, Callable[[Node, Builder], Node | None]] = {
    edge.addmm.default: _addmm,
    edge.pow.Tensor_Scalar: _power,
    edge.sign.default: _sign,
    edge.topk.default: _topk,
}


class AllowInfinitiesPass(Rewrite):
    """Takes these operators away from stock's formulas."""

    targets = tuple(_FORMS)

    def decide(self, node: Node) -> Answer:
        return REWRITE if is_float(first_input(node)) and not is_quantized(node) else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        return _FORMS[node.target](node, build)


def _follows_a_layer(node: Node, depth: int = 8) -> bool:
    """Whether ``node`` holds the results of layers with weights, which make NaN of an infinity."""
    if (
        operator_of(node)
        .lower()
        .removesuffix("2d")
        .removesuffix("3d")
        .endswith(("conv", "convolution", "linear"))
    ):
        return True
    sources = list(filter(is_tensor, node.all_input_nodes))
    only_passes_on = operator_of(node) in MOVES | {"add", "clamp"}
    return depth > 0 and only_passes_on and all(_follows_a_layer(each, depth - 1) for each in sources)


def _is_open(clamp: Node) -> bool:
    lacks_a_bound = any(operands(clamp)[name] is None for name in ("min", "max"))
    return lacks_a_bound and is_float(clamp) and not input_qparams(clamp)


def _is_huge(values: torch.Tensor) -> torch.Tensor:
    return values.isinf() | is_near_overflow(values)


class OpenClampsPass(Rewrite):
    """Runs late, so that it also sees the clamps in stock's formulas, such as that of ``leaky_relu``."""

    targets = (edge.clamp.default,)

    _left_to_stock: Collection[Node] = ()

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        clamps = [] if has_dynamic_shapes(module.graph) else filter(self._is_target, module.graph.nodes)
        left = {each for each in clamps if _is_open(each) and _follows_a_layer(first_input(each))}
        self._left_to_stock = left and left - reached_by(_is_huge, self.exported_program, module.graph)
        return super().edit(module, fake_mode)

    def decide(self, node: Node) -> Answer:
        return REWRITE if _is_open(node) and node not in self._left_to_stock else LEAVE

    def rewrite(self, node: Node, build: Builder) -> Node:
        x, low, high = operands(node).values()
        bounds = -math.inf if low is None else low, math.inf if high is None else high
        return build(node.target, x, *bounds)


class FoldScalarMulIntoConvPass(HookedFoldScale):
    """Arm's pass, for finite factors only, and where the terms of the sum stay finite."""

    def call(self, graph_module: GraphModule) -> Any:
        program, graph = self.exported_program, graph_module.graph
        self._may_overflow = functools.cache(lambda: reached_by(is_near_overflow, program, graph))
        return super().call(graph_module)

    def may_fold_into(self, conv: Node) -> bool:
        return conv not in self._may_overflow()

    def may_fold(self, factor: torch.Tensor) -> bool:
        return bool(factor.isfinite().all())
