"""A nearest or bilinear resize whose ratio varies, or whose factor gives no whole size
-> for one axis after the other, an ``index_select`` of the nearest row, or a blend of two

Stock's ``RESIZE`` needs a constant ratio, and takes it from the sizes where torch uses the given factor. It
has no ``align_corners`` on a dynamic axis. On a fixed axis the positions are torch's own, as constants. On a
dynamic axis they are computed in int32. torch picks the nearest row in float32, which at some sizes is one
row earlier; a table holds those differences.
"""

import itertools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.base.constants import LONGEST_TABLE, add_constant
from arm_passes.passes.base.nodes import first_input, is_float, operands, shape_of
from arm_passes.passes.base.quantized import is_between_q_and_dq, is_computable, magnitude, replace_values
from arm_passes.passes.base.rewrite import LEAVE, TAKE, Answer, Builder, Declined, Rewrite
from arm_passes.passes.base.size_tensors import quotient, size_tensor
from arm_passes.passes.base.slices import gathered
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.symbolic.declared import LARGEST_SIZE
from arm_passes.symbolic.ranges import (
    Size,
    always_equal,
    bounds,
    example_value,
    larger,
    settled,
    smaller,
    tabulate_all,
)
from arm_passes.upstream.arm import edge
from arm_passes.upstream.exir import memory_order
from arm_passes.upstream.torch_private import real_tensors

_WEIGHT = 1024  # An int8 blend has ten binary places on each axis.
_FINEST = 2**19  # The largest denominator for which twice its product with _WEIGHT fits int32.
_SMALL_IMAGE = 128  # Height plus width, up to which torch takes its kernel for small results.
_LEAST_RATIO, _GREATEST_RATIO = 1 / 16, 256  # TOSA's limits on the factor of RESIZE.
_LARGEST_RESIZE = 16384  # TOSA's limit on an axis of RESIZE.


def _axes(node: Node) -> list[tuple[int, Size, Size, float | None]]:
    """Axis, size before, size after and scale factor."""
    factors = operands(node)["scale_factors"] or (None, None)
    return list(zip((2, 3), shape_of(first_input(node))[2:], shape_of(node)[2:], factors, strict=True))


def _step(before: Size, after: Size, factor: float | None) -> tuple[Size, Size]:
    """The distance in the input between two rows of the output, as a fraction."""
    if not factor:
        return before, after
    exact, rows = 1 / Fraction(factor), bounds(after)[1]
    step = exact.limit_denominator(4096)
    if abs(step - exact) * rows > 1e-5:  # Then take the finest fraction that int32 has room for.
        room = LARGEST_SIZE // (2 * (rows + 1) * math.ceil(exact))
        step = exact.limit_denominator(min(max(room, 4096), _FINEST))
    return step.as_integer_ratio()


def _has_shortcuts(node: Node) -> Size:
    """1 if torch picks its kernel that ignores the factor on an axis that keeps or doubles its size; else 0.

    torch has two kernels for nearest resizing. It picks this one for small results, and for channels-last
    images with more than 3 channels.
    """
    _, channels, height, width = shape_of(node)
    if memory_order(first_input(node).meta["val"]) == (0, 2, 3, 1) and example_value(channels) > 3:
        return 1
    return settled(smaller(larger(_SMALL_IMAGE + 1 - height - width, 0), 1))


def _nearest_rows(before: int, after: int, factor: float | None, shortcuts: Size) -> torch.Tensor:
    """The row that torch reads for each row of the result."""
    width = 1
    if factor and after in (before, 2 * before):
        factor, width = (None, 1) if shortcuts else (factor, _SMALL_IMAGE)
    rows = torch.arange(before, dtype=torch.float32).view(1, 1, -1, 1).repeat(1, 1, 1, width)
    return torch.ops.aten.upsample_nearest2d(rows, [after, width], factor, None)[0, 0, :, 0].int()


def _positions(before: int, after: int, factor: float | None, corners: bool) -> torch.Tensor:
    """Where between the rows of the input torch puts each row of a bilinear result."""
    rows = torch.arange(before, dtype=torch.float64).view(1, 1, -1, 1)
    return torch.ops.aten.upsample_bilinear2d(rows, [after, 1], corners, factor, None).flatten()


def _rounds_otherwise(before: Size, after: Size, factor: float | None) -> bool:
    """Whether torch's nearest rows ever differ from the exact ones, on an axis with a fixed ratio."""
    top, bottom = Fraction(bounds(before)[0], bounds(after)[0]).as_integer_ratio()
    periods = max(min(bounds(after)[1], _LARGEST_RESIZE) // bottom, 1)
    with real_tensors():
        rows = _nearest_rows(top * periods, bottom * periods, factor, 1)
        return bool((rows != torch.arange(bottom * periods) * top // bottom).any())


def _is_beyond_stock(node: Node) -> bool:
    corners = operands(node).get("align_corners")
    for _, before, after, factor in _axes(node):
        if is_dynamic([before, after]):
            has_fixed_ratio = always_equal(after * bounds(before)[0], before * bounds(after)[0])
            if corners or not has_fixed_ratio or (factor or 1) % 1:
                return True
        elif factor and not corners and not math.isclose(int(before) * factor, int(after), rel_tol=1e-7):
            return True
        if not _LEAST_RATIO < bounds(after)[0] / bounds(before)[0] <= _GREATEST_RATIO:
            return True
        if corners is None and _rounds_otherwise(before, after, factor):
            return True
    return False


def _changed_axes(node: Node) -> list[tuple[int, Size, Size, float | None]]:
    """A bilinear resize copies an axis that keeps its size. A nearest one may still apply the factor."""
    is_nearest = node.target == edge.upsample_nearest2d.vec
    return [
        (axis, before, after, factor)
        for axis, before, after, factor in _axes(node)
        if not always_equal(before, after) or (is_nearest and factor not in (None, 1))
    ]


def _at_most(build: Builder, index: Node, size: Size) -> Node:
    return build(edge.minimum.default, index, size_tensor(build, size, torch.int32))


def _computed_taps(
    build: Builder, before: Size, after: Size, factor: float | None, corners: bool, in_float: bool
) -> list[Node]:
    """For each row of the result: two rows of the input, and the share of the second."""
    rows = build(edge.arange.start_step, 0, after, 1, dtype=torch.int32)
    if corners:
        place, unit = build(edge.mul.Scalar, rows, before - 1), larger(after - 1, 1)
    else:  # (row + 1 / 2) * step - 1 / 2, and no less than 0
        top, bottom = _step(before, after, factor)
        if factor and factor > 1:  # At a size that stays the same, torch takes a step of 1.
            top = bottom + (top - bottom) * settled(smaller(after - before, 1))
        place, unit = build(edge.add.Scalar, build(edge.mul.Scalar, rows, 2 * top), top - bottom), 2 * bottom
        place = build(edge.maximum.default, place, build.constant(0, torch.int32))
    low = quotient(build, place, unit)
    share = build(edge.sub.Tensor, place, build(edge.mul.Scalar, low, unit))
    if in_float:
        share = build(edge.div.Scalar, build.cast(share, torch.float32), unit)
    else:
        share = quotient(build, build(edge.mul.Scalar, share, _WEIGHT), unit)
    return [*(_at_most(build, each, before - 1) for each in (low, build(edge.add.Scalar, low, 1))), share]


class DecomposeDynamicResizePass(Rewrite):
    """Turns a resize into gathers."""

    targets = (edge.upsample_nearest2d.vec, edge.upsample_bilinear2d.vec)

    def decide(self, node: Node) -> Answer:
        if not _is_beyond_stock(node):
            return LEAVE
        if not is_computable(node):
            raise Declined("it needs a gather, which this target or dtype lacks; resize by a whole factor")
        is_nearest = node.target == edge.upsample_nearest2d.vec
        if not is_nearest and is_between_q_and_dq(node) and magnitude(node) * _WEIGHT**2 > LARGEST_SIZE:
            raise Declined("a blend of 16-bit values overflows int32; resize by a fixed whole factor")
        for _, before, after, factor in _axes(node):
            if not is_dynamic([before, after]):
                continue
            reach = bounds(2 * after * _step(before, after, factor)[0])[1]
            if max(reach, bounds(after)[1] * 2 * _WEIGHT) > LARGEST_SIZE or (
                is_nearest and not tabulate_all([before, after])
            ):
                raise Declined(
                    "its positions need smaller declared maxima; or resize by a fixed whole factor"
                )
        return TAKE

    def _constant(self, compute: Callable[[], torch.Tensor]) -> Node:
        return add_constant(self.exported_program, "resize", compute)

    def _corrections(self, build: Builder, before: Size, after: Size, factor: float | None) -> Node | None:
        """The offset of the rows that torch reads from the exact ones, as a tensor; None if always zero."""
        index, points = tabulate_all([before, after])  # type: ignore[misc]
        shortcuts, step = _has_shortcuts(build.source), factor and _step(before, after, factor)
        kernels = sorted(set(bounds(shortcuts)))
        if not factor or not any(count in (size, 2 * size) for size, count in points) or factor % 1 == 0:
            kernels = kernels[:1]
        if len(kernels) > 1:
            index = index * 2 + shortcuts
        rows: dict[tuple[int, ...], int] = {(): 0}
        choices = []
        with real_tensors():
            for (size, count), kernel in itertools.product(points, kernels):
                top, bottom = map(int, step or (size, count))
                wrong = torch.zeros(0)
                if min(size, count) > 0:
                    wrong = _nearest_rows(size, count, factor, kernel) - torch.arange(count) * top // bottom
                choices.append(rows.setdefault(tuple(wrong.tolist()) if wrong.any() else (), len(rows)))
        if len(rows) == 1:
            return None
        if len(rows) * (width := bounds(after)[1]) > 4 * LONGEST_TABLE:
            raise Declined("the table of torch's rounding is too large; declare smaller maxima")
        flat = [each for row in rows for each in (*row, *[0] * (width - len(row)))]
        table = self._constant(lambda: torch.tensor(flat).int().view(-1, width))
        choice = self._constant(lambda: torch.tensor(choices).int())
        row = gathered(build, table, 0, build.slice(choice, 0, index, index + 1))
        return build.slice(build.view(row, [width]), 0, 0, after)

    def _nearest(self, build: Builder, before: Any, after: Any, factor: float | None) -> Node:
        """The row of the input for each row of the result."""
        if not is_dynamic([before, after]):
            shortcuts = _has_shortcuts(build.source)
            both = self._constant(
                lambda: torch.cat([_nearest_rows(before, after, factor, each) for each in (0, 1)])
            )
            return build.slice(both, 0, shortcuts * after, shortcuts * after + after)
        top, bottom = _step(before, after, factor)
        rows = build(edge.arange.start_step, 0, after, 1, dtype=torch.int32)
        index = quotient(build, build(edge.mul.Scalar, rows, top), bottom)
        if correction := self._corrections(build, before, after, factor):
            index = build(edge.add.Tensor, index, correction)
        return index

    def _fixed_taps(self, before: int, after: int, factor: Any, corners: bool, in_float: bool) -> list[Node]:
        """For each row of the result: two rows of the input, and the share of the second."""
        with real_tensors():
            places = _positions(before, after, factor, corners)
            low, share = places.floor().int(), places % 1
            taps = (
                low,
                (low + 1).clamp(max=before - 1),
                share.float() if in_float else (share * _WEIGHT).int(),
            )
        return [self._constant(each.clone) for each in taps]

    def _blend(self, build: Builder, x: Node, axis: int, before: Any, after: Any, factor: Any) -> Node:
        geometry = before, after, factor, operands(build.source)["align_corners"], is_float(x)
        *rows, share = (
            _computed_taps(build, *geometry) if is_dynamic([before, after]) else self._fixed_taps(*geometry)
        )
        near, far = (gathered(build, x, axis, each) for each in rows)
        change = build(edge.sub.Tensor, far, near)
        if not is_float(x):
            near = build(edge.mul.Scalar, near, _WEIGHT)
        share = build.view(share, [after if each == axis else 1 for each in range(4)])
        return build(edge.add.Tensor, near, build(edge.mul.Tensor, change, share))

    def rewrite(self, node: Node, build: Builder) -> Node:
        is_nearest = node.target == edge.upsample_nearest2d.vec

        def resize(x: Node) -> tuple[Node, float]:
            axes = _changed_axes(node)
            for axis, before, after, factor in axes:
                sizes = settled(before), settled(after), factor
                if is_nearest:
                    x = gathered(build, x, axis, self._nearest(build, *sizes))
                else:
                    x = self._blend(build, x, axis, *sizes)
            return x, 1 if is_nearest or is_float(x) else _WEIGHT ** -len(axes)

        return replace_values(node, build, resize)
