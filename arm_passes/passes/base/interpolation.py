"""What TOSA's 16-bit ``TABLE`` makes of a function: it draws straight lines between 513 knots."""

from typing import Any

import torch
from torch.fx import Node

from arm_passes.upstream.arm import aten_op

HALF, SEGMENT = 2**15, 128
_MOST_STEPS = 1.5


def codes() -> torch.Tensor:
    """Every int16 from the lowest up, and one more for the last knot."""
    return torch.arange(-HALF, HALF + 1)


def evaluate(node: Node, inputs: torch.Tensor) -> torch.Tensor:
    """The elementwise operator of ``node``, on real ``inputs``."""
    function: Any = aten_op(node.target)
    return function(inputs, *node.args[1:], **node.kwargs)


def rounded(real: torch.Tensor, step: float, zero_point: int, least: int, most: int) -> torch.Tensor:
    """``real`` in whole steps, as floats. A NaN stays."""
    return ((real * (1 / step)).round() + zero_point).clamp(least, most)


def misses(exact: torch.Tensor) -> torch.Tensor:
    """The positions in ``exact``, the results for all ``codes``, at which the lines are too far off."""
    knots, share = exact[::SEGMENT, None].nan_to_num(0), torch.arange(SEGMENT) / SEGMENT
    lines = torch.lerp(knots[:-1], knots[1:], share)
    is_off = (lines - exact[:-1].view(-1, SEGMENT)).abs() > _MOST_STEPS
    is_too_steep = knots.diff(dim=0).abs() >= HALF  # TOSA holds a slope in 16 bits.
    return (is_off | is_too_steep).flatten().nonzero().flatten()
