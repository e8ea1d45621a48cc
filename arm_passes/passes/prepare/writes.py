"""Before quantization: ``y[:, 1:3] = v``, ``y += v`` and every other write in place
-> the new value of ``y`` as a tensor of its own; a buffer or an input is written once, at the end

Quantizing inserts q and dq after each view, which makes it a copy, so stock loses a write through a view.
Stock also turns ``+=`` on a buffer into ``+``.
"""

import math
import operator
from collections import defaultdict
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg

from arm_passes.passes.base.kinds import COPIES, RESHAPES, SPLITS
from arm_passes.passes.base.known_values import is_write, out_of_place
from arm_passes.passes.base.nodes import aten, dtype_of, is_float, is_tensor, operands, operator_of, shape_of
from arm_passes.passes.base.rewrite import Builder, GraphPass
from arm_passes.passes.base.slices import offset_of, padded
from arm_passes.symbolic.ranges import Size, bounds
from arm_passes.upstream.torch_private import schema_of
from arm_passes.upstream.tracing.fake_results import as_in_the_example, fresh_like, shares_storage

_RESHAPES = COPIES | RESHAPES | {"dropout", "to", "type_as"}


def _is_counter(write: Node) -> bool:
    """Whether ``write`` increments ``num_batches_tracked``.

    That write must stay, because torchao's patterns for a batch norm in training include it.
    """
    buffer: Any = write.args[0]
    return buffer.op == "get_attr" and not is_float(buffer) and not write.users and len(buffer.users) == 1


def _is_view(node: Node) -> bool:
    """Whether ``node`` shares the memory of its first argument. Some operators do for some strides only."""
    if node.target is operator.getitem:
        return _is_view(node.args[0])  # type: ignore[arg-type]
    schema = schema_of(node.target)
    if not schema or not node.args or not is_tensor(node.args[0]):
        return False
    if operator_of(node) not in ("contiguous", "dropout", "flatten", "ravel", "reshape", "to", "type_as"):
        return any(each.alias_info for each in schema.returns)
    args, kwargs = map_arg((node.args, node.kwargs), lambda each: each.meta["val"])
    source = fresh_like(args[0])
    with as_in_the_example(source):
        return shares_storage(node.target(source, *args[1:], **kwargs), source)  # type: ignore[operator]


def _region(view: Node, whole: list[Size]) -> tuple[int, Size, Size, int] | None:
    """Axis, start, length and step, if ``view`` is a part of one axis of a tensor of shape ``whole``."""
    if view.target is operator.getitem:
        parts: Any = view.args[0]
        if operator_of(parts) not in SPLITS:
            return None
        axis = operands(parts)["dim"] % len(whole)
        lengths = [1 if operator_of(parts) == "unbind" else each.shape[axis] for each in parts.meta["val"]]
        return axis, sum(lengths[: view.args[1]]), lengths[view.args[1]], 1  # type: ignore[arg-type, index, misc]
    if operator_of(view) not in ("narrow", "select", "slice"):
        return None
    named = operands(view)
    axis, start = named["dim"] % len(whole), named.get("index", named.get("start"))
    length = 1 if operator_of(view) == "select" else shape_of(view)[axis]
    return axis, 0 if start is None else start, length, named.get("step", 1)


def _may_be_one(length: Size) -> bool:
    least, most = bounds(length)
    return least == 1 < most


def _overlaid(build: Builder, whole: Node, part: Node, axis: int, start: Size) -> Node:
    """``slice_scatter`` without slices of ``whole``: export would assume that their length is never 1."""
    shape, length = shape_of(whole), shape_of(part)[axis]
    line = [length if each == axis else 1 for each in range(len(shape))]
    mask = build(aten.full.default, line, True, dtype=torch.bool)
    mask, part = (padded(build, each, axis, start, shape[axis] - start - length) for each in (mask, part))
    return build(aten.where.self, mask, part, whole)


class _Memory:
    """The present value of each tensor of a graph, as its writes are replaced in order."""

    def __init__(self, fake_mode: Any) -> None:
        self.fake_mode = fake_mode
        self.viewed: dict[Node, Node] = {}
        self.views: dict[Node, list[Node]] = defaultdict(list)
        self.written: dict[Node, Node] = {}
        self.present: dict[Node, Node | None] = {}  # None for a view whose base has been written since.
        self.returned: dict[Node, Node] = {}  # A write returns the tensor that it wrote to.

    def root(self, node: Node) -> Node:
        while node in self.viewed:
            node = self.viewed[node]
        return node

    @staticmethod
    def _replay(view: Node, source: Node, build: Builder) -> Node:
        return build(view.target, source, *view.args[1:], **view.kwargs)

    def read(self, node: Node, build: Builder) -> Node:
        node = self.returned.get(node, node)
        if (value := self.present.get(node, node)) is None:
            value = self.present[node] = self._replay(node, self.read(self.viewed[node], build), build)
        return value

    def _put_back(self, view: Node, value: Node, build: Builder) -> tuple[Node, Node]:
        """The tensor that ``view`` is taken from, and what it is once that part of it holds ``value``."""
        steps = [self.viewed[view], view] if view.target is operator.getitem else [view]
        parent = self.viewed[steps[0]]
        shape = shape_of(parent)
        if operator_of(view) in _RESHAPES and dtype_of(view) == dtype_of(parent):
            return parent, build.view(value, shape)
        if operator_of(view) in ("t", "transpose"):
            return parent, self._replay(view, value, build)
        if operator_of(view) == "permute":
            order = [axis % len(shape) for axis in operands(view)["dims"]]
            return parent, build.permute(value, [order.index(axis) for axis in range(len(order))])
        whole = self.read(parent, build)
        if region := _region(view, shape):
            axis, start, length, step = region
            start = offset_of(start, shape[axis])
            end = start + (length - 1) * step + 1
            part = build.view(value, [*shape[:axis], length, *shape[axis + 1 :]])
            if step == 1 and any(map(_may_be_one, (start, shape[axis] - end))):
                return parent, _overlaid(build, whole, part, axis, start)
            return parent, build(aten.slice_scatter.default, whole, part, axis, start, end, step)
        # For any other view, apply it to a tensor of positions. That tells where each element goes.
        places = build.view(build(aten.arange.default, math.prod(shape)), shape)
        for each in steps:
            places = self._replay(each, places, build)
        flat = build(aten.index_put.default, build.view(whole, [math.prod(shape)]), [places], value)
        return parent, build.view(flat, shape)

    def write(self, target: Node, value: Node, build: Builder) -> None:
        values = {target: value}
        while target in self.viewed:
            target, value = self._put_back(target, value, build)
            values[target] = value
        self.present |= dict.fromkeys(self.views[target]) | values
        self.written[target] = build.source

    def visit(self, node: Node) -> None:
        build = Builder(node, self.fake_mode, aten)
        first = next((self.returned.get(each, each) for each in node.all_input_nodes), node)
        changes_memory = is_write(node) and not _is_counter(node)
        node.args, node.kwargs = map_arg((node.args, node.kwargs), lambda each: self.read(each, build))
        if changes_memory:
            self.returned[node] = first
            self.write(first, _new_value(node, build), build)
        elif _is_view(node):
            self.viewed[node] = first
            self.views[self.root(node)].append(node)


def _new_value(write: Node, build: Builder) -> Node:
    """What the first argument of ``write`` holds afterwards."""
    old: Any = write.args[0]
    name, shape = operator_of(write), shape_of(old)
    if name in ("copy_", "fill_", "zero_"):
        source: Any = 0 if name == "zero_" else write.args[1]
        if not is_tensor(source):
            return build(aten.full.default, shape, source, dtype=dtype_of(old))
        # The source may be a view of a buffer that is itself written before this one.
        value = build(aten.clone.default, source) if _may_be_state(source) else source
    elif functional := out_of_place(write.target):
        value = build(functional, *write.args, **write.kwargs)
    else:
        value = build(write.target, build(aten.clone.default, old), *write.args[1:], **write.kwargs)
    return build.expand(build.cast(value, dtype_of(old)), shape)


def _may_be_state(node: Node) -> bool:
    while node.op == "call_function" and _is_view(node):
        node = node.args[0]  # type: ignore[assignment]
    return node.op != "call_function"


class RemoveWritesPass(GraphPass):
    """Makes a graph functional, up to one final write to each buffer or input that it updates."""

    needs_every_operator = True

    def is_due(self, module: GraphModule) -> bool:
        return any(map(is_write, module.graph.nodes))

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        memory = _Memory(fake_mode)
        output = module.graph.output_node()
        for node in list(module.graph.nodes):
            memory.visit(node)
        for root, write in memory.written.items():
            if root.op == "call_function":
                continue
            build = Builder(write, fake_mode, aten)
            # Arm's constant folding overlooks an updated buffer in a list of operands, as in a cat.
            for user in [each for each in root.users if root not in each.args and each.op != "output"]:
                user.replace_input_with(root, Builder(user, fake_mode, aten)(aten.clone.default, root))
            output.prepend(build(aten.copy_.default, root, memory.read(root, build)))
        for write in reversed(memory.returned):
            module.graph.erase_node(write)
        return True
