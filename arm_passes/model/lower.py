"""Lowers a program for a target, and accounts for each of its operators."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.exir.backend.backend_api import to_backend
from executorch.exir.lowered_backend_module import LoweredBackendModule
from torch import fx
from torch.export import ExportedProgram

from arm_passes.lowering.fallback import cpu_operator, is_operator
from arm_passes.lowering.records import CpuOperator
from arm_passes.model.shapes import Shapes
from arm_passes.model.target import Target
from arm_passes.symbolic.names import dimension_names, in_plain_words
from arm_passes.symbolic.raw import all_nodes
from arm_passes.upstream import hardware, tools

EDGE_CONFIG = EdgeCompileConfig(_check_ir_validity=False)


@dataclass(frozen=True)
class Method:
    """A program before and after lowering, with each delegate's TOSA. ``shapes`` is empty if no bucket."""

    name: str
    shapes: Shapes
    lowered: ExportedProgram
    delegates: dict[Any, hardware.Compilation]
    cpu_operators: tuple[CpuOperator, ...]
    export: Callable[[], ExportedProgram]
    input_bounds: Mapping[str, int] = field(default_factory=dict)

    @functools.cached_property
    def exported(self) -> ExportedProgram:
        return self.export()

    @property
    def delegated_operators(self) -> int:
        return sum(
            is_operator(n) for each in self.delegates for n in all_nodes(each.original_module.graph_module)
        )


def delegates_of(program: ExportedProgram) -> list[Any]:
    return [each for each in program.graph_module.modules() if isinstance(each, LoweredBackendModule)]


def _left_by_stock(node: fx.Node, reasons: dict[fx.Node, str], names: dict[str, str]) -> CpuOperator:
    # Partitioning ran on a copy of the graph, whose nodes may have had other names.
    alike = [each for each in reasons if each.target == node.target]
    same = min(alike, key=lambda each: each.name != node.name, default=None)
    reason = " ".join(reasons[same].split()) if same else "the partitioner gave no reason"
    return cpu_operator(node, in_plain_words(reason, names))


def lower(
    exported: ExportedProgram, target: Target, name: str = "forward", shapes: Shapes | None = None
) -> Method:
    """``exported`` may be an edge program already."""
    partitioner = target.partitioner(name if shapes else None)
    reasons = tools.rejection_reasons(partitioner) if target.stock else {}
    with hardware.recording_compilations(target.family) as compilation_of:
        if exported.dialect == "EDGE":
            lowered = to_backend(exported, partitioner)
        else:
            lowered = to_edge_transform_and_lower(
                exported, partitioner=[partitioner], compile_config=EDGE_CONFIG
            ).exported_program()
    if target.stock:
        operators = filter(is_operator, all_nodes(lowered.graph_module))
        left = tuple(_left_by_stock(each, reasons, dimension_names(exported)) for each in operators)
    else:
        left = partitioner.cpu_operators
    delegates = {each: compilation_of(each) for each in delegates_of(lowered)}
    return Method(
        name,
        shapes or {},
        lowered,
        delegates,
        left,
        lambda: exported,
        getattr(partitioner, "input_bounds", {}),
    )
