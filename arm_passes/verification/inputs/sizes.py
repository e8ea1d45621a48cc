"""Chooses the sizes most likely to show a fault, and shrinks a size that shows one."""

import itertools
import math
import random
from collections.abc import Callable, Iterator
from typing import Any

import sympy
import torch
from torch import fx
from torch.export import ExportedProgram

from arm_passes.model.shapes import format_shapes
from arm_passes.model.sizes import Sizes, SizeSpace, expression, value_at
from arm_passes.symbolic.raw import all_nodes
from arm_passes.upstream.torch_private import schema_of

_SCAN = 512  # How many sizes of one symbol are searched, without running the model.
_GROWTH = 16  # how far past the limit for inputs an intermediate tensor may grow


def _strided_axes(node: fx.Node) -> Iterator[tuple[sympy.Expr, int]]:
    """The size of each axis that ``node`` steps over, with the step."""
    schema = schema_of(node.target)
    source = node.args[0].meta.get("val") if node.args and isinstance(node.args[0], fx.Node) else None
    if schema is None or not isinstance(source, torch.Tensor) or not source.dim():
        return
    names = (each.name for each in schema.arguments)
    given: dict[str, Any] = {**dict(zip(names, node.args, strict=False)), **node.kwargs}
    if isinstance(given.get("step"), int):
        yield expression(source.shape[given.get("dim", given.get("dimension", 0))]), given["step"]
    elif "conv" in schema.name or "pool" in schema.name:
        strides = given.get("stride") or given.get("kernel_size") or []
        strides = [strides] if isinstance(strides, int) else strides
        axes = source.shape[-max(len(strides), source.dim() - 2) :]
        yield from zip(map(expression, reversed(axes)), itertools.cycle(reversed(strides)), strict=False)


def _remainder_sizes(program: ExportedProgram, space: SizeSpace, top: Sizes) -> list[Sizes]:
    """Few sizes that together give every strided operator every remainder of its stride."""
    axes = {axis for node in all_nodes(program.graph_module) for axis in _strided_axes(node)}
    columns: dict[sympy.Symbol, list[int]] = {}
    for symbol, (low, _) in space.ranges.items():
        own = [
            (expr, step)
            for expr, step in axes
            if isinstance(step, int) and step > 1 and {symbol} <= expr.free_symbols <= set(top)
        ]
        seen: set[tuple[int, int]] = set()
        for size in range(low, min(top[symbol], low + _SCAN) + 1):
            if len(seen) == sum(step for _, step in own):
                break
            sizes = {**space.example, symbol: size}
            found = {(index, value_at(expr, sizes) % step) for index, (expr, step) in enumerate(own)}
            if found - seen and space.admits(sizes):
                seen |= found
                columns.setdefault(symbol, []).append(size)
    # Each symbol starts at another place in its column, so that height and width differ.
    return [
        {**space.example, **{s: each[(row + i) % len(each)] for i, (s, each) in enumerate(columns.items())}}
        for row in range(max(map(len, columns.values()), default=0))
    ]


def size_limit(program: ExportedProgram, space: SizeSpace, limit: int) -> Callable[[Sizes], bool]:
    """A test of whether sizes are small enough to run, if no input may have more than ``limit`` elements."""
    values = (node.meta.get("val") for node in all_nodes(program.graph_module))
    volumes = {
        sympy.Mul(*map(expression, each.shape)) for each in values if torch.is_tensor(each) and each.dim()
    }
    volumes = {each for each in volumes if each.free_symbols and each.free_symbols <= set(space.ranges)}

    def fits(sizes: Sizes) -> bool:
        return space.elements(sizes) <= limit and all(value_at(v, sizes) <= _GROWTH * limit for v in volumes)

    return fits


def _runnable_top(program: ExportedProgram, space: SizeSpace, limit: int, notes: list[str]) -> Sizes:
    example = space.example
    top = {
        s: max(4 * example[s], low + 16) if high is None else high for s, (low, high) in space.ranges.items()
    }
    fits = size_limit(program, space, limit)

    def capped(extra: int) -> Sizes:
        return {symbol: min(size, example[symbol] + extra) for symbol, size in top.items()}

    if not fits(top):
        good, bad = 0, max(top.values())
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if fits(capped(middle)) else (good, middle)
        top = capped(good)
        reached = format_shapes(space.shapes(top))
        notes.append(f"The range is too large to run at its top; sizes stop at {reached} (--max-elements).")
    elif any(high is None for _, high in space.ranges.values()):
        notes.append(f"A dimension has no maximum; sizes stop at {format_shapes(space.shapes(top))}.")
    return top


def _nearest(space: SizeSpace, start: Sizes, direction: int) -> Sizes:
    """``start``, or if export assumed otherwise, the closest sizes on the way to the example."""
    if space.admits(start):
        return start
    sizes = dict(space.example)
    for symbol, end in start.items():
        path = itertools.islice(range(end, sizes[symbol], direction), _SCAN)
        sizes[symbol] = next((each for each in path if space.admits({**sizes, symbol: each})), sizes[symbol])
    return sizes


def choose_sizes(
    program: ExportedProgram, space: SizeSpace, budget: int, seed: int, limit: int
) -> tuple[list[tuple[Sizes, str]], list[str]]:
    """At most ``budget`` distinct sizes, each with why it was chosen, and notes on what they leave out."""
    notes: list[str] = []
    if not space.ranges or not budget:
        return [(space.example, "example")][:budget], notes
    top = _nearest(space, _runnable_top(program, space, limit, notes), -1)
    low = _nearest(space, space.smallest, 1)
    remainders = _remainder_sizes(program, space, top)
    planned = [(low, "smallest"), (top, "largest"), *((each, "stride remainder") for each in remainders)]
    planned.append((space.example, "example"))
    planned += [({**low, symbol: top[symbol]}, "unequal") for symbol in top]
    generator = random.Random(seed)
    drawn = (({s: generator.randint(low[s], top[s]) for s in top}, "random") for _ in range(50 * budget))

    chosen: dict[tuple[int, ...], tuple[Sizes, str]] = {}
    for sizes, why in itertools.chain(planned, drawn):
        if len(chosen) == min(budget, math.prod(top[s] - low[s] + 1 for s in top)):
            break
        key = tuple(sizes[symbol] for symbol in top)
        if key not in chosen and space.admits(sizes):
            chosen[key] = (sizes, why)
    needed = {tuple(sizes[symbol] for symbol in top) for sizes in (low, top, *remainders)}
    if len(needed) > budget:
        notes.append(f"Both ends of the range and every stride remainder take --trials {len(needed)}.")
    return list(chosen.values()), notes


def shrink(space: SizeSpace, sizes: Sizes, fails: Callable[[Sizes], bool], budget: int = 48) -> Sizes:
    """Smaller sizes that still fail, found in at most ``budget`` runs.

    Faults tend to depend on a remainder or on a threshold, so each symbol in turn tries the bottom of its
    range one by one, and then bisects.
    """
    verdicts: dict[tuple[int, ...], bool] = {}

    def failing(candidate: Sizes) -> bool:
        key = tuple(candidate[symbol] for symbol in space.ranges)
        if key not in verdicts and len(verdicts) < budget and space.admits(candidate):
            verdicts[key] = fails(candidate)
        return verdicts.get(key, False)

    previous = None
    while sizes != previous:
        previous = sizes
        for symbol, (low, _) in space.ranges.items():
            bottom = range(low, min(low + 8, sizes[symbol]))
            bad = next((size for size in bottom if failing({**sizes, symbol: size})), sizes[symbol])
            good = bottom.stop - 1
            while bad - good > 1:
                middle = (good + bad) // 2
                good, bad = (good, middle) if failing({**sizes, symbol: middle}) else (middle, bad)
            sizes = {**sizes, symbol: bad}
    return sizes


def counterexample(space: SizeSpace, guard: sympy.Basic) -> Sizes | None:
    """The smallest declared sizes found at which ``guard`` has another value than at the example."""
    if not guard.free_symbols <= set(space.ranges):
        return None

    def value(sizes: Sizes) -> sympy.Basic:
        return guard.xreplace({symbol: sympy.Integer(size) for symbol, size in sizes.items()})

    def broken(sizes: Sizes) -> bool:
        try:
            return value(sizes) != value(space.example)
        except ZeroDivisionError:
            return False

    top = {s: 4 * space.example[s] + _SCAN if high is None else high for s, (_, high) in space.ranges.items()}
    used = [symbol for symbol in space.ranges if symbol in guard.free_symbols]
    starts = (space.smallest, space.example, top)
    lines = (
        {**start, symbol: size}
        for start in starts
        for symbol in used
        for size in range(space.ranges[symbol][0], min(top[symbol], space.ranges[symbol][0] + _SCAN) + 1)
    )
    found = next(
        (each for each in itertools.chain(lines, starts) if broken(each) and space.admits(each)), None
    )
    return found and shrink(space, found, broken, budget=_SCAN)
