"""Slicing and padding by amounts that vary with the size, in as few copies as the ranges allow."""

import math
from collections.abc import Sequence

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from arm_passes.passes.base.builder import Builder
from arm_passes.passes.base.nodes import aten, operands, shape_of
from arm_passes.symbolic.canonical import has_dynamic_shapes, touches_dynamic
from arm_passes.symbolic.declared import LARGEST_SIZE
from arm_passes.symbolic.ranges import Size, bounds, differ_at_size_one, larger, settled, smaller
from arm_passes.upstream.arm import SPECIAL_DTYPE, TosaSpecialDtype, edge, tosa

_MOST_SPARE = 64


def shape_constant(build: Builder, values: Sequence[Size]) -> Node:
    """Fixed sizes as an operand of a TOSA operator."""
    node = build(tosa.CONST_SHAPE.default, values)
    node.meta[SPECIAL_DTYPE] = TosaSpecialDtype.SHAPE
    return node


def _padding_for(margin: Size) -> Size:
    lowest, highest = bounds(margin)
    if lowest >= 0:
        return settled(margin)
    # Padding by the most that is ever needed, then cropping, keeps Max out of the size expressions.
    return max(highest, 0) if highest <= _MOST_SPARE else larger(margin, 0)


def fit(build: Builder, x: Node, margins: dict[int, tuple[Size, Size]], value: float | None = 0) -> Node:
    """Adds (before, after) elements of ``value`` on the axes in ``margins``; removes them if negative.

    With ``value=None`` it only crops: the caller knows that no margin is positive, even if ranges allow it.
    """
    padding: list[Size] = []
    starts, sizes, crops = [], [], False
    for axis, size in enumerate(shape_of(x)):
        before, after = margins.get(axis, (0, 0))
        padding += [0, 0] if value is None else [_padding_for(before), _padding_for(after)]
        starts.append(settled(padding[-2] - before))
        sizes.append(size + before + after)
        crops |= min(bounds(before)[0], bounds(after)[0]) < 0
    if any(bounds(amount)[1] > 0 for amount in padding):
        # Only a dynamic graph has a later pass that turns a list into a shape.
        amounts = padding if has_dynamic_shapes(x.graph) else shape_constant(build, padding)
        x = build(tosa.PAD.default, x, amounts, value=value)
    if not crops:
        return x
    if x.target == tosa.SLICE.default and isinstance(x.args[1], list):  # Merge the two slices into one.
        x, earlier, _ = operands(x).values()
        starts = [start + offset for start, offset in zip(starts, earlier, strict=True)]
    return build(tosa.SLICE.default, x, starts, sizes)


def every_nth(build: Builder, x: Node, axis: int, start: Size, count: Size, step: int = 1) -> Node:
    """``count`` elements along ``axis``, from ``start`` on."""
    shape = shape_of(x)
    if isinstance(count, int) and count == 1:
        step = 1
    margins = {axis: (-start, start + count * step - shape[axis])}
    if step == 1:
        return fit(build, x, margins, None)
    covered = fit(build, x, margins)
    # Four dimensions whatever the rank, to stay under TOSA's limit of six.
    rows = build.view(covered, [math.prod(shape[:axis]), count, step, math.prod(shape[axis + 1 :])])
    return build.view(fit(build, rows, {2: (0, 1 - step)}), [*shape[:axis], count, *shape[axis + 1 :]])


def padded(build: Builder, x: Node, axis: int, before: Size, after: Size, value: float = 0) -> Node:
    """``x`` with more elements at both ends of ``axis``."""
    later_axes = len(shape_of(x)) - 1 - axis
    return build(build.ops.constant_pad_nd.default, x, [*[0, 0] * later_axes, before, after], value)


def offset_of(index: Size | None, size: Size, default: Size = 0) -> Size:
    """A slice's bound as an offset from the front, within the axis."""
    if index is None:
        return default
    lowest, highest = bounds(index)
    if lowest >= 0:
        return size if lowest >= LARGEST_SIZE else smaller(index, size)
    if highest < 0:
        return larger(index + size, 0)
    is_negative = torch.sym_min(1, torch.sym_max(0, -index))
    return smaller(larger(index, -size), size) + size * is_negative


def extent_of(node: Node) -> tuple[Size, Size]:
    """Where a slice starts and ends."""
    x, axis, start, end, _ = operands(node).values()
    size = shape_of(x)[axis]
    return offset_of(start, size), offset_of(end, size, size)


def has_declared_sizes(node: Node) -> bool:
    """Whether sizes around ``node`` vary, and only with the declared dimensions."""
    inputs = node.all_input_nodes
    return touches_dynamic(node) and not any(free_unbacked_symbols(each.meta["val"]) for each in inputs)


def is_mistraced(node: Node) -> bool:
    """Whether the traced length of a slice is wrong where a size is 1."""
    if not has_declared_sizes(node):
        return False
    (start, end), named = extent_of(node), operands(node)
    length = (larger(end - start, 0) + named["step"] - 1) // named["step"]
    return differ_at_size_one(length, shape_of(node)[named["dim"]])


def without_row(build: Builder, image: Node) -> Node:
    """Removes a height of 1. For a reshape, export would add a guard that a named ``Dim`` refuses."""
    return build(aten.squeeze.dim, image, -2)


def gathered(build: Builder, x: Node, axis: int, index: Node) -> Node:
    """``x.index_select(axis, index)``, at the rank of TOSA's ``GATHER``."""
    shape = shape_of(x)
    head, tail = shape[:axis], shape[axis + 1 :]
    rows = build.view(x, [math.prod(head), shape[axis], math.prod(tail)])
    return build.view(build(edge.index_select.default, rows, 1, index), [*head, *shape_of(index), *tail])
