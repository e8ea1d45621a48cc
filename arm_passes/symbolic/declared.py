"""Which sizes a program takes: its declared ranges, less those that the guards of export leave out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from arm_passes.symbolic.evaluate import Box, compiled, fails_somewhere, truth
from arm_passes.upstream.torch_private import forget_static_values, late_guard_count

LARGEST_SIZE = 2**31 - 1
_MOST_LISTED = 8192

_STRIDE_CHECKS = ("is_contiguous", "check_contiguous_sizes_strides")


def shape_env_of(graph_module: GraphModule) -> ShapeEnv | None:
    """The shape environment of a traced graph."""
    for node in graph_module.graph.nodes:
        value = node.meta.get("val")
        if isinstance(value, torch.SymInt):
            return value.node.shape_env
        if (shape_env := getattr(getattr(value, "fake_mode", None), "shape_env", None)) is not None:
            return shape_env
    return None


@dataclass
class _Declared:
    """What a program promised when it was first seen. Later guards narrow the shape environment, not this."""

    guard_count: int
    ranges: dict[Any, Any] = field(default_factory=dict)
    allowed: dict[Any, Sequence[int]] = field(default_factory=dict)
    boxes: dict[Any, Box] = field(default_factory=dict)


def _declared(shape_env: ShapeEnv) -> _Declared:
    late = late_guard_count(shape_env)
    return shape_env.__dict__.setdefault("_declared", _Declared(max(len(shape_env.guards) - late, 0)))


def affine(expr: sympy.Expr) -> tuple[sympy.Symbol, int, int] | None:
    """``(symbol, scale, offset)`` if ``expr`` is ``scale * symbol + offset``."""
    offset, term = expr.as_coeff_Add()
    scale, symbol = term.as_coeff_Mul()
    return (symbol, int(scale), int(offset)) if symbol.is_Symbol and scale.is_Integer else None


def declare_ranges(shape_env: ShapeEnv, range_constraints: Mapping[Any, Any]) -> None:
    """Records a program's own ranges: where its author wrote ``min=1``, the shape environment says 2."""
    declared = _declared(shape_env)
    ranges = dict(range_constraints)
    # Of a dimension that the inputs only derive from, as in 2 * h, the program's own entry says 2 as well.
    for expr, limits in range_constraints.items():
        if (form := affine(expr)) and form[0] in ranges and limits.lower == form[1] + form[2]:
            root = ranges[form[0]]
            ranges[form[0]] = type(root)(1, root.upper) if root.lower == 2 else root
    declared.ranges = {**ranges, **declared.ranges}
    # After a size-oblivious export it says 1, and Arm's passes would need a guard for each broadcast.
    for symbol in getattr(shape_env, "size_like", ()):  # torch 2.16 does not list them.
        limits = shape_env.var_to_range[symbol]
        if limits.lower < 2 <= shape_env.backed_var_to_val.get(symbol, 0):
            declared.ranges.setdefault(symbol, limits)
            shape_env.constrain_symbol_range(symbol, 2, limits.upper)
            forget_static_values(shape_env)


def declared_range(symbol: sympy.Symbol, shape_env: ShapeEnv) -> tuple[int, int | None]:
    """The least size, which is at least 1, and the greatest if there is one."""
    limits = _declared(shape_env).ranges.get(symbol, shape_env.var_to_range[symbol])
    return int(max(1, limits.lower)), int(limits.upper) if limits.upper.is_Integer else None


def export_guards(shape_env: ShapeEnv, ignored: Sequence[str] = ()) -> list[sympy.Basic]:
    """What export assumed, in the graph's final symbols. Those of the ``ignored`` functions are left out."""
    guards = shape_env.guards[: _declared(shape_env).guard_count]
    # Which CPU kernel a convolution would use, as to_edge asks, says nothing about the sizes that are valid.
    endings = tuple(f" in {name})" for name in ("conv", *ignored))
    return [shape_env.replace(guard.expr) for guard in guards if not str(guard.sloc).endswith(endings)]


def sizes_left_out(shape_env: ShapeEnv | None) -> list[sympy.Basic]:
    """The assumptions of export that exclude sizes, or combinations of sizes, from the declared ranges."""
    if shape_env is None:
        return []
    found = []
    for guard in export_guards(shape_env):
        # Export refuses a guard that narrows a declared range, unless it only leaves out 1.
        box = tuple(
            (s, range(1 if declared_range(s, shape_env)[0] == 1 else sizes[0], sizes[-1] + 1))
            for s, sizes in box_of(guard, shape_env, least=2)
        )
        # Of several sizes, only a condition that is seen to fail counts: most are too hard to decide.
        if not truth(guard, box) and (len(box) == 1 or fails_somewhere(guard, box)):
            found.append(guard)
    return found


def _says_not_one(guard: Any) -> bool:
    return (type(guard), getattr(guard, "rhs", None)) in ((sympy.Ne, 1), (sympy.Ge, 2))


def _divisor(guard: Any, symbol: sympy.Symbol) -> int:
    """``k`` if ``guard`` fixes ``symbol % k``, and otherwise 1."""
    if not isinstance(guard, sympy.Eq) or type(guard.lhs).__name__ not in ("Mod", "PythonMod"):
        return 1
    size, divisor = guard.lhs.args
    return int(divisor) if size == symbol and divisor.is_Integer and guard.rhs.is_Integer else 1  # type: ignore[attr-defined]


def _allowed_by_export(symbol: sympy.Symbol, sizes: range, guards: list[sympy.Basic]) -> Sequence[int]:
    """Under ``Dim.AUTO``, the sizes that a model takes are stated by export's guards alone."""
    own = {guard: compiled(guard, [symbol]) for guard in guards if guard.free_symbols == {symbol}}
    # torch traces as if no size were 1. For a derived dimension it records what follows from that alone.
    past_one = ((symbol, sizes[1:]),) if sizes[0] == 1 < len(sizes) else None
    spared = {each for each in own if past_one and _says_not_one(each) and truth(each, past_one)}

    def is_allowed(size: int) -> bool:
        try:
            return all(check((size,)) for guard, check in own.items() if check and guard not in spared)
        except ZeroDivisionError:
            return False

    allowed = tuple(filter(is_allowed, sizes[:_MOST_LISTED])) if own else ()
    if not allowed:
        return sizes
    if len(sizes) > _MOST_LISTED:
        return range(allowed[0], sizes.stop, math.lcm(*(_divisor(each, symbol) for each in own)))
    without_gaps = range(allowed[0], allowed[-1] + 1)
    return without_gaps if len(without_gaps) == len(allowed) else allowed


def declared_sizes(symbol: sympy.Symbol, shape_env: ShapeEnv, least: int) -> range:
    """The sizes from ``least`` on that were declared, whatever the guards say."""
    limits = _declared(shape_env).ranges.get(symbol, shape_env.var_to_range[symbol])
    low, high = int(max(limits.lower, -LARGEST_SIZE)), int(min(limits.upper, LARGEST_SIZE))
    return range(min(max(low, least), high) if symbol in shape_env.backed_var_to_val else low, high + 1)


def _sizes(symbol: sympy.Symbol, shape_env: ShapeEnv, least: int) -> Sequence[int]:
    """With a ``least`` of 2, the sizes as torch sees them: no tensor has an axis of 1 that varies.

    The runtime does not refuse an input whose feature map shrinks to 1, so a ``least`` of 1 includes it,
    and any other that was left out only to settle a tensor's strides.
    """
    sizes = declared_sizes(symbol, shape_env, least)
    declared, key = _declared(shape_env), (symbol, sizes, least)
    if key not in declared.allowed:
        has_maximum = declared_range(symbol, shape_env)[1]
        if least == 1 and has_maximum:
            guards = [x for x in export_guards(shape_env, _STRIDE_CHECKS) if not isinstance(x, sympy.Ne)]
        else:
            guards = export_guards(shape_env)
        declared.allowed[key] = _allowed_by_export(symbol, sizes, guards)
    return declared.allowed[key]


def box_of(expr: sympy.Basic, shape_env: ShapeEnv, least: int = 1) -> Box:
    """The sizes from ``least`` on that each symbol of ``expr`` can have."""
    declared = _declared(shape_env)
    if (box := declared.boxes.get((expr, least))) is None:
        box = tuple((each, _sizes(each, shape_env, least)) for each in sorted(expr.free_symbols, key=str))
        if all(symbol in declared.ranges for symbol, _ in box):  # Any other range may still change.
            declared.boxes[expr, least] = box
    return box


def added_guards(shape_env: ShapeEnv | None, since: int | None = None) -> list[sympy.Basic]:
    """The guards from index ``since`` on, or since ``declare_ranges``, that the declared ranges do not imply.

    A guard narrows the ranges that the shape environment holds, so call ``declare_ranges`` beforehand.
    """
    if shape_env is None:
        return []
    first = _declared(shape_env).guard_count if since is None else since
    return [
        guard.expr
        for index, guard in enumerate(shape_env.guards[since:], since or 0)
        # torch traces as if no size were 1, whatever the declared minimum.
        if _ties_sizes(guard) or (index >= first and not truth(guard.expr, box_of(guard.expr, shape_env, 2)))
    ]


def _ties_sizes(guard: Any) -> bool:
    """Decomposing a program, as ``to_edge`` does before any partitioner sees it, can equate sizes."""
    is_equality = isinstance(guard.expr, sympy.Eq | sympy.And)
    return is_equality and str(guard.sloc).endswith(" in has_same_metadata)")
