"""A chain of views and permutes
-> ``view(permute(view(x)))`` or less, where that saves a permute or a view

Views only regroup the factors of a shape and permutes only reorder them, so a whole chain is one
reordering of the finest factors.
"""

import math
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node

from arm_passes.passes.base.builder import Builder
from arm_passes.passes.base.nodes import first_input, same_shape, shape_of
from arm_passes.symbolic.ranges import Size, always_equal, as_symint, bounds
from arm_passes.upstream.arm import edge

PERMUTE, VIEW = edge.permute_copy.default, edge.view_copy.default
_HIGHEST_RANK = 6


def is_one(size: Size) -> bool:
    """Whether a dimension is 1 at every size."""
    return bounds(size) == (1, 1)


def order_of(permute: Node) -> tuple[int, ...]:
    """A permute's axes, counted from the front."""
    dims: Any = permute.args[1]
    return tuple(dim % len(dims) for dim in dims)


def _quotient(whole: Size, part: Size) -> Size | None:
    """``whole / part``, if that is an integer at every size."""
    if always_equal(whole, part):
        return 1
    if isinstance(whole, int) and isinstance(part, int):
        return None if whole % part else whole // part
    top, bottom = (size.node.expr if isinstance(size, torch.SymInt) else size for size in (whole, part))
    quotient = sympy.cancel(top / bottom)
    if quotient.as_numer_denom()[1] != 1:
        return None
    if quotient.is_Integer:
        return int(quotient)
    symbolic: Any = whole if isinstance(whole, torch.SymInt) else part
    return as_symint(quotient, symbolic.node.shape_env)


@dataclass(eq=False)
class _Factor:
    size: Size
    source_axis: int


class _Reordering:
    """The factors of a tensor's shape in memory order, and how a chain has regrouped them so far."""

    def __init__(self, shape: list[Size]) -> None:
        self.axes = [[] if is_one(size) else [_Factor(size, axis)] for axis, size in enumerate(shape)]
        self.source = [factor for axis in self.axes for factor in axis]

    def follow(self, node: Node) -> bool:
        """Applies a view or permute. False if a view cuts across the factors."""
        if node.target == PERMUTE:
            self.axes = [self.axes[axis] for axis in order_of(node)]
            return True
        waiting, source = [factor for axis in self.axes for factor in axis], list(self.source)
        axes: list[list[_Factor]] = []
        for size in shape_of(node):
            axes.append([])
            while not is_one(size):
                if not waiting:
                    return False
                factor = waiting.pop(0)
                if (rest := _quotient(size, factor.size)) is not None:
                    axes[-1].append(factor)
                    size = rest
                elif (rest := _quotient(factor.size, size)) is not None:
                    halves = [_Factor(size, factor.source_axis), _Factor(rest, factor.source_axis)]
                    source[source.index(factor) : source.index(factor) + 1] = halves
                    waiting[:0] = halves
                else:
                    return False
        self.axes, self.source = axes, source
        return True

    def as_permute(self) -> tuple[list[Size], list[int]]:
        """The coarsest shape on which the reordering is one permute, and that permute's axes."""
        runs: list[list[int]] = []
        for position in (self.source.index(factor) for axis in self.axes for factor in axis):
            if runs and runs[-1][-1] + 1 == position:
                runs[-1].append(position)
            else:
                runs.append([position])
        in_memory = sorted(runs)
        shape: Any = [math.prod(self.source[position].size for position in run) for run in in_memory]
        return shape, [in_memory.index(run) for run in runs]


def _longest_chain(last: Node) -> list[Node]:
    chain = [last]
    while (before := first_input(chain[0])).target in (PERMUTE, VIEW):
        # Looking through a shared permute would repeat it; a shared view costs nothing.
        if before.target == PERMUTE and len(before.users) > 1:
            break
        chain.insert(0, before)
    return chain


def _simplified(chain: list[Node], build: Builder) -> Node | None:
    source, result = first_input(chain[0]), shape_of(chain[-1])
    permutes = [node for node in chain if node.target == PERMUTE]
    if not permutes:
        is_final = len(chain) == 1 and not same_shape(shape_of(source), result)
        return None if is_final else build.view(source, result)
    reordering = _Reordering(shape_of(source))
    last_permute = chain.index(permutes[-1])
    if not all(reordering.follow(node) for node in chain[: last_permute + 1]):
        return None
    shape, order = reordering.as_permute()
    if len(order) <= 1:
        return build.view(source, result)
    if len(permutes) == 1:
        return None
    if len(permutes) == len(chain):  # Keep the rank, so that the permute can still move.
        order = list(range(len(result)))
        for node in chain:
            order = [order[axis] for axis in order_of(node)]
        return build(PERMUTE, source, order)
    if len(order) > _HIGHEST_RANK:
        return None
    return build.view(build(PERMUTE, build.view(source, shape), order), result)


def simplify_chains(graph: Graph, fake_mode: Any) -> None:
    """Simplifies the longest chain that ends at each view or permute and can be simplified."""
    for node in list(graph.nodes):
        if node.target == VIEW and -1 in node.args[1]:  # TOSA infers no dimension.
            node.update_arg(1, Builder(node, fake_mode).arguments(shape_of(node)))
        if node.target in (PERMUTE, VIEW) and node.users:
            chain = _longest_chain(node)
            for start in range(len(chain)):
                if (simpler := _simplified(chain[start:], Builder(node, fake_mode))) is not None:
                    node.replace_all_uses_with(simpler)
                    for link in reversed(chain):
                        if not link.users:
                            graph.erase_node(link)
                    break


def _swapped(first: Node, second: Node, build: Builder) -> Node | None:
    """A permute and a view in the other order, where each axis of the new permute is one run in memory."""
    source = first_input(first)
    reordering = _Reordering(shape_of(source))
    if not (reordering.follow(first) and reordering.follow(second)):
        return None
    # The axes that the new permute will move, and the order of the factors on its other side.
    axes, others = reordering.axes, reordering.source
    if first.target == VIEW:
        axes = [[f for f in others if f.source_axis == axis] for axis in range(len(shape_of(source)))]
        others = [factor for axis in reordering.axes for factor in axis]
    places = [[others.index(factor) for factor in axis] for axis in axes]
    if any(run != list(range(run[0], run[0] + len(run))) for run in places if run):
        return None
    ranked = iter(sorted((axis for axis, run in enumerate(places) if run), key=places.__getitem__))
    order = [next(ranked) if run else axis for axis, run in enumerate(places)]  # Axes of 1 stay in place.
    if first.target == VIEW:
        return build.view(build(PERMUTE, source, order), shape_of(second))
    viewed = build.view(source, [shape_of(second)[axis] for axis in order])
    return build(PERMUTE, viewed, [order.index(axis) for axis in range(len(order))])


def move_past_views(graph: Graph, fake_mode: Any, downwards: bool) -> bool:
    """Moves each permute past a view next to it, so that it can meet what lies beyond."""
    pattern, moved = (PERMUTE, VIEW) if downwards else (VIEW, PERMUTE), False
    for second in graph.find_nodes(op="call_function", target=pattern[1]):
        first = first_input(second)
        if first.target != pattern[0] or len(first.users) > 1:
            continue
        if (swapped := _swapped(first, second, Builder(second, fake_mode))) is not None:
            second.replace_all_uses_with(swapped)
            graph.erase_node(second)
            graph.erase_node(first)
            moved = True
    return moved
