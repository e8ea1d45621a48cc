"""Before quantization: a fill of ``-inf`` that a softmax or a maximum goes on to absorb
-> a fill of Arm's finite stand-in, -256 unless configured; and likewise ``+inf``

Stock replaces every infinite argument, also a norm's order or a clamp's bound, and also where the infinity
is part of the result. An operator that carries one to the result stays in float here.
"""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node

from arm_passes.passes.rewrite import is_float, operands, operator_of
from arm_passes.symbolic.raw import graph_modules
from arm_passes.upstream.arm import stock_pass

_Stock: Any = stock_pass("ReplaceInfAndLimitValuesPass")

_LIMIT = torch.finfo(torch.float32).max
_FILLS = ("fill_value", "s", "value", "self", "other")
# Each gives a finite result for an infinite operand of the sign that masks use it with.
_ABSORBING = {"amax", "amin", "clamp", "exp", "hardtanh", "logsumexp", "max", "max_pool1d", "max_pool2d"}
_ABSORBING |= {"maximum", "min", "minimum", "relu", "scaled_dot_product_attention", "sigmoid", "softmax"}
_ABSORBING |= {"_safe_softmax", "argmax", "argmin", "tanh"}


def _is_extreme(value: Any) -> bool:
    return isinstance(value, float) and not abs(value) < _LIMIT


def _data(node: Node) -> torch.Tensor | None:
    is_constant = node.op == "get_attr" and is_float(node)
    return operator.attrgetter(str(node.target))(node.graph.owning_module) if is_constant else None


def _is_source(node: Node) -> bool:
    if (data := _data(node)) is not None:
        return data.numel() > 0 and not float(data.detach().abs().max()) < _LIMIT
    return bool(operator_of(node)) and any(_is_extreme(operands(node).get(name)) for name in _FILLS)


def _spread(source: Node) -> tuple[set[Node], bool]:
    """The nodes that read or give the infinity of ``source``, and whether all ways from it absorb it."""
    reached, waiting, absorbed = {source}, [source], True
    while waiting:
        node = waiting.pop()
        if operator_of(node) in _ABSORBING or isinstance(node.meta.get("val"), int | torch.SymInt):
            continue
        absorbed &= is_float(node) or isinstance(node.meta.get("val"), list)
        waiting += [user for user in node.users if user not in reached]
        reached.update(node.users)
    return reached, absorbed


def _sources(graph_module: GraphModule) -> Iterator[Node]:
    return (node for module in graph_modules(graph_module) for node in module.graph.nodes if _is_source(node))


def carriers_of_infinity(graph_module: GraphModule, replaced: bool) -> set[Node]:
    """The nodes that cannot be quantized, before this pass has ``replaced`` what it can, or after."""
    spreads = map(_spread, _sources(graph_module))
    return {node for reached, absorbed in spreads if replaced or not absorbed for node in reached}


class ReplaceInfAndLimitValuesPass(_Stock):
    """Replaces the infinite fills that do not reach a result."""

    def _finite(self, value: Any) -> Any:
        return (
            (self.pos_inf if value > 0 else self.neg_inf) if _is_extreme(value) and value == value else value
        )

    def call(self, graph_module: GraphModule) -> PassResult:
        masks = [node for node in _sources(graph_module) if _spread(node)[1]]
        for node in masks:
            module: Any = node.graph.owning_module
            if (data := _data(node)) is None:
                node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), self._finite)
            elif all(
                self.allowed_to_transform(user.meta) or operator_of(user) == "masked_fill"
                for user in node.users
            ):
                finite = data.detach().masked_fill(data >= _LIMIT, self.pos_inf)
                path, _, name = str(node.target).rpartition(".")
                delattr(module.get_submodule(path), name)
                module.get_submodule(path).register_buffer(
                    name, finite.masked_fill(data <= -_LIMIT, self.neg_inf)
                )
            module.recompile()
        return PassResult(graph_module, bool(masks))
