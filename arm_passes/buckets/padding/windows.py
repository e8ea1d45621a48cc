"""Rules for convolutions, pools and other operators that slide a window along an axis."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arm_passes.buckets.padding.moves import with_spoiled, without_spoiled
from arm_passes.buckets.padding.ranges import ZERO, Range, hull, unknown
from arm_passes.buckets.padding.sizes import Leak, Size, same, varies
from arm_passes.buckets.padding.values import KEPT, Call, Source, Value, rule

# Given a spatial axis and a count n, returns how many outputs depend on the first n inputs only.
Covered = Callable[[int, Size], Size]


def _of_axis(call: Call, name: str, at: int, default: Any = 1) -> Any:
    given = call.named.get(name) or [default]
    return given[at % len(given)]


def _slide(
    call: Call,
    axes: Sequence[int],
    covered: Covered,
    harmless: Range | None,
    bounds: Callable[[Range], Range],
) -> Value:
    """A window may reach past the kept positions only if the values there are within ``harmless``."""
    x = call.input
    source = Source(without_spoiled(x, list(axes)), {a: a for a in range(x.rank) if a not in axes})
    result = call.result([source], lambda region: bounds(source.whole(region)))
    is_harmless = harmless and all(hull([each, harmless]) == harmless for each in source.tails(KEPT))
    for at, axis in enumerate(axes):
        if not varies(size := x.size(axis)):
            continue
        if spoiled := x.spoiled.get(axis):
            count = call.shape[axis] - covered(at, size - spoiled.count)
            result = with_spoiled(result, axis, count, spoiled.reason)
        elif not is_harmless:
            reason = f"{call.where}: its last windows read padded positions in place of its own border"
            result = with_spoiled(result, axis, call.shape[axis] - covered(at, size), reason)
    return result


def _windows(call: Call, kernel: Sequence[int], stride: Sequence[int]) -> Covered:
    def covered(at: int, count: Size) -> Size:
        span = _of_axis(call, "dilation", at) * (kernel[at % len(kernel)] - 1) + 1
        return (count + _of_axis(call, "padding", at, 0) - span) // stride[at % len(stride)] + 1

    return covered


@rule("convolution")
def _convolution(call: Call) -> Value:
    x, weight, bias = call.args[:3]
    parameters = [each for each in (weight, bias) if each]
    if x.is_dynamic(1) or any(len(each.ranges) > 1 for each in parameters):
        raise Leak("its channels or its weights are padded")

    def transposed(at: int, count: Size) -> Size:
        return count * _of_axis(call, "stride", at) - _of_axis(call, "padding", at, 0)

    kernel = [weight.size(axis) for axis in range(2, weight.rank)]
    covered = transposed if call.named["transposed"] else _windows(call, kernel, call.named["stride"])
    others = [each.everywhere for each in parameters]
    return _slide(call, range(2, x.rank), covered, ZERO, lambda bounds: unknown([bounds, *others]))


@rule("max_pool2d_with_indices max_pool3d_with_indices avg_pool2d avg_pool3d")
def _pool(call: Call) -> Value:
    x, kernel = call.input, call.named["kernel_size"]
    axes = range(x.rank - (3 if "3d" in call.name else 2), x.rank)
    covered = _windows(call, kernel, call.named["stride"] or kernel)
    if call.name.startswith("max"):
        return _slide(call, axes, covered, Range(-np.inf, x.ranges[KEPT].low), lambda bounds: bounds)
    divides_alike = call.named["count_include_pad"] and not call.named["ceil_mode"]
    return _slide(call, axes, covered, ZERO if divides_alike else None, lambda bounds: unknown([bounds]))


@rule("unfold")
def _unfold(call: Call) -> Value:
    covered = _windows(call, [call.named["size"]], [call.named["step"]])
    return _slide(call, [call.axis("dimension")], covered, None, lambda bounds: bounds)


@rule("upsample_nearest1d upsample_nearest2d upsample_nearest3d", sizes=("output_size",))
def _upsample(call: Call) -> Value:
    x, axes = call.input, range(2, call.input.rank)
    factors = [int(np.max(call.shape[axis]) // np.max(x.size(axis))) for axis in axes]
    scales = call.named.get("scale_factors") or factors
    for axis, factor, scale in zip(axes, factors, scales, strict=True):
        is_whole = scale == factor and same(x.size(axis) * factor, call.shape[axis])
        if (x.is_dynamic(axis) or varies(call.shape[axis])) and not is_whole:
            raise Leak("it resizes by a factor that is not a fixed whole number")
    return _slide(call, axes, lambda at, count: count * factors[at], None, lambda bounds: bounds)
