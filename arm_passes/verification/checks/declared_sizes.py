"""Whether the exported program holds for every size that the user declared.

``torch.export`` can fix a size, or assume something about it, and still report the declared range. The
runtime does not refuse the other sizes: it computes what the model does at the example's size.
"""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sympy
import torch

from arm_passes.lowering.provenance import source_line
from arm_passes.model.exported import Model, Source, stand_in
from arm_passes.model.samples import resized
from arm_passes.model.shapes import Shapes, format_shapes
from arm_passes.model.sizes import Sizes, SizeSpace, bind, expression
from arm_passes.running.compare import Tolerance, compare
from arm_passes.symbolic.declared import shape_env_of, sizes_left_out
from arm_passes.verification.report.data import Blame, Finding

_SCAN = 1024  # So many of the smallest sizes are tried one by one. Export's guards are read for the rest.


def _is_bounded(limits: tuple[int, int | None]) -> bool:
    """False for ``Dim.AUTO`` or ``Dim.DYNAMIC`` without bounds, which leave the range to export."""
    return limits[0] > 2 or limits[1] is not None


def _ends_cut_off(declared: SizeSpace, space: SizeSpace) -> Iterator[Shapes]:
    """Each end of a declared range that lies outside the exported program's."""
    for symbol, limits in declared.ranges.items():
        for end in filter(None, limits) if _is_bounded(limits) else ():
            shapes = declared.shapes({**declared.example, symbol: max(end, 2)})
            for name, dimensions in space.dimensions.items():
                for size, wanted in zip(dimensions, shapes[name], strict=True):
                    sizes = bind([(size, wanted)])
                    ranges = ((*space.ranges[each], value) for each, value in sizes.items())
                    if (size.is_Integer and size != wanted) or any(
                        not low <= value <= (high or value) for low, high, value in ranges
                    ):
                        yield shapes


def _holes(space: SizeSpace) -> Iterator[tuple[sympy.Symbol, Sizes]]:
    """Sizes within the program's own ranges that break an assumption of export."""
    largest = {each: high or space.example[each] for each, (_, high) in space.ranges.items()}
    for start in (space.example, space.smallest, largest) if len(space.ranges) > 1 else (space.example,):
        for symbol, (low, high) in space.ranges.items():
            top = high or low + _SCAN
            for size in (*range(low, min(top, low + _SCAN)), top):
                if not space.admits(sizes := {**start, symbol: size}):
                    yield symbol, sizes


def _users_line(frame: Any) -> str | None:
    """The user's source line that caused a guard; None if torch's own code caused it."""
    if not hasattr(frame, "filename") or Path(frame.filename).is_relative_to(Path(torch.__file__).parent):
        return None
    file = frame.filename.removeprefix(os.getcwd() + os.sep)
    return f"{file}:{frame.lineno}  {frame.line or ''}".rstrip()


def _assumption_broken_at(model: Model, shapes: Shapes) -> tuple[str, str | None]:
    """The guard that ``shapes`` break, and the user's line that caused it. A saved program has neither."""
    shape_env: Any = shape_env_of(model.program.graph_module)
    pairs = [
        pair
        for name, sizes in model.space.dimensions.items()
        for pair in zip(sizes, shapes[name], strict=True)
    ]
    sizes, fixed = bind(pairs), {size for size, wanted in pairs if size.is_Integer and size != wanted}
    values = {symbol: sympy.Integer(size) for symbol, size in sizes.items()}
    broken = []
    for guard in shape_env.guards if shape_env else ():
        has_fixed = any(shape_env.replacements.get(each) in fixed for each in guard.expr.free_symbols)
        with contextlib.suppress(ZeroDivisionError):
            if has_fixed or guard.expr.xreplace(shape_env.replacements).xreplace(values) == sympy.false:
                shown = guard.expr if has_fixed else shape_env.replace(guard.expr)
                broken.append((f"`{shown}`", _users_line(guard.sloc.framework_loc)))
    text, line = next((each for each in broken if each[1]), next(iter(broken), ("something", None)))
    for node in () if line else model.program.graph.nodes:
        # torch's own code assumes that no size is 1, so the first result that has such a size is the cause.
        own = [expression(each) for each in getattr(node.meta.get("val"), "shape", ())]
        if any(each.free_symbols and each.xreplace(values) == 1 for each in own):
            return text, source_line(node)
    return text, line


def _fault(model: Model, shapes: Shapes) -> Finding:
    assumption, line = _assumption_broken_at(model, shapes)
    message = (
        f"torch.export assumed {assumption} of the sizes{f' at {line}' if line else ''}. That leaves out "
        f"{format_shapes(shapes)}, which is in the declared range, and the runtime would not refuse it. "
        "Declare only the sizes for which that holds, or keep int() and Python's if away from sizes"
    )
    return Finding("export", message, Blame("torch.export", source=line), shapes)


def check_declared_sizes(model: Model, source: Source) -> list[Finding]:
    space = declared = model.space
    is_module = isinstance(source.model, torch.nn.Module)
    if is_module and source.dynamic_shapes:
        declared = stand_in(source).space
    for shapes in _ends_cut_off(declared, space):
        return [_fault(model, shapes)]
    for symbol, sizes in itertools.islice(_holes(space), 64):
        shapes = space.shapes(sizes)
        # Without bounds, it is a fault only where the model's own code takes another path than was traced.
        is_declared = any(
            _is_bounded(declared.ranges[each])
            for name, dimensions in space.dimensions.items()
            for size, given in zip(dimensions, declared.dimensions[name], strict=True)
            for each in (given.free_symbols if symbol in size.free_symbols else ())
        )
        if is_declared or (is_module and _differs_from_its_export(model, shapes)):
            return [_fault(model, shapes)]
    assumed = dict.fromkeys(f"`{each}`" for each in sizes_left_out(shape_env_of(model.program.graph_module)))
    if not assumed:
        return []
    message = (
        f"torch.export assumed {' and '.join(assumed)}. Sizes that break this are not part of the range: "
        "they are not checked here, and the runtime does not refuse them"
    )
    return [Finding("export", message, fatal=all(map(_is_bounded, declared.ranges.values())))]


def _differs_from_its_export(model: Model, shapes: Shapes) -> bool:
    inputs, exported = resized(model, model.example, shapes), Model(model.program)
    if not model.runs(inputs):
        return False
    return not exported.runs(inputs) or bool(compare(exported(inputs), model(inputs), Tolerance()).problem)
