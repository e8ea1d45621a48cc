"""Rules for the operators that make tensors or move their elements."""

import math
from dataclasses import replace

import numpy as np
import torch

from arm_passes.buckets.padding.ranges import ANYTHING, FINITE, Range, hull, range_of
from arm_passes.buckets.padding.sizes import Leak, Refusal, Size, same, simplest, varies
from arm_passes.buckets.padding.values import (
    KEPT,
    Call,
    Factor,
    Region,
    Source,
    Spoiled,
    Value,
    aligned,
    combine,
    factors_of,
    filled,
    rule,
)

_FROM_THE_END = "it counts positions from the end of a padded axis"


@rule(
    "full full_like scalar_tensor arange empty empty_permuted empty_strided", sizes=("size", "stride", "end")
)
def _made(call: Call) -> Value:
    """Operators that create a tensor. The walk evaluates them and takes the bounds from the values."""
    if call.name != "full_like":
        return filled(call.shape, FINITE, call.dtype)
    bounds = range_of(torch.tensor(call.named["fill_value"]).to(call.dtype))
    return Value(call.input.layout, dict.fromkeys(call.input.ranges, bounds), call.dtype)


@rule("clone alias alias_copy detach lift_fresh_copy expand expand_copy", sizes=("size",))
def _copy(call: Call) -> Value:
    source = aligned(call.input, len(call.shape))
    return call.result([source], source.at)


@rule("repeat", sizes=("repeats",))
def _repeat(call: Call) -> Value | list[Value]:
    x, repeats = call.input, call.named["repeats"]
    if any(x.is_dynamic(axis) and not same(repeats[axis - x.rank], 1) for axis in range(x.rank)):
        raise Leak("it puts kept positions after padded ones")
    return _copy(call)


@rule("permute permute_copy")
def _permute(call: Call) -> Value:
    x = call.input
    source = Source(x, {axis % x.rank: place for place, axis in enumerate(call.named["dims"])})
    return call.result([source], source.at)


def _common_factor(size: Size) -> int:
    return int(np.gcd.reduce(size, axis=None))


@rule("view view_copy _unsafe_view squeeze squeeze_copy unsqueeze unsqueeze_copy", sizes=("size",))
def _view(call: Call) -> Value:
    """Distributes the factors of the input's axes, in order, over the axes of the result."""
    x = call.input
    if x.dtype != call.dtype:
        raise Leak("it reads the bytes of a padded tensor as another type")
    pending: list[tuple[Size, Factor | None]] = []
    for axis, factors in enumerate(x.layout):
        for at, size in enumerate(factors):
            fixed = _common_factor(size)
            if np.min(size) < 1:
                raise Leak("it reshapes a tensor that can be empty")
            if varies(size):
                pending.append((size // fixed, (axis, at)))
            if fixed > 1:
                pending.append((fixed, None))
    layout, places = [], {}
    for axis, missing in enumerate(call.shape):
        taken: list[Size] = []
        while not same(missing, 1):
            size, factor = pending.pop(0)
            part = size if factor else math.gcd(size, _common_factor(missing))
            if same(part, 1) or np.any(missing % part):
                raise Leak("it cuts an axis at positions that depend on the input's size")
            missing = missing // part
            if factor:
                places[factor] = (axis, len(taken))
            elif part < size:
                pending.insert(0, (size // part, None))
            # A fixed inner factor is merged with the one before it: kept positions still come first.
            taken.append(taken.pop() * part if taken and not factor else part)
        layout.append(tuple(taken or [1]))
    spoiled = {}
    for axis, each in x.spoiled.items():
        place = places[axis, 0][0]
        if not same(call.shape[place], x.size(axis)):
            raise Refusal(each.reason)
        spoiled[place] = each
    ranges = {frozenset(places[each] for each in region): bounds for region, bounds in x.ranges.items()}
    return Value(tuple(layout), ranges, call.dtype, spoiled)


def without_spoiled(x: Value, axes: list[int]) -> Value:
    """``x`` with no spoiled positions on ``axes``, for a rule that tracks those positions itself."""
    return replace(x, spoiled={axis: each for axis, each in x.spoiled.items() if axis not in axes})


def with_spoiled(result: Value, axis: int, count: Size, reason: str) -> Value:
    """``result``, in which the last ``count`` kept positions on ``axis`` differ between the two runs."""
    if (most := int(np.max(count))) <= 0:
        return result
    if not result.is_dynamic(axis):
        raise Refusal(reason)
    # In the padded run, those positions hold what the padded ones do.
    ranges = {each: hull([own, result.ranges[each | {(axis, 0)}]]) for each, own in result.ranges.items()}
    return replace(result, ranges=ranges, spoiled={**result.spoiled, axis: Spoiled(most, reason)})


def _cut(x: Value, axis: int, start: Size, step: int, shape: list[Size]) -> Value:
    """The positions of ``x`` from ``start`` on, as many as ``shape`` has room for."""
    size, count = x.size(axis), shape[axis]
    if varies(simplest(start)):
        raise Leak(_FROM_THE_END)
    source = aligned(without_spoiled(x, [axis]), x.rank, [axis])
    reaches_padding = x.is_dynamic(axis) and bool(np.all(start + count * step >= size))

    def bounds(region: Region) -> Range:
        if (axis, 0) not in region:
            return source.at(region)
        return hull(source.tails(region)) if reaches_padding else source.whole(region)

    result = combine(shape, x.dtype, [source], bounds)
    if spoiled := x.spoiled.get(axis):
        sound = np.maximum(-((start - size + spoiled.count) // step), 0)
        return with_spoiled(result, axis, count - sound, spoiled.reason)
    return result


def _position(index: Size, size: Size) -> Size:
    return np.where(index < 0, np.maximum(index + size, 0), index)


@rule("slice slice_copy", sizes=("start", "end"))
def _slice(call: Call) -> Value:
    x, axis, start = call.input, call.axis(), call.named["start"]
    if len(x.layout[axis]) > 1 and same(call.shape[axis], math.prod(x.layout[axis])):
        return x
    start = _position(0 if start is None else start, x.size(axis))
    return _cut(x, axis, start, call.named["step"], list(call.shape))


@rule("select select_copy")
def _select(call: Call) -> Value | list[Value]:
    x, axis = call.input, call.axis()
    shape = [*call.shape[:axis], 1, *call.shape[axis:]]
    return _view(replace(call, args=[_cut(x, axis, _position(call.named["index"], x.size(axis)), 1, shape)]))


@rule("split_with_sizes split_with_sizes_copy", sizes=("split_sizes",))
def _split(call: Call) -> list[Value]:
    axis, sizes = call.axis(), call.named["split_sizes"]
    return [
        _cut(call.input, axis, sum(sizes[:at]), 1, [*call.shape[:axis], size, *call.shape[axis + 1 :]])
        for at, size in enumerate(sizes)
    ]


@rule("cat")
def _cat(call: Call) -> Value:
    rank = len(call.shape)
    axis = call.named["dim"] % rank
    *first, last = (each for each in call.args[0] if each.rank == rank)  # cat skips empty vectors.
    if any(each.is_dynamic(axis) for each in first):
        raise Leak("it puts kept positions after padded ones")
    last.size(axis)
    sources = [aligned(without_spoiled(each, [axis]), rank, [axis]) for each in (*first, last)]
    result = call.result(
        sources,
        lambda region: hull(
            sources[-1].tails(region) if (axis, 0) in region else [each.at(region) for each in sources]
        ),
    )
    spoiled = last.spoiled.get(axis)
    return with_spoiled(result, axis, spoiled.count, spoiled.reason) if spoiled else result


@rule("constant_pad_nd", sizes=("pad",))
@rule(
    "reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d"
)
def _pad(call: Call) -> Value:
    x, amounts = call.input, call.args[1]
    fill = Range(call.named["value"], call.named["value"]) if "value" in call.named else None
    for at, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        axis = x.rank - 1 - at
        if not (same(before, 0) and same(after, 0)):
            x = _pad_axis(call, x, axis, before, after, fill)
    return x


def _pad_axis(call: Call, x: Value, axis: int, before: Size, after: Size, fill: Range | None) -> Value:
    size, spoiled = x.size(axis), x.spoiled.get(axis)
    if varies(before):
        raise Leak("it shifts positions by an amount that depends on the input's size")
    if spoiled and not fill:
        raise Refusal(spoiled.reason)
    source = aligned(without_spoiled(x, [axis]), x.rank, [axis])

    def bounds(region: Region) -> Range:
        if (axis, 0) in region and fill and varies(size) and np.min(after) >= 0:
            return hull([*source.tails(region), fill] if np.max(after) > 0 else source.tails(region))
        own = source.whole(region) if (axis, 0) in region else source.at(region)
        return hull([own, fill or own])

    shape = [math.prod(each) for each in x.layout]
    result = combine([*shape[:axis], call.shape[axis], *shape[axis + 1 :]], x.dtype, [source], bounds)
    if spoiled:
        return with_spoiled(result, axis, spoiled.count + after, spoiled.reason)
    if not varies(size) or x.padded_on(axis) == fill:
        return result
    return with_spoiled(
        result, axis, after, f"{call.where}: what it appends differs from the padded positions"
    )


@rule("slice_scatter select_scatter")
def _scatter(call: Call) -> Value:
    x, update, axis = call.input, call.args[1], call.axis()
    if update.rank < x.rank:
        places = {each: each + (each >= axis) for each in range(update.rank)}
    else:
        places = {each: each for each in range(x.rank)}
    if x.is_dynamic(axis) and not (update.rank == x.rank and same(update.size(axis), x.size(axis))):
        raise Leak("it writes into a part of a padded axis")
    sources = [aligned(x, x.rank), Source(update, places)]
    if update.rank == x.rank and update.is_dynamic(axis) and not x.is_dynamic(axis):
        raise Leak("it writes padded positions into a tensor of fixed size")
    return call.result(sources, lambda region: hull(each.at(region) for each in sources))


@rule("copy")
def _overwrite(call: Call) -> Value:
    source = aligned(call.args[1], len(call.shape))
    return call.result([source], source.at if source.value.dtype == call.dtype else lambda region: ANYTHING)


def _looked_up(call: Call, table: Value, indices: dict[int, Source], through: dict[int, int]) -> Value:
    """``indices`` choose positions on some axes of ``table``. Its other axes go ``through`` to the result."""
    for axis, each in indices.items():
        size = np.max(math.prod(table.layout[axis]))
        least = -size if call.name == "index" else 0
        if any(bounds.high < least or bounds.low >= size for bounds in each.value.ranges.values()):
            raise Leak("the index at a padded position is out of range")
    for axis in filter(table.is_dynamic, indices):
        index, size = indices[axis].value, table.size(axis)
        # An index that the unpadded run accepts names a kept position, unless it counts from the end.
        if index.ranges[KEPT].low < 0:
            raise Leak(_FROM_THE_END)
        along = [each for each, _ in factors_of(index.layout)]
        if index.constant is not None and len(along) == 1 and same(index.size(along[0]), size):
            place = indices[axis].axes[along[0]]
            is_identity = index.constant.flatten().tolist() == list(range(size.max()))
            if is_identity and place not in through.values():
                through = {**through, axis: place}
    source = Source(table, through)
    return call.result([source, *indices.values()], source.whole)


@rule("embedding")
def _embedding(call: Call) -> Value:
    index = call.args[1]
    return _looked_up(call, call.input, {0: aligned(index, index.rank)}, {1: index.rank})


@rule("index_select")
def _index_select(call: Call) -> Value:
    x, axis, index = call.input, call.axis(), call.named["index"]
    indices = {axis: Source(index, dict.fromkeys(range(index.rank), axis))}
    return _looked_up(call, x, indices, dict(aligned(x, x.rank, [axis]).axes))


@rule("gather")
def _gather(call: Call) -> Value:
    x, axis, index = call.input, call.axis(), call.named["index"]
    return _looked_up(call, x, {axis: aligned(index, x.rank)}, dict(aligned(x, x.rank, [axis]).axes))


@rule("index")
def _index(call: Call) -> Value:
    x = call.input
    given = {axis: each for axis, each in enumerate(call.args[1]) if each is not None}
    if any(each.dtype in (torch.bool, torch.uint8) for each in given.values()):
        raise Leak("it selects by a mask")
    rank = max(each.rank for each in given.values())
    start = min(given) if max(given) - min(given) + 1 == len(given) else 0
    others = [axis for axis in range(x.rank) if axis not in given]
    through = {axis: at if at < start else at + rank for at, axis in enumerate(others)}
    return _looked_up(call, x, {axis: aligned(each, start + rank) for axis, each in given.items()}, through)
