"""A tensor with infinite or huge entries, held as its ordinary values and a boolean mask for each such entry.

Both can be quantized, which the tensor itself cannot.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.builder import Builder
from arm_passes.passes.base.nodes import aten, operands, shape_of
from arm_passes.symbolic.ranges import always_equal

Mask = Node | bool
Values = Node | float | None


@dataclass(frozen=True)
class Masked:
    """``value`` wherever ``fills[value]`` is true, and ``rest`` elsewhere.

    The masks do not overlap. They and ``rest`` broadcast to the tensor's shape; ``rest`` is None if the masks
    cover it all. After a reduction, such as a maximum, ``is_reduced`` is set: a fill is then left only where
    a whole row was masked.
    """

    rest: Values
    fills: dict[float, Mask]
    is_reduced: bool = False


class MaskBuilder:
    """Builds the nodes for masks and values, and none for those that are the same everywhere."""

    def __init__(self, build: Builder) -> None:
        self.build = build

    def ranked(self, x: Node, rank: int) -> Node:
        """``x`` with leading axes of size 1, up to ``rank``."""
        for _ in range(rank - len(shape_of(x))):
            x = self.build(aten.unsqueeze.default, x, 0)
        return x

    def tensor(self, value: Any, rank: int) -> Node:
        """A mask or values as a node of that rank."""
        if isinstance(value, Node):
            return self.ranked(value, rank)
        dtype = torch.bool if isinstance(value, bool) else torch.float32
        return self.build.constant(0.0 if value is None else value, dtype, rank)

    def whole(self, value: Any, like: Node) -> Node:
        """A mask or values as a node with the shape of ``like``."""
        return self.build.expand(self.tensor(value, len(shape_of(like))), shape_of(like))

    def call(self, target: Any, *args: Any) -> Node:
        """An operator that broadcasts, with its operands brought to one rank."""
        rank = max((len(shape_of(each)) for each in args if isinstance(each, Node)), default=0)
        return self.build(target, *(self.tensor(each, rank) for each in args))

    def negated(self, mask: Mask) -> Mask:
        """``~mask``."""
        if isinstance(mask, bool):
            return not mask
        is_negation = (
            mask.target is aten.logical_not.default
            and mask.all_input_nodes[0].meta["val"].dtype == torch.bool
        )
        return mask.all_input_nodes[0] if is_negation else self.build(aten.logical_not.default, mask)

    def both(self, left: Mask, right: Mask) -> Mask:
        """``left & right``."""
        if isinstance(left, bool):
            return left and right
        return right and left if isinstance(right, bool) else self.call(aten.logical_and.default, left, right)

    def either(self, left: Mask, right: Mask) -> Mask:
        """``left | right``."""
        if isinstance(left, bool):
            return left or right
        return right or left if isinstance(right, bool) else self.call(aten.logical_or.default, left, right)

    def anywhere(self, mask: Mask, axes: list[int], rank: int) -> Mask:
        """``mask.any(axes, keepdim=True)``, for a tensor of that rank."""
        if isinstance(mask, bool):
            return mask
        return functools.reduce(
            lambda x, axis: self.build(aten.any.dim, x, axis, True), axes, self.ranked(mask, rank)
        )

    def unfilled(self, x: Masked) -> Mask:
        """Where ``x`` has its ordinary values."""
        masks: list[Mask] = [False, *x.fills.values()]
        return x.rest is not None and self.negated(functools.reduce(self.either, masks))

    def choose(self, mask: Mask, chosen: Values, other: Values) -> Values:
        """``where(mask, chosen, other)``; None stands for values that are never read."""
        if chosen is None or mask is False:
            return other
        if other is None or mask is True or chosen == other:
            return chosen
        return self.call(aten.where.self, mask, chosen, other)

    def gathered(self, cases: list[tuple[float, Mask]]) -> dict[float, Mask]:
        """One mask for each value."""
        fills: dict[float, Mask] = {}
        for value, mask in cases:
            if mask is not False:
                fills[value] = self.either(fills.get(value, False), mask)
        return fills

    def where(self, mask: Mask, chosen: Masked, other: Masked) -> Masked:
        """``where(mask, chosen, other)``."""
        cases = [(value, self.both(mask, each)) for value, each in chosen.fills.items()]
        cases += [(value, self.both(self.negated(mask), each)) for value, each in other.fills.items()]
        is_reduced = all(each.is_reduced for each in (chosen, other) if each.fills)
        return Masked(self.choose(mask, chosen.rest, other.rest), self.gathered(cases), is_reduced)

    def mapped(self, x: Masked, like: Node, move: Callable[[Node], Node]) -> Masked:
        """``move(x)``, for an operator that only rearranges a tensor with the shape of ``like``."""

        def moved(part: Any) -> Any:
            return move(self.whole(part, like)) if isinstance(part, Node) else part

        return Masked(moved(x.rest), {value: moved(mask) for value, mask in x.fills.items()}, x.is_reduced)

    def neutral(self, x: Masked, like: Node, axes: list[int], least: bool = True) -> Node:
        """``x`` with each fill replaced by the least (or greatest) ordinary value along ``axes``.

        That value cannot win a maximum (or minimum), and it does not enlarge the quantization range.
        """
        rest = self.whole(x.rest, like)
        bound = self.build(aten.amin.default if least else aten.amax.default, rest, axes, True)
        return self.whole(self.choose(self.unfilled(x), rest, bound), like)

    def softmax(self, x: Masked, like: Node, axis: int) -> Node:
        """``softmax(x, axis)`` for negative fills. A row of ``-inf`` gives zeros, as in an attention."""
        build, rank, counted = self.build, len(shape_of(like)), self.unfilled(x)
        scores = self.neutral(x, like, [axis])
        for value in sorted(filter(math.isfinite, x.fills), reverse=True):
            # A row without ordinary values is shared equally among its greatest fills.
            is_empty = self.negated(self.anywhere(counted, [axis], rank))
            counted = self.either(counted, self.both(is_empty, x.fills[value]))
        shifted = build(aten.sub.Tensor, scores, build(aten.amax.default, scores, [axis], True))
        weights = self.whole(self.choose(counted, build(aten.exp.default, shifted), 0.0), like)
        # The greatest weight is 1, unless the whole row is masked.
        total = build(aten.clamp.default, build(aten.sum.dim_IntList, weights, [axis], True), 1.0)
        return build(aten.mul.Tensor, weights, build(aten.reciprocal.default, total))

    def joined(self, x: Masked, like: Node) -> Node:
        """``x`` as one tensor again, with its fills in place."""
        result = x.rest
        for value, mask in x.fills.items():
            result = self.choose(mask, value, result)
        return self.whole(result, like)


def _for_each_head(build: Builder, shared: Node, query: Node) -> Node:
    """Repeats the keys or values that a group of heads has in common."""
    *batch, groups, length, width = shape_of(shared)
    if always_equal(heads := shape_of(query)[-3], groups):
        return shared
    single = build.view(shared, [*batch, groups, 1, length, width])
    repeated = build.expand(single, [*batch, groups, heads // groups, length, width])
    return build.view(repeated, [*batch, heads, length, width])


def attend(node: Node, build: Builder, with_mask: Callable[[Node], Masked]) -> Node:
    """The result of an attention, whose scores ``with_mask`` masks."""
    query, key, value, _, _, _, scale, grouped = operands(node).values()
    if grouped:
        key, value = (_for_each_head(build, each, query) for each in (key, value))
    scores = build(aten.matmul.default, query, build(aten.transpose.int, key, -2, -1))
    scores = build(aten.mul.Tensor, scores, shape_of(query)[-1] ** -0.5 if scale is None else scale)
    shares = MaskBuilder(build).softmax(with_mask(scores), scores, len(shape_of(scores)) - 1)
    return build(aten.matmul.default, shares, value)
