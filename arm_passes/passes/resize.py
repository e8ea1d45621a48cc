"""A nearest or bilinear resize whose ratio varies with the size, or with ``align_corners``
-> for one axis after the other, an ``index_select`` of the nearest row, or a blend of two

Stock's ``RESIZE`` needs a constant ratio. The positions are computed in int32. torch picks the nearest row in
float32, which at some sizes is one row earlier; a table holds those differences.
"""

from fractions import Fraction
from typing import Any

import torch
from torch.fx import Node

from arm_passes.passes.constants import LONGEST_TABLE, add_constant
from arm_passes.passes.gather import gathered, quotient
from arm_passes.passes.rewrite import Builder, Declined, Rewrite, first_input, is_float, operands, shape_of
from arm_passes.passes.size_values import size_tensor
from arm_passes.passes.wide import is_between_q_and_dq, is_computable, magnitude, replace_values
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.symbolic.ranges import LARGEST_SIZE, Size, always_equal, bounds, larger, tabulate_all
from arm_passes.upstream.arm import edge
from arm_passes.upstream.torch_private import real_tensors

_WEIGHT = 1024  # An int8 blend has ten binary places on each axis.


def _axes(node: Node) -> list[tuple[int, Size, Size, float | None]]:
    """Axis, size before, size after and scale factor."""
    factors = operands(node)["scale_factors"] or (None, None)
    return list(zip((2, 3), shape_of(first_input(node))[2:], shape_of(node)[2:], factors, strict=True))


def _is_beyond_stock(node: Node) -> bool:
    for _, before, after, factor in _axes(node):
        if not is_dynamic([before, after]):
            continue
        has_fixed_ratio = always_equal(after * bounds(before)[0], before * bounds(after)[0])
        if operands(node).get("align_corners") or not has_fixed_ratio or (factor or 1) % 1:
            return True
    return False


def _step(before: Size, after: Size, factor: float | None) -> tuple[Size, Size]:
    """The distance in the input between two rows of the output, as a fraction."""
    return (1 / Fraction(factor)).limit_denominator(4096).as_integer_ratio() if factor else (before, after)


def _nearest_rows(before: int, after: int, factor: float | None) -> torch.Tensor:
    rows = torch.arange(before, dtype=torch.float32).view(1, 1, -1, 1)
    return torch.ops.aten.upsample_nearest2d(rows, [after, 1], factor, None).flatten().int()


def _at_most(build: Builder, index: Node, size: Size) -> Node:
    return build(edge.minimum.default, index, size_tensor(build, size, torch.int32))


class DecomposeDynamicResizePass(Rewrite):
    """Turns a resize into gathers."""

    targets = (edge.upsample_nearest2d.vec, edge.upsample_bilinear2d.vec)

    @classmethod
    def takes(cls, node: Node, spec: Any) -> bool:
        return _is_beyond_stock(node) and is_computable(node, spec)

    @classmethod
    def check(cls, node: Node, spec: Any) -> None:
        if not _is_beyond_stock(node):
            return
        is_nearest = node.target == edge.upsample_nearest2d.vec
        if not is_nearest and is_between_q_and_dq(node) and magnitude(node) * _WEIGHT**2 > LARGEST_SIZE:
            raise Declined("a blend of 16-bit values overflows int32; resize by a fixed whole factor")
        for _, before, after, factor in _axes(node):
            reach = bounds(2 * after * _step(before, after, factor)[0])[1]
            if max(reach, bounds(after)[1] * 2 * _WEIGHT) > LARGEST_SIZE or (
                is_nearest and not tabulate_all([before, after])
            ):
                raise Declined(
                    "its positions need smaller declared maxima; or resize by a fixed whole factor"
                )

    def _corrections(self, build: Builder, before: Size, after: Size, factor: float | None) -> Node | None:
        """What torch's rows differ by from the exact ones, if they ever do."""
        index, points = tabulate_all([before, after])  # type: ignore[misc]
        rows: dict[tuple[int, ...], int] = {(): 0}
        choices = []
        with real_tensors():
            for size, count in points:
                top, bottom = _step(size, count, factor)
                wrong = torch.zeros(0)
                if min(size, count) > 0:
                    wrong = _nearest_rows(size, count, factor) - torch.arange(count) * top // bottom  # type: ignore[operator]
                choices.append(rows.setdefault(tuple(wrong.tolist()) if wrong.any() else (), len(rows)))
        if len(rows) == 1:
            return None
        if len(rows) * (width := bounds(after)[1]) > 4 * LONGEST_TABLE:
            raise Declined("the table of torch's rounding is too large; declare smaller maxima")
        flat = [each for row in rows for each in (*row, *[0] * (width - len(row)))]
        table = add_constant(
            self.exported_program, "rounding", lambda: torch.tensor(flat).int().view(-1, width)
        )
        choice = add_constant(self.exported_program, "choice", lambda: torch.tensor(choices).int())
        row = gathered(build, table, 0, build.slice(choice, 0, index, index + 1))
        return build.slice(build.view(row, [width]), 0, 0, after)

    def _nearest(self, build: Builder, x: Node, axis: int, before: Size, after: Size, factor: Any) -> Node:
        top, bottom = _step(before, after, factor)
        rows = build(edge.arange.start_step, 0, after, 1, dtype=torch.int32)
        index = quotient(build, build(edge.mul.Scalar, rows, top), bottom)
        if correction := self._corrections(build, before, after, factor):
            index = build(edge.add.Tensor, index, correction)
        return gathered(build, x, axis, index)

    @staticmethod
    def _blend(
        build: Builder, x: Node, axis: int, before: Size, after: Size, factor: Any, corners: bool
    ) -> Node:
        rows = build(edge.arange.start_step, 0, after, 1, dtype=torch.int32)
        if corners:
            place, unit = build(edge.mul.Scalar, rows, before - 1), larger(after - 1, 1)
        else:  # (row + 1 / 2) * step - 1 / 2, and no less than 0
            top, bottom = _step(before, after, factor)
            place, unit = (
                build(edge.add.Scalar, build(edge.mul.Scalar, rows, 2 * top), top - bottom),
                2 * bottom,
            )
            place = build(edge.maximum.default, place, build.constant(0, torch.int32))
        low = quotient(build, place, unit)
        share = build(edge.sub.Tensor, place, build(edge.mul.Scalar, low, unit))
        near, far = (
            gathered(build, x, axis, _at_most(build, each, before - 1))
            for each in (low, build(edge.add.Scalar, low, 1))
        )
        change = build(edge.sub.Tensor, far, near)
        if is_float(x):
            share = build(edge.div.Scalar, build.cast(share, torch.float32), unit)
        else:
            share, near = (
                quotient(build, build(edge.mul.Scalar, share, _WEIGHT), unit),
                build(edge.mul.Scalar, near, _WEIGHT),
            )
        share = build.view(share, [after if each == axis else 1 for each in range(4)])
        return build(edge.add.Tensor, near, build(edge.mul.Tensor, change, share))

    def rewrite(self, node: Node, build: Builder) -> Node | None:
        def resize(x: Node) -> tuple[Node, float]:
            axes = [each for each in _axes(node) if not always_equal(each[1], each[2])]
            for each in axes:
                corners = operands(node).get("align_corners")
                x = (
                    self._nearest(build, x, *each)
                    if corners is None
                    else self._blend(build, x, *each, corners)
                )
            is_scaled = node.target == edge.upsample_bilinear2d.vec and not is_float(x)
            return x, _WEIGHT ** -len(axes) if is_scaled else 1

        return replace_values(node, build, resize) if self.is_taken(node) else None
