"""Rules for elementwise operators, reductions, softmax, norms and matrix products."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from arm_passes.buckets.padding.ranges import (
    ANYTHING,
    HUGE,
    MASKED,
    ZERO,
    Operand,
    Range,
    elementwise,
    hull,
    unknown,
)
from arm_passes.buckets.padding.sizes import Leak
from arm_passes.buckets.padding.stand_ins import is_stand_in
from arm_passes.buckets.padding.values import (
    KEPT,
    Call,
    Region,
    Source,
    Value,
    aligned,
    regions_of,
    rule,
    same_factors,
)

_UNDERFLOW = 104  # exp(-104) is zero in float32.
_UNMASKED = "it runs over a padded axis, and the padded positions are not masked out"


def pointwise(call: Call) -> Value:
    given = [each for each in (*call.args, *call.kwargs.values()) if isinstance(each, Value)]
    sources = {id(each): aligned(each, len(call.shape)) for each in given}
    is_square = call.name == "mul" and call.args[0] is call.args[1]

    def bounds(region: Region) -> Range:
        def operand(each: Any) -> Any:
            return Operand(sources[id(each)].at(region), each.dtype) if isinstance(each, Value) else each

        args, kwargs = [*map(operand, call.args)], {name: operand(each) for name, each in call.kwargs.items()}
        found = elementwise(call.name, call.target, args, kwargs, call.dtype)
        if is_square and call.dtype.is_floating_point:
            return found._replace(low=max(found.low, 0))
        if call.name in ("add", "sub") and not call.kwargs and found.high < math.inf:
            return _still_masked(call, [sources.get(id(each)) for each in call.args[:2]], region, found)
        return found

    return call.result(list(sources.values()), bounds)


def _still_masked(call: Call, terms: list[Source | None], region: Region, total: Range) -> Range:
    """A masked score stays masked when a score of unknown size is added to it."""
    for at, term in enumerate(terms):
        if term and total.high > MASKED:
            here, kept = (term.at(each) for each in (region, KEPT))
            if at and call.name == "sub":
                here, kept = here.negated(), kept.negated()
            if here.high <= MASKED < kept.high:
                return total._replace(low=min(total.low, here.high), high=here.high)
    return total


def _reduced(call: Call) -> Source:
    """The input of a reduction. Without ``dim``, it is reduced along every axis."""
    x, dims = call.input, call.named.get("dim")
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    axes = {each % max(x.rank, 1) for each in listed}
    others = [axis for axis in range(x.rank) if axis not in axes]
    keeps_rank = len(call.shape) == x.rank
    return Source(x, {axis: axis if keeps_rank else at for at, axis in enumerate(others)})


def _unmasked(call: Call, source: Source) -> Source:
    """For a reduction along a padded axis, the operand as it is where no mask hides a position."""
    return replace(source, value=call.unmasked) if source.consumed else source


@rule("sum")
def _sum(call: Call) -> Value:
    source = _reduced(call)
    if any(each != ZERO for each in source.tails(KEPT)):
        raise Leak("it sums over a padded axis, and the padded positions are not zero")

    def bounds(region: Region) -> Range:
        terms, least = source.whole(region), _unmasked(call, source).at(region).low
        if not terms.is_finite:
            return ANYTHING
        return Range(max(least, 0) if terms.low >= 0 else -HUGE, 0 if terms.high <= 0 else HUGE)

    return call.result([source], bounds)


def _is_below(tail: Range, unmasked: Range, margin: float) -> bool:
    """Whether ``tail`` lies at least ``margin`` below the largest kept value of its row."""
    is_masked = tail.high <= MASKED < unmasked.high
    return not tail.nan and (tail.high <= unmasked.low - margin or is_masked)


@rule("amax amin max min argmax argmin any")
def _extreme(call: Call) -> Value | list[Value]:
    if isinstance(call.named.get("other"), Value):
        return pointwise(call)
    source = _reduced(call)
    unmasked = _unmasked(call, source)
    if call.name == "any" and call.input.dtype != call.dtype and source.consumed:
        raise Leak(_UNMASKED)

    def signed(bounds: Range) -> Range:
        return bounds.negated() if "min" in call.name else bounds

    if source.consumed and is_stand_in(call.node):
        end = signed(call.input.everywhere).high
        return call.result([source], lambda region: signed(Range(end, end)))
    if not all(_is_below(signed(each), signed(unmasked.at(KEPT)), 0) for each in source.tails(KEPT)):
        raise Leak("a padded position can be the one that it picks")

    def bounds(region: Region) -> Range:
        whole = signed(source.whole(region))
        return signed(whole._replace(low=min(signed(unmasked.at(region)).low, whole.high)))

    places = call.result([source], lambda region: Range(0, HUGE))
    if call.name.startswith("arg") or (call.name == "any" and call.input.dtype != call.dtype):
        return places
    return [call.result([source], bounds), places]


@rule("_softmax _safe_softmax _log_softmax")
def _softmax(call: Call) -> Value:
    x, axis = call.input, call.axis()
    row, own = aligned(x, x.rank, [axis]), aligned(x, x.rank)
    unmasked = _unmasked(call, row)
    if not all(_is_below(each, unmasked.at(KEPT), _UNDERFLOW) for each in row.tails(KEPT)):
        raise Leak(_UNMASKED)

    def bounds(region: Region) -> Range:
        whole, best = row.whole(region), unmasked.at(region)
        # A row of nothing but minus infinity gives NaN, except in the softmax that attention uses.
        can_be_empty = best.low == -math.inf and call.name != "_safe_softmax" and region - set(row.consumed)
        if whole.nan or whole.high == math.inf or can_be_empty:
            return ANYTHING
        if call.name == "_log_softmax":
            return Range(-HUGE if whole.is_finite else -math.inf, 0)
        return ZERO if _is_below(own.at(region), best, _UNDERFLOW) else Range(0, 1)

    return call.result([row, own], bounds)


@rule("cumsum cumprod")
def _running(call: Call) -> Value:
    x, axis = call.input, call.axis()
    x.size(axis)
    row = aligned(x, x.rank, [axis])

    def bounds(region: Region) -> Range:
        terms = row.whole(region)
        return Range(0, HUGE) if terms.is_finite and terms.low >= 0 else unknown([terms])

    return call.result([aligned(x, x.rank)], bounds)


@rule(
    "mean var prod linalg_vector_norm flip sort topk native_layer_norm native_group_norm", sizes=("N", "HxW")
)
@rule("_native_batch_norm_legit_no_training _adaptive_avg_pool2d")
def _along_fixed_axes(call: Call) -> Value | list[Value]:
    """These treat each position of the other axes alone, and are safe if their own axes are not padded."""
    x, name = call.input, call.name
    worked_on = {
        "native_layer_norm": range(x.rank - len(call.named.get("normalized_shape", ())), x.rank),
        "native_group_norm": range(1, x.rank),
        "_native_batch_norm_legit_no_training": [1],
        "_adaptive_avg_pool2d": range(x.rank - 2, x.rank),
        "flip": [each % max(x.rank, 1) for each in call.named.get("dims", ())],
    }
    source = aligned(x, x.rank, worked_on[name]) if name in worked_on else _reduced(call)
    others = [each for each in call.args[1:] if isinstance(each, Value)]
    if source.consumed or any(len(each.ranges) > 1 for each in others):
        raise Leak("it mixes padded positions into kept ones")

    def bounds(region: Region) -> Range:
        own = source.at(region)
        if name in ("mean", "flip", "sort", "topk", "_adaptive_avg_pool2d"):
            return own if own.is_finite else ANYTHING
        if name in ("var", "linalg_vector_norm") and own.is_finite:
            return Range(0, HUGE)
        return ANYTHING if call.named.get("eps") == 0 else unknown([own, *(x.everywhere for x in others)])

    result = call.result([source], bounds)
    return (
        [result, call.result([source], lambda region: Range(0, HUGE))] if name in ("sort", "topk") else result
    )


@rule("mm bmm addmm")
def _product(call: Call) -> Value:
    *added, first, second = (each for each in call.args if isinstance(each, Value))
    rank = first.rank
    left, right = aligned(first, rank, [rank - 1]), aligned(second, rank, [rank - 2])
    if not same_factors(first.layout[-1], second.layout[-2]):
        raise Leak("its operands are padded at different positions")
    for padded in filter(None, regions_of(left.consumed)):
        terms = left.at(KEPT, padded), right.at(KEPT, frozenset((rank - 2, at) for _, at in padded))
        if ZERO not in terms:
            raise Leak("it sums over a padded axis, and the padded positions are not zero")
        if not all(each.is_finite for each in terms):
            raise Leak("it multiplies zero by padded positions that can be infinite or NaN")
    length = int(np.max(math.prod(first.layout[-1])))
    biases = [aligned(each, rank) for each in added]

    def bounds(region: Region) -> Range:
        terms = left.whole(region), right.whole(region)
        product = ANYTHING
        if hull(terms).is_finite:
            most = length * math.prod(max(-each.low, each.high) for each in terms)
            product = Range(-most, most)
        return unknown([product, biases[0].at(region)]) if biases else product

    return call.result([left, right, *biases], bounds)
