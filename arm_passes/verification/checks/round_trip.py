"""Saves a program with ``torch.export`` and loads it again."""

import io

import torch
from torch import fx
from torch.export import ExportedProgram

from arm_passes.model.exported import Model
from arm_passes.model.graphs import operator_name
from arm_passes.model.sizes import expression, user_placeholders
from arm_passes.running.compare import Tolerance, compare
from arm_passes.symbolic.raw import all_nodes, graph_modules
from arm_passes.upstream import tools
from arm_passes.upstream.arm import aten_op
from arm_passes.upstream.torch_private import pytree
from arm_passes.verification.report.data import Finding, Outcome


def save(program: ExportedProgram) -> bytes:
    file = io.BytesIO()
    torch.export.save(program, file)
    return file.getvalue()


def load(saved: bytes) -> ExportedProgram:
    return tools.load_program(io.BytesIO(saved))


def _ranges(program: ExportedProgram) -> dict[str, str]:
    values = (node.meta.get("val") for node in user_placeholders(program))
    sizes = (expression(size) for value in values if isinstance(value, torch.Tensor) for size in value.shape)
    symbols = {str(symbol) for size in sizes for symbol in size.free_symbols}
    ranges = program.range_constraints.items()
    return {str(symbol): f"{each.lower}..{each.upper}" for symbol, each in ranges if str(symbol) in symbols}


def changed_ranges(program: ExportedProgram, loaded: ExportedProgram) -> str:
    """How the ranges of ``loaded`` differ from those of ``program``; empty if they do not."""
    before, after = _ranges(program), _ranges(loaded)
    return "" if before == after else f"the ranges {before} are loaded as {after}"


def make_portable(program: ExportedProgram) -> None:
    """Rewrite an edge program, in place, into the same graph in the terms that ``torch.export`` can load."""
    for node in list(all_nodes(program.graph_module)):
        if operator_name(node) == "tosa.CONST_SHAPE.default":
            for user in list(node.users):
                user.args = fx.map_arg(user.args, lambda each: node.args[0] if each is node else each)  # noqa: B023
            node.graph.erase_node(node)
        else:
            node.target = aten_op(node.target)
    for module in graph_modules(program.graph_module):
        module.recompile()
    tools.allow_any_operator(program)


def check_round_trip(model: Model, saved: bytes) -> Outcome:
    loaded = load(saved)
    # NaN on both sides is the numerics stage's to report.
    after, before = (
        pytree.tree_map_only(torch.Tensor, torch.nan_to_num, Model(each)(model.example))
        for each in (loaded, model.program)
    )
    if problem := changed_ranges(model.program, loaded) or compare(after, before, Tolerance()).problem:
        return Outcome(
            "round-trip", "differs", [Finding("round-trip", f"after torch.export.save and load, {problem}")]
        )
    return Outcome("round-trip", "same ranges, same results")
