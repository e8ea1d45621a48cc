"""Before quantization: another name for an operator, such as ``clip``, ``expand_as`` or ``new_ones``
-> the spelling that Arm's quantizer knows

exir replaces these only after quantization, which leaves them in float and on the CPU.
"""

from collections.abc import Callable

import torch
from torch.fx import Node

from arm_passes.passes.base.formula import triangle_mask
from arm_passes.passes.base.nodes import aten, dtype_of, first_input, operands, operator_of, shape_of
from arm_passes.passes.base.rewrite import Builder, Respelling
from arm_passes.upstream.torch_private import overload_of

_ALIASES = {"absolute": "abs", "clip": "clamp", "divide": "div", "multiply": "mul", "negative": "neg"}
_ALIASES |= {"special_expit": "sigmoid", "special_logit": "logit", "subtract": "sub", "true_divide": "div"}
_ALIASES |= {f"arc{name}": f"a{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")}


def _alias(node: Node, build: Builder) -> Node | None:
    target = getattr(getattr(aten, _ALIASES[operator_of(node)]), overload_of(node.target), None)
    return target and build(target, *node.args, **node.kwargs)


def _filled(node: Node, build: Builder) -> Node:
    value = operands(node).get("fill_value", int("ones" in operator_of(node)))
    return build(aten.full.default, shape_of(node), value, dtype=dtype_of(node))


def _cast(node: Node, build: Builder) -> Node | None:
    is_done = node.target is aten.to.dtype and dtype_of(node) != dtype_of(first_input(node))
    return (
        None
        if is_done or operands(node).get("memory_format")
        else build.cast(first_input(node), dtype_of(node))
    )


def _narrow(node: Node, build: Builder) -> Node | None:
    x, axis, start, length = operands(node).values()
    if isinstance(start, Node):
        return None
    start = start + shape_of(x)[axis] if start < 0 else start
    return build.slice(x, axis, start, start + length)


def _triangle(node: Node, build: Builder) -> Node:
    x, diagonal = operands(node).values()
    compare = aten.le.Tensor if operator_of(node) == "tril" else aten.ge.Tensor
    mask = triangle_mask(build, x, len(shape_of(x)), compare, diagonal)
    if dtype_of(x) == torch.bool:
        return build(aten.logical_and.default, mask, x)
    return build(aten.where.self, mask, x, build.constant(0, dtype_of(x), len(shape_of(x))))


def _scaled_difference(node: Node, build: Builder) -> Node | None:
    """``rsub`` with ``alpha``, which stock would ignore."""
    x, other, alpha = operands(node).values()
    return None if alpha == 1 else build(node.target, build(aten.mul.Tensor, x, alpha), other)


def _differences(node: Node, build: Builder) -> Node | None:
    """``diff``, with which a language model looks for the ends of packed sequences."""
    x, order, axis, before, after = operands(node).values()
    parts = [each for each in (before, x, after) if each is not None]
    if order != 1 or dtype_of(node) == torch.bool or {*map(dtype_of, parts)} != {dtype_of(node)}:
        return None
    joined, length = build(aten.cat.default, parts, axis) if parts[1:] else x, shape_of(node)[axis]
    later, earlier = (build.slice(joined, axis, start, start + length) for start in (1, 0))
    return build(aten.sub.Tensor, later, earlier)


def _reshaped(node: Node, build: Builder) -> Node:
    return build.view(first_input(node), shape_of(node))


def _expanded(node: Node, build: Builder) -> Node:
    return build.expand(first_input(node), shape_of(node))


_SPELLINGS: dict[str, Callable[[Node, Builder], Node | None]] = {
    **dict.fromkeys(_ALIASES, _alias),
    **dict.fromkeys(("new_full", "new_ones", "new_zeros", "ones_like"), _filled),
    **dict.fromkeys(("to", "type_as"), _cast),
    **dict.fromkeys(("ravel", "reshape_as", "view_as"), _reshaped),
    **dict.fromkeys(("broadcast_to", "expand_as"), _expanded),
    **dict.fromkeys(("swapaxes", "swapdims"), lambda node, build: build(aten.transpose.int, *node.args)),
    **dict.fromkeys(("tril", "triu"), _triangle),
    "diff": _differences,
    "mT": lambda node, build: build(aten.transpose.int, *node.args, -2, -1),
    "narrow": _narrow,
    "numpy_T": lambda node, build: build.permute(first_input(node), list(range(len(shape_of(node))))[::-1]),
    "rsub": _scaled_difference,
}


class RespellAliasesPass(Respelling):
    """Gives casts, fills, views and other names for one operator a single spelling."""

    targets = _SPELLINGS.keys()

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        return _SPELLINGS[operator_of(node)](node, build)
