"""Keeps a declared minimum of 1 in a program's ranges, and tells where export did not honour it.

torch keeps it for a named ``Dim``, but reports 2 for ``Dim.DYNAMIC(min=1)`` and ``Dim.AUTO(min=1)``. The size
would then be neither lowered for nor checked, and the runtime does not refuse it.
"""

import itertools
from typing import Any

from torch.export import Dim, ExportedProgram

from arm_passes.model.sizes import SizeSpace, expression, user_placeholders
from arm_passes.passes.respelling.exact_slice import mistraced_slices
from arm_passes.symbolic.declared import declare_ranges, shape_env_of
from arm_passes.upstream.torch_private import ValueRanges, pytree


def _starts_at_one(declared: Any) -> bool:
    return isinstance(declared, type(Dim.DYNAMIC)) and declared.min == 1


def with_ones_named(dynamic_shapes: Any) -> Any | None:
    """``dynamic_shapes`` with a named ``Dim`` for each hint that starts at 1; None if there is none."""
    if not any(map(_starts_at_one, pytree.tree_leaves(dynamic_shapes))):
        return None
    names = (f"from_one_{index}" for index in itertools.count())
    return pytree.tree_map(lambda x: Dim(next(names), min=1) if _starts_at_one(x) else x, dynamic_shapes)


def keep_size_one(program: ExportedProgram, declared: SizeSpace) -> ExportedProgram:
    """Lowers a range from 2 to 1 in ``program``, if ``declared`` has 1 for each input that has that size."""
    starts_at_one: dict[Any, bool] = {}
    for node, name in zip(user_placeholders(program), declared.names, strict=True):
        shape = getattr(node.meta.get("val"), "shape", ())
        for size, given in zip(map(expression, shape), declared.dimensions.get(name, ()), strict=False):
            is_one = given in declared.ranges and declared.ranges[given][0] == 1
            starts_at_one[size] = starts_at_one.get(size, True) and is_one
    for size, limits in program.range_constraints.items():
        if size.is_Symbol and limits.lower == 2 and starts_at_one.get(size):
            program.range_constraints[size] = ValueRanges(1, limits.upper)
    return program


def has_mistraced_slice(program: ExportedProgram) -> bool:
    """Whether export gave a slice a length that is wrong at a declared size of 1."""
    if (shape_env := shape_env_of(program.graph_module)) is None:
        return False
    declare_ranges(shape_env, program.range_constraints)
    return bool(mistraced_slices(program.graph_module))
