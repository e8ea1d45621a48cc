"""What is known about a tensor when a run on padded inputs is compared with the run on the inputs alone.

The two runs agree on the *kept* positions, which are the first ones on each dynamic axis. The other positions
are *padded*. A *region* is the set of axes on which a position is padded, and each region has bounds on its
values. For attention scores, those are: all kept, query padded, key padded, and both padded.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from arm_passes.buckets.padding.ranges import Range, hull, range_of
from arm_passes.buckets.padding.sizes import Leak, Refusal, Size, same, simplest, varies
from arm_passes.model.graphs import operator_name

# A reshape can merge axes, as from [batch, time] to [batch * time]. An axis is therefore a product of
# factors, outermost first. A factor is named by its axis and its place among that axis's factors.
Layout = tuple[tuple[Size, ...], ...]
Factor = tuple[int, int]
Region = frozenset[Factor]
KEPT: Region = frozenset()


@dataclass(frozen=True)
class Spoiled:
    """Up to ``count`` of the last kept positions differ between the runs, which is safe only if cut off."""

    count: int
    reason: str


@dataclass(frozen=True)
class Value:
    """``constant`` is the tensor at the largest sizes, if no input's values go into it."""

    layout: Layout
    ranges: dict[Region, Range]
    dtype: torch.dtype
    spoiled: dict[int, Spoiled] = field(default_factory=dict)
    constant: torch.Tensor | None = None

    @property
    def rank(self) -> int:
        return len(self.layout)

    @property
    def everywhere(self) -> Range:
        return hull(self.ranges.values())

    def is_dynamic(self, axis: int) -> bool:
        return any(map(varies, self.layout[axis]))

    def size(self, axis: int) -> Size:
        """The size of an axis whose kept positions come first."""
        if len(self.layout[axis]) > 1:
            raise Leak("it works along an axis on which a reshape has put padded positions between kept ones")
        return self.layout[axis][0]

    def padded_on(self, axis: int) -> Range:
        """Bounds on the positions that are padded on ``axis`` alone."""
        return self.ranges[frozenset({(axis, 0)})]


def factors_of(layout: Layout, axes: Iterable[int] | None = None) -> list[Factor]:
    """The dynamic factors of ``axes``, or of all."""
    axes = range(len(layout)) if axes is None else axes
    return [(axis, at) for axis in axes for at, size in enumerate(layout[axis]) if varies(size)]


def regions_of(factors: Sequence[Factor]) -> Iterator[Region]:
    """Each subset of ``factors``, the empty one first."""
    for count in range(len(factors) + 1):
        yield from map(frozenset, itertools.combinations(factors, count))


def filled(shape: Sequence[Size], bounds: Range, dtype: torch.dtype) -> Value:
    layout = tuple((size,) for size in shape)
    return Value(layout, dict.fromkeys(regions_of(factors_of(layout)), bounds), dtype)


@dataclass(frozen=True)
class Source:
    """An operand. ``axes`` maps each axis that goes through the operator to its place in the result."""

    value: Value
    axes: Mapping[int, int]

    @property
    def consumed(self) -> list[Factor]:
        """The dynamic factors along which the operator works."""
        return factors_of(self.value.layout, (a for a in range(self.value.rank) if a not in self.axes))

    def at(self, region: Region, padded: Region = KEPT) -> Range:
        """Bounds on the elements that feed ``region`` of the result.

        ``padded`` names those of the consumed factors on which the elements are padded.
        """
        own = (each for each in factors_of(self.value.layout, self.axes) if self._place(each) in region)
        return self.value.ranges[padded.union(own)]

    def tails(self, region: Region) -> list[Range]:
        """The bounds of ``at``, for each non-empty set of consumed factors that can be padded."""
        return [self.at(region, each) for each in regions_of(self.consumed) if each]

    def whole(self, region: Region) -> Range:
        return hull([self.at(region), *self.tails(region)])

    def _place(self, factor: Factor) -> Factor:
        return self.axes[factor[0]], factor[1]


def aligned(value: Value, rank: int, without: Iterable[int] = ()) -> Source:
    """``value`` as it is broadcast to ``rank`` axes. The operator works along the axes ``without``."""
    without = set(without)
    return Source(value, {a: a + rank - value.rank for a in range(value.rank) if a not in without})


def same_factors(left: Sequence[Size], right: Sequence[Size]) -> bool:
    return len(left) == len(right) and all(map(same, left, right))


def combine(
    shape: Sequence[Size], dtype: torch.dtype, sources: Sequence[Source], bounds: Callable[[Region], Range]
) -> Value:
    """The result of an operator, whose ``bounds`` are asked for each region."""
    found: dict[int, tuple[Size, ...]] = {}
    spoiled: dict[int, Spoiled] = {}
    for source in sources:
        for axis, place in source.axes.items():
            factors = source.value.layout[axis]
            if source.value.is_dynamic(axis) and not same_factors(found.setdefault(place, factors), factors):
                raise Leak("its operands are padded at different positions")
        for axis, each in source.value.spoiled.items():
            if axis not in source.axes:
                raise Refusal(each.reason)
            place = source.axes[axis]
            spoiled[place] = max(each, spoiled.get(place, each), key=lambda each: each.count)
    if not all(same(math.prod(factors), shape[place]) for place, factors in found.items()):
        raise Leak("it changes the size of a padded axis")
    layout = tuple(found.get(axis, (size,)) for axis, size in enumerate(shape))
    return Value(
        layout, {region: bounds(region) for region in regions_of(factors_of(layout))}, dtype, spoiled
    )


def constant_ranges(value: Value, unmasked: bool) -> dict[Region, Range]:
    """Bounds read from ``value.constant``.

    Of two axes that grow together, a padded position lies beyond a kept one. That is how a causal mask is
    seen to hide padded keys. If ``unmasked`` is set, the diagonal stands for such a pair's kept positions.
    """
    tensor, factors = value.constant, factors_of(value.layout)
    assert tensor is not None
    if not factors:
        return {KEPT: range_of(tensor)}
    if any(len(each) > 1 for each in value.layout):
        return value.ranges
    sizes = {each: value.size(each[0]) for each in factors}
    places: dict[Factor, Any] = {
        each: torch.arange(-tensor.shape[each[0]], 0).view(-1, *[1] * (value.rank - 1 - each[0]))
        for each in factors
    }  # Counted from the end, so that they can be compared between axes whose sizes differ by a constant.
    pairs = [
        (a, b) for a, b in itertools.permutations(factors, 2) if not varies(simplest(sizes[a] - sizes[b]))
    ]
    ranges = {}
    for region in regions_of(factors):
        chosen = torch.tensor(True)
        for each in region:
            chosen = chosen & (places[each] >= int(sizes[each].min() - sizes[each].max()))
        for a, b in pairs:
            if a in region and b not in region:
                chosen = chosen & (places[a] > places[b])
            elif unmasked and a not in region and b not in region:
                chosen = chosen & (places[a] == places[b])
        ranges[region] = range_of(tensor.masked_select(chosen))
    return ranges


def place_of(node: fx.Node) -> str:
    """The opening of a reason, which names the operator and its module."""
    modules = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values() if path]
    return f"padding leaks at {operator_name(node)}" + (f" in {modules[-1]}" if modules else "")


@dataclass(frozen=True)
class Call:
    """An operator as a rule sees it: tensors are ``Value`` and sizes are ``Size``.

    ``shape`` and ``dtype`` are those of its first result. ``unmasked`` is its first operand as it would be if
    the masks dropped no kept position; each row is taken to have at least one position like that.
    """

    name: str
    target: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    named: Mapping[str, Any]
    shape: Sequence[Size]
    dtype: torch.dtype
    unmasked: Any
    node: fx.Node

    @property
    def where(self) -> str:
        return place_of(self.node)

    @property
    def input(self) -> Value:
        return self.args[0]

    def axis(self, name: str = "dim") -> int:
        return self.named[name] % max(self.input.rank, 1)

    def result(self, sources: Sequence[Source], bounds: Callable[[Region], Range]) -> Value:
        return combine(self.shape, self.dtype, sources, bounds)


Rule = Callable[[Call], Value | list[Value]]
RULES: dict[str, tuple[Rule, tuple[str, ...]]] = {}


def rule(names: str, sizes: tuple[str, ...] = ()) -> Callable[[Rule], Rule]:
    """Registers a rule for the operators ``names``. Of their arguments, only ``sizes`` may be dynamic."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), (function, sizes)))
        return function

    return register
