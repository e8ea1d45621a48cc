"""``permute(ops(permute(x)))``, where the operators work in any layout
-> ``ops(x)``; in general, runs such operators in whichever layout needs the fewest permutes
"""

import enum
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from arm_passes.passes.base.builder import Builder
from arm_passes.passes.base.nodes import first_input, shape_of
from arm_passes.passes.layout.agnostic import Order, data_inputs, is_agnostic, permuted_arguments
from arm_passes.passes.layout.chains import PERMUTE, is_one, order_of
from arm_passes.symbolic.ranges import bounds
from arm_passes.upstream.arm import SPECIAL_DTYPE
from arm_passes.upstream.torch_private import is_erased


class Ties(enum.Enum):
    """What to do where moving permutes leaves their number as it is."""

    DOWN = enum.auto()  # Towards the outputs, where they may meet a view and another permute.
    UP = enum.auto()
    CHEAPEST = enum.auto()  # To where they copy the fewest bytes.


def _then(first: Order, second: Order) -> Order:
    return tuple(first[axis] for axis in second)


def _inverse(order: Order) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _root(tensor: Node) -> tuple[Node, Order]:
    """The tensor behind any permutes, and how they reorder it."""
    order = tuple(range(len(shape_of(tensor))))
    while tensor.target == PERMUTE:
        tensor, order = first_input(tensor), _then(order_of(tensor), order)
    return tensor, order


def _uses(root: Node) -> Iterator[tuple[Node, Node]]:
    """Each (consumer, operand) pair that reads ``root``, directly or through permutes."""
    for user in list(root.users):
        if user.target == PERMUTE:
            yield from _uses(user)
        elif not isinstance(user.meta.get("val"), torch.SymInt):
            yield user, root


def _moves_data(shape: list[Any], order: Order) -> bool:
    axes = [axis for axis in order if not is_one(shape[axis])]
    return axes != sorted(axes)


class _Region:
    """Connected operators that work in any layout and read each other with no permute between."""

    def __init__(self, start: Node, is_constant: Callable[[Node], bool]) -> None:
        self.is_constant = is_constant
        members, waiting = {start}, [start]
        while waiting:
            node = waiting.pop()
            # Two readers of one tensor share its permute, so they are neighbours as well.
            roots = [node, *(_root(each)[0] for each in data_inputs(node))]
            near = [user for root in roots if not is_constant(root) for user, _ in _uses(root)]
            for other in (*roots, *near):
                if other not in members and is_agnostic(other):
                    members.add(other)
                    waiting.append(other)
        self.members = sorted(members)
        self.positions = {node: index for index, node in enumerate(self.members, 1)}

    def orders(self) -> list[Order]:
        """The layouts in which some permute at the region's edge would vanish."""
        entering = [_inverse(_root(each)[1]) for node in self.members for each in data_inputs(node)]
        leaving = [_root(operand)[1] for node in self.members for _, operand in _uses(node)]
        return [
            order for order, _ in Counter(entering + leaving).most_common() if list(order) != sorted(order)
        ]

    def _cost(self, root: Node, moved: set[Node], order: Order) -> tuple[int, int]:
        """The number and bytes of the permutes of ``root``, once ``moved`` works in ``order``."""
        if self.is_constant(root):
            return 0, 0
        shape, wanted = shape_of(root), set()
        for user, operand in _uses(root):
            layout = _root(operand)[1]
            layout = _then(layout, order) if user in moved and operand in data_inputs(user) else layout
            wanted.add(tuple(axis for axis in layout if not is_one(shape[axis])))
        held = order if root in moved else range(len(shape))
        count = len(wanted - {tuple(axis for axis in held if not is_one(shape[axis]))})
        size = root.meta["val"].element_size()
        for extent in shape:
            size *= bounds(extent)[1]
        return count, count * size

    def best_part(self, order: Order, ties: Ties) -> list[Node]:
        """The operators to run in layout ``order``: the prefix or suffix of the region that saves most."""
        best: list[Node] = []
        best_change = (0, 0)
        for sweep, favoured in ((self.members, Ties.DOWN), (self.members[::-1], Ties.UP)):
            moved: set[Node] = set()
            count = size = freed = 0
            for node in sweep:
                roots = {node, *(_root(each)[0] for each in data_inputs(node))}
                before = {root: self._cost(root, moved, order) for root in roots}
                moved.add(node)
                for root in roots:
                    after = self._cost(root, moved, order)
                    count, size = count + after[0] - before[root][0], size + after[1] - before[root][1]
                    # Positive when permutes end up nearer to the outputs than they were.
                    freed += (after[0] - before[root][0]) * self.positions.get(root, 0)
                change = count, size if ties is Ties.CHEAPEST else -freed if ties is Ties.DOWN else freed
                if change < best_change and (ties in (favoured, Ties.CHEAPEST) or count < 0):
                    best, best_change = sorted(moved), change
        return best


def _in_layout(build: Builder, tensor: Node, order: Order) -> Node:
    """``tensor`` permuted by ``order``, reusing a permute that is there."""
    root, layout = _root(tensor)
    layout = _then(layout, order)
    if not _moves_data(shape_of(root), layout):
        return build.view(root, [shape_of(root)[axis] for axis in layout])
    for user in root.users:
        if user.target == PERMUTE and order_of(user) == layout:
            if not user < build.source:
                build.source.prepend(user)
            return user
    return build(PERMUTE, root, list(layout))


def _move(node: Node, order: Order, fake_mode: Any) -> None:
    build, inputs = Builder(node, fake_mode), data_inputs(node)
    arguments = permuted_arguments(node, order)
    args, kwargs = map_arg(arguments, lambda each: _in_layout(build, each, order) if each in inputs else each)
    value = node.meta["val"]
    with node.graph.inserting_before(node):
        moved = node.graph.create_node(node.op, node.target, tuple(args), kwargs)
    moved.meta = {**node.meta, "val": value.new_empty([value.shape[axis] for axis in order])}
    restored = build(PERMUTE, moved, list(_inverse(order)))
    if SPECIAL_DTYPE in node.meta:
        restored.meta[SPECIAL_DTYPE] = node.meta[SPECIAL_DTYPE]
    node.replace_all_uses_with(restored)
    node.graph.erase_node(node)


def share_permutes(graph: Graph, fake_mode: Any) -> None:
    """Leaves one permute per tensor and layout, and none after another."""
    for node in graph.find_nodes(op="call_function", target=PERMUTE):
        if node.users:
            identity = tuple(range(len(shape_of(node))))
            node.replace_all_uses_with(_in_layout(Builder(node, fake_mode), node, identity))
    graph.eliminate_dead_code()


def permute_regions(graph: Graph, fake_mode: Any, is_constant: Callable[[Node], bool], ties: Ties) -> bool:
    """Moves each region, or a part of it, into the layout that needs the fewest permutes."""
    seen: set[Node] = set()
    moved = False
    for start in list(graph.nodes):
        if start in seen or is_erased(start) or not is_agnostic(start):
            continue
        region = _Region(start, is_constant)
        seen.update(region.members)
        for order in region.orders():
            if part := region.best_part(order, ties):
                for node in part:
                    _move(node, order, fake_mode)
                moved = True
                break
    if moved:
        share_permutes(graph, fake_mode)
    return moved
