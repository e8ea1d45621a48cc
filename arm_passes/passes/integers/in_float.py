"""An int32 operator that the float profile lacks: all but ``add``, ``sub``, ``mul`` and ``INTDIV``
-> the same operator in float32, on the value itself if it is proved to fit 24 bits, or else on its two halves

Stock leaves comparisons and selections on the CPU, and moves int32 values as float32, which rounds them.
"""

import functools
from typing import Any

import torch
from executorch.exir.pass_base import PassResult
from torch.fx import GraphModule, Node, map_arg

from arm_passes.passes.base.constants import add_constant, constant_data
from arm_passes.passes.base.formula import Term, where
from arm_passes.passes.base.kinds import CASTS, COMPARISONS, COPIES, MOVES
from arm_passes.passes.base.nodes import (
    dtype_of,
    first_input,
    is_float,
    is_tensor,
    operands,
    operator_of,
    shape_of,
)
from arm_passes.passes.base.reductions import reduced_axes, reduced_count
from arm_passes.passes.base.rewrite import LEAVE, REWRITE, Answer, Builder, Declined, Rewrite
from arm_passes.passes.base.size_tensors import quotient
from arm_passes.passes.base.value_ranges import ValueRanges
from arm_passes.symbolic.ranges import bounds
from arm_passes.upstream.arm import ExactLayoutCasts, current_spec, edge

_EXACT, _HALF = 2**24, 2**16
_MOVING = MOVES | {"cat", "CONCAT", "RESHAPE", "REVERSE", "SLICE", "TILE", "TRANSPOSE"}
# These can be applied to each 16-bit half separately.
_LINEAR = _MOVING | {"constant_pad_nd", "index_select", "neg", "where"}
_REDUCING = {"amax", "amin", "sum"}
_INDEXED_AXIS = {"index_select": None, "embedding": 0, "GATHER": 1, "SCATTER": 1}
_CHOICES = {"maximum": "gt", "minimum": "lt"}

# Arm's support checks refuse these for int32 values in the float profile.
_SUPPORTED = COMPARISONS | {
    "add",
    "cat",
    "constant_pad_nd",
    "flip",
    "index_select",
    "mul",
    "neg",
    "sub",
    "where",
}
_SUPPORTED |= {f"{name}_copy" for name in ("expand", "permute", "select", "slice", "unsqueeze", "view")}
_SUPPORTED |= {*_CHOICES, *_REDUCING, "repeat", "_to_dim_order_copy"}


def _is_int32(value: Any) -> bool:
    return is_tensor(value) and dtype_of(value) == torch.int32


def _is_small_index(node: Node, user: Node) -> bool:
    """Whether ``user`` takes ``node`` only for positions on an axis whose length fits 24 bits."""
    if (name := operator_of(user)) in _INDEXED_AXIS:
        axis: Any = operands(user).get("dim", _INDEXED_AXIS[name])
        return node is not user.args[0] and bounds((shape_of(first_input(user)) or [1])[axis])[1] <= _EXACT
    return name in _MOVING and all(_is_small_index(user, each) for each in user.users)


def _is_supported(node: Node) -> bool:
    tensors = [each for each in (node, *node.all_input_nodes) if is_tensor(each)]
    name, dtypes = operator_of(node), set(map(dtype_of, tensors))
    is_plain = dtypes <= {torch.int32, torch.bool} or (
        name in CASTS and dtypes == {torch.bool, torch.float32}
    )
    is_exact = torch.int32 in dtypes or name in CASTS | {"index_select"}
    return name in _SUPPORTED and is_plain and is_exact and all(len(shape_of(each)) <= 6 for each in tensors)


def _is_missing(node: Node) -> bool:
    """Whether the float profile lacks this operator for these dtypes."""
    if (name := operator_of(node)) in CASTS:
        return (dtype_of(node) == torch.bool) != (dtype_of(first_input(node)) == torch.bool)
    is_known = name in (_LINEAR - COPIES) | COMPARISONS | _REDUCING or name in _CHOICES
    has_integers = name == "index_select" or any(map(_is_int32, (node, *node.all_input_nodes)))
    return is_known and has_integers and not is_float(node)


class IntegersInFloatPass(Rewrite):
    """Keeps a float-profile graph within its profile."""

    def decide(self, node: Node) -> Answer:
        if current_spec().support_integer():
            return LEAVE
        return (REWRITE if _is_missing(node) else LEAVE) | (Answer.SUPPORT if _is_supported(node) else LEAVE)

    def is_due(self, module: GraphModule) -> bool:
        return any(REWRITE in self.ask(node) for node in module.graph.nodes)

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        self._ranges = ValueRanges(
            list(module.graph.nodes), lambda node: constant_data(self.exported_program, node)
        )
        self._parts: dict[Node, tuple[Node, Node | None]] = {}
        return super().edit(module, fake_mode)

    def _is_small(self, value: Any) -> bool:
        if isinstance(value, Node) and value in self._parts:
            return self._parts[value][1] is None
        return isinstance(value, float) or max(map(abs, self._ranges.of(value))) < _EXACT

    def _split(self, build: Builder, x: Node, is_small: bool = False) -> tuple[Node, Node | None]:
        """``(x, None)`` in float32 if ``x`` fits 24 bits; otherwise its low and its high 16 bits."""
        if x in self._parts:
            return self._parts[x]
        if is_small or self._is_small(x):
            return build.cast(x, torch.float32), None
        high = quotient(build, x, _HALF)
        low = build(
            edge.sub.Tensor,
            x,
            build(edge.mul.Tensor, high, build.constant(_HALF, torch.int32, len(shape_of(x)))),
        )
        self._parts[x] = build.cast(low, torch.float32), build.cast(high, torch.float32)
        return self._parts[x]

    def _joined(self, build: Builder, low: Node, high: Node | None) -> Node:
        result = build.cast(low, torch.int32)
        if high:
            unit = build.constant(_HALF, torch.int32, len(shape_of(high)))
            result = build(
                edge.add.Tensor, result, build(edge.mul.Tensor, build.cast(high, torch.int32), unit)
            )
        self._parts[result] = low, high
        return result

    def _difference(self, build: Builder, left: Node, right: Any) -> Term:
        """A float32 tensor that has the sign of ``left - right``, and is zero only where they are equal."""
        is_small = self._is_small(left) or self._is_small(right)
        if not isinstance(right, Node):
            right = build(edge.full.default, [1] * len(shape_of(left)), right, dtype=torch.int32)
        if is_small:
            return Term(build, build.cast(left, torch.float32)) - Term(
                build, build.cast(right, torch.float32)
            )
        (low, high), (other_low, other_high) = (
            [p and Term(build, p) for p in self._split(build, x)] for x in (left, right)
        )
        return (high - other_high) * _HALF + (low - other_low)  # type: ignore[operator]

    def _padded_with_large_value(self, build: Builder, x: Node, amounts: Any, value: int) -> Node:
        low, high = self._split(build, x)
        high, sign = high or (Term(build, low) * 0).node, -1 if value < 0 else 1
        high_value, low_value = (sign * each for each in divmod(abs(value), _HALF))
        pad = edge.constant_pad_nd.default
        return self._joined(build, build(pad, low, amounts, low_value), build(pad, high, amounts, high_value))

    def _on_halves(self, build: Builder, target: Any, args: Any, is_small: bool, **kwargs: Any) -> Node:
        data: list[Node] = []
        map_arg(args[:1] if target == edge.index_select.default else args, data.append)
        if target == edge.constant_pad_nd.default and not self._is_small((*args, 0)[2]):
            return self._padded_with_large_value(build, *args)
        parts = {each: self._split(build, each, is_small) for each in data if _is_int32(each)}
        low = build(target, *map_arg(args, lambda each: parts[each][0] if each in parts else each), **kwargs)
        if not any(high for _, high in parts.values()):
            return self._joined(build, low, None)
        highs = {each: high or (Term(build, part) * 0).node for each, (part, high) in parts.items()}
        args = args[:2] if target == edge.constant_pad_nd.default else args
        return self._joined(
            build, low, build(target, *map_arg(args, lambda each: highs.get(each, each)), **kwargs)
        )

    def _extreme(self, node: Node, build: Builder) -> Node:
        """The extreme of the high halves, and then that of the low halves that go with it."""
        low, high = self._split(build, first_input(node))
        assert high is not None
        top = build(node.target, high, reduced_axes(node), True)
        others = -_HALF if operator_of(node) == "amax" else _HALF
        low = where(Term(build, high).equals(Term(build, top)), Term(build, low), others).node
        return self._joined(build, build.again(node, self=low), build.view(top, shape_of(node)))

    def rewrite(self, node: Node, build: Builder) -> Node:
        name, x = operator_of(node), first_input(node)
        if name in CASTS or (dtype_of(x) == torch.bool and name == "index_select"):
            return _with_booleans(node, build)
        if name in COMPARISONS:
            difference = self._difference(build, x, operands(node)["other"])
            return build(getattr(edge, name).Tensor, difference.node, difference.like(0))
        if name in _CHOICES:
            difference = self._difference(build, *node.args)  # type: ignore[arg-type]
            is_first = build(getattr(edge, _CHOICES[name]).Tensor, difference.node, difference.like(0))
            return self._on_halves(build, edge.where.self, (is_first, *node.args), False)
        if name in _REDUCING:
            if not (self._is_small(x) and self._is_small(node)):
                return _sum_by_digits(node, build) if name == "sum" else self._extreme(node, build)
            changed = {"dtype": torch.float32} if name == "sum" else {}
            return self._joined(build, build.again(node, self=self._split(build, x)[0], **changed), None)
        is_index = name in _MOVING and all(_is_small_index(node, each) for each in node.users)
        axis = {"axis": node.kwargs["axis"]} if "axis" in node.kwargs else {}
        return self._on_halves(build, node.target, node.args, is_index, **axis)


def _sum_by_digits(node: Node, build: Builder) -> Node:
    """Sums each digit of the terms on its own, in a base at which those sums are exact in float32."""
    x, bits = first_input(node), 24 - bounds(reduced_count(node))[1].bit_length()
    if bits < 4:
        raise Declined("the float profile sums at most 1,048,575 integers; declare a smaller maximum")
    digits = []
    for _ in range(30 // bits):
        rest = quotient(build, x, 2**bits)
        digits.append((Term(build, x) - Term(build, rest) * 2**bits).node)
        x = rest
    sums = [
        build.again(node, self=build.cast(each, torch.float32), dtype=torch.float32)
        for each in (x, *digits[::-1])
    ]
    terms = (Term(build, build.cast(each, torch.int32)) for each in sums)
    return functools.reduce(lambda total, digit: total * 2**bits + digit, terms).node


def _with_booleans(node: Node, build: Builder) -> Node:
    """The float profile casts nothing from or to booleans in TOSA 1.0, and gathers none."""
    x = first_input(node)
    if dtype_of(x) == torch.bool:
        x = where(Term(build, x), Term(build, build.constant(1, torch.float32, len(shape_of(x)))), 0).node
    x = build.cast(x, torch.float32) if operator_of(node) in CASTS else build.again(node, self=x)
    if dtype_of(node) != torch.bool:
        return build.cast(x, dtype_of(node))
    return Term(build, x).equals(0).call("logical_not").node


class _StoringBuilder(Builder):
    program: Any

    def constant(self, value: Any, dtype: torch.dtype, rank: int = 1) -> Node:
        return add_constant(self.program, "integer", lambda: torch.full([1] * rank, value, dtype=dtype))


class LateIntegersInFloatPass(IntegersInFloatPass):
    """Runs again for the operators that stock's decompositions add, and stores its own constants."""

    def rewrite(self, node: Node, build: Builder) -> Node:
        storing = _StoringBuilder(node, build.fake_mode)
        storing.program = self.exported_program
        return super().rewrite(node, storing)


class InsertDataLayoutCastsPass(LateIntegersInFloatPass, ExactLayoutCasts):
    """Moves int32 values exactly, and then runs the stock pass, which would round them to float32."""

    targets = _MOVING

    def call(self, graph_module: GraphModule) -> PassResult:
        modified = super().call(graph_module).modified
        result = ExactLayoutCasts.call(self, graph_module)
        return result._replace(modified=result.modified or modified)
