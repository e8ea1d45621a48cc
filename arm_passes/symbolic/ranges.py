"""Answers questions about sizes from their declared ranges, without adding a guard."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from arm_passes.symbolic.evaluate import MOST_POINTS, Box, compiled, extremes, fails_somewhere, truth
from arm_passes.symbolic.sources import SYMBOLIC
from arm_passes.upstream.torch_private import late_guard_count

LARGEST_SIZE = 2**31 - 1
_MOST_LISTED = 8192

_STRIDE_CHECKS = ("is_contiguous", "check_contiguous_sizes_strides")

Size = int | torch.SymInt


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


def declared_range(symbol: sympy.Symbol, shape_env: ShapeEnv) -> tuple[int, int | None]:
    """The least size, which is at least 1, and the greatest if there is one."""
    limits = _declared(shape_env).ranges.get(symbol, shape_env.var_to_range[symbol])
    return max(1, int(limits.lower)), int(limits.upper) if limits.upper.is_Integer else None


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
            for s, sizes in _box(guard, shape_env, least=2)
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


def _declared_sizes(symbol: sympy.Symbol, shape_env: ShapeEnv, least: int) -> range:
    limits = _declared(shape_env).ranges.get(symbol, shape_env.var_to_range[symbol])
    low, high = int(max(limits.lower, -LARGEST_SIZE)), int(min(limits.upper, LARGEST_SIZE))
    return range(min(max(low, least), high) if symbol in shape_env.backed_var_to_val else low, high + 1)


def _sizes(symbol: sympy.Symbol, shape_env: ShapeEnv, least: int) -> Sequence[int]:
    """With a ``least`` of 2, the sizes as torch sees them: no tensor has an axis of 1 that varies.

    The runtime does not refuse an input whose feature map shrinks to 1, so a ``least`` of 1 includes it,
    and any other that was left out only to settle a tensor's strides.
    """
    sizes = _declared_sizes(symbol, shape_env, least)
    declared, key = _declared(shape_env), (symbol, sizes, least)
    if key not in declared.allowed:
        has_maximum = declared_range(symbol, shape_env)[1]
        if least == 1 and has_maximum:
            guards = [x for x in export_guards(shape_env, _STRIDE_CHECKS) if not isinstance(x, sympy.Ne)]
        else:
            guards = export_guards(shape_env)
        declared.allowed[key] = _allowed_by_export(symbol, sizes, guards)
    return declared.allowed[key]


def _box(expr: sympy.Basic, shape_env: ShapeEnv, least: int = 1) -> Box:
    declared = _declared(shape_env)
    if (box := declared.boxes.get((expr, least))) is None:
        box = tuple((each, _sizes(each, shape_env, least)) for each in sorted(expr.free_symbols, key=str))
        if all(symbol in declared.ranges for symbol, _ in box):  # Any other range may still change.
            declared.boxes[expr, least] = box
    return box


def decide(expr: Any, shape_env: ShapeEnv) -> bool | int | None:
    """The one value that a condition or an integer expression has over the declared ranges, if any."""
    if not all(symbol.is_integer and symbol in shape_env.var_to_range for symbol in expr.free_symbols):
        return None
    box = _box(expr, shape_env)
    if not isinstance(expr, sympy.Expr):
        return truth(expr, box)
    low, high = extremes(expr, box)
    return int(low) if low == high and expr.is_integer else None


def bounds(size: Size) -> tuple[int, int]:
    """The smallest and largest value of ``size``. They may be loose for a non-linear expression."""
    if isinstance(size, int):
        return size, size
    node: Any = size.node
    low, high = extremes(node.expr, _box(node.expr, node.shape_env))
    return int(max(low, -(2**63))), int(min(high, 2**63))


def as_symint(expr: sympy.Expr, shape_env: ShapeEnv) -> torch.SymInt:
    """The SymInt for an integer expression over the graph's symbols."""
    example = expr.xreplace(shape_env.backed_var_to_val)
    return shape_env.create_symintnode(expr, hint=int(example) if example.is_number else None)  # type: ignore[return-value]


def example_value(size: Any) -> Any:
    """A size at the example inputs; any other value as it is."""
    if not isinstance(size, SYMBOLIC):
        return size
    node: Any = size.node
    env = node.shape_env
    if node.hint is not None:
        return node.hint
    point = {
        s: env.backed_var_to_val.get(s, max(env.var_to_range[s].lower, 2)) for s in node.expr.free_symbols
    }
    return node.pytype(node.expr.xreplace(point))


def _integer_parts(expr: Any) -> set[Any]:
    if expr.is_number or expr.is_integer:
        return set() if expr.is_number else {expr}
    return set().union(*map(_integer_parts, expr.args))


def tabulate_all(values: Sequence[Any]) -> tuple[Size, list[tuple[Any, ...]]] | None:
    """An index and a table that holds ``values`` there, if their sizes have modest ranges."""
    exprs = [each.node.expr if isinstance(each, SYMBOLIC) else sympy.sympify(each) for each in values]
    env: Any = next((each.node.shape_env for each in values if isinstance(each, SYMBOLIC)), None)
    parts, symbols = set().union(*map(_integer_parts, exprs)), set().union(*(e.free_symbols for e in exprs))

    def count(axes: set[Any]) -> int:
        return math.prod(high - low + 1 for low, high in (bounds(as_symint(axis, env)) for axis in axes))

    axes = sorted(parts if count(parts) < count(symbols) else symbols, key=str)
    names = {axis: sympy.Dummy(integer=True) for axis in axes}
    spans = [range(low, high + 1) for low, high in (bounds(as_symint(axis, env)) for axis in axes)]
    functions: list[Any] = [compiled(expr.xreplace(names), list(names.values())) for expr in exprs]
    if None in functions or math.prod(span.stop - span.start for span in spans) > MOST_POINTS:
        return None
    index: Any = 0
    for axis, span in zip(axes, spans, strict=True):
        index = index * len(span) + as_symint(axis, env) - span.start
    return index, [tuple(each(point) for each in functions) for point in itertools.product(*spans)]


def tabulate(value: Any) -> tuple[Size, list[float]] | None:
    """``tabulate_all`` for one value."""
    table = tabulate_all([value])
    return table and (table[0], [each for (each,) in table[1]])  # type: ignore[return-value]


def settled(size: Size) -> Size:
    """``size`` as an int if it has one value only, and otherwise as it is."""
    low, high = bounds(size)
    return low if low == high else size


def always_equal(left: Size, right: Size) -> bool:
    """Whether two sizes agree over the declared ranges."""
    if (
        isinstance(left, torch.SymInt)
        and isinstance(right, torch.SymInt)
        and left.node.expr == right.node.expr
    ):
        return True
    return bounds(left - right) == (0, 0)


def equal_despite_guards(left: Size, right: Size) -> bool:
    """Whether two sizes agree even at the declared sizes that export's guards leave out."""
    difference: Any = left - right
    if isinstance(difference, int):
        return difference == 0
    expr, env = difference.node.expr, difference.node.shape_env
    box = tuple((symbol, _declared_sizes(symbol, env, 1)) for symbol in sorted(expr.free_symbols, key=str))
    return extremes(expr, box) == (0, 0)


def differ_at_size_one(left: Size, right: Size) -> bool:
    """Whether two sizes may differ where a dimension is 1, which torch takes to be impossible."""
    difference: Any = left - right
    if isinstance(difference, int):
        return difference != 0
    expr = difference.node.expr
    box = _box(expr, difference.node.shape_env)
    if not box:
        return expr != 0
    return any(extremes(expr.xreplace({s: sympy.S.One}), box) != (0, 0) for s, sizes in box if sizes[0] == 1)


def larger(left: Size, right: Size) -> Size:
    """``max(left, right)``, with no Max in the expression where the ranges decide it."""
    low, high = bounds(left - right)
    return left if low >= 0 else right if high <= 0 else torch.sym_max(left, right)


def smaller(left: Size, right: Size) -> Size:
    """``min(left, right)``, with no Min in the expression where the ranges decide it."""
    low, high = bounds(left - right)
    return left if high <= 0 else right if low >= 0 else torch.sym_min(left, right)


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
        if _ties_sizes(guard) or (index >= first and not truth(guard.expr, _box(guard.expr, shape_env, 2)))
    ]


def _ties_sizes(guard: Any) -> bool:
    """Decomposing a program, as ``to_edge`` does before any partitioner sees it, can equate sizes."""
    is_equality = isinstance(guard.expr, sympy.Eq | sympy.And)
    return is_equality and str(guard.sloc).endswith(" in has_same_metadata)")
