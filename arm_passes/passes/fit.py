"""Pads or crops a tensor by amounts that vary with its size, in as few copies as the ranges allow."""

from torch.fx import Node

from arm_passes.passes.rewrite import Builder, operands, shape_of
from arm_passes.symbolic.ranges import Size, bounds, larger, settled
from arm_passes.upstream.arm import tosa

_MOST_SPARE = 64


def _padding_for(margin: Size) -> Size:
    lowest, highest = bounds(margin)
    if lowest >= 0:
        return settled(margin)
    # Padding by the most that is ever needed, then cropping, keeps Max out of the size expressions.
    return max(highest, 0) if highest <= _MOST_SPARE else larger(margin, 0)


def fit(build: Builder, x: Node, margins: dict[int, tuple[Size, Size]], value: float | None = 0) -> Node:
    """Adds (before, after) elements of ``value`` on the axes in ``margins``; removes them if negative.

    With no ``value``, no margin is positive at any size that the program takes, whatever the ranges say.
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
        x = build(tosa.PAD.default, x, padding, value=value)
    if not crops:
        return x
    if x.target == tosa.SLICE.default and isinstance(x.args[1], list):  # One copy does for both.
        x, earlier, _ = operands(x).values()
        starts = [start + offset for start, offset in zip(starts, earlier, strict=True)]
    return build(tosa.SLICE.default, x, starts, sizes)
