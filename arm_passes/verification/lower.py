"""Lowers a program for a target, and accounts for each of its operators."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import fx
from torch.export import ExportedProgram

from arm_passes.lowering.fallback import is_operator
from arm_passes.lowering.provenance import source_line
from arm_passes.upstream import tools
from arm_passes.verification.nodes import all_nodes, operator_name
from arm_passes.verification.report import CpuEntry
from arm_passes.verification.targets import Target

__all__ = ["Lowered", "count_operators", "lower"]

_CALL = "executorch_call_delegate"


@dataclass(frozen=True)
class Lowered:
    """``manager`` is the ``EdgeProgramManager``; ``failed_passes`` sent operators to the CPU."""

    manager: Any
    delegates: list[Any]
    delegated_operators: int
    cpu_operators: list[CpuEntry]
    failed_passes: set[str]

    @property
    def program(self) -> ExportedProgram:
        return self.manager.exported_program()


def _stock_entry(node: fx.Node, reasons: dict[fx.Node, str]) -> CpuEntry:
    # Partitioning ran on a copy of the graph, whose nodes may have had other names.
    alike = [each for each in reasons if each.target == node.target]
    same = min(alike, key=lambda each: each.name != node.name, default=None)
    reason = " ".join(reasons[same].split()) if same else "the partitioner gave no reason"
    return CpuEntry(node.name, operator_name(node), reason, source_line(node))


def count_operators(delegates: Iterable[Any]) -> int:
    return sum(
        is_operator(node) for each in delegates for node in all_nodes(each.original_module.graph_module)
    )


def lower(program: ExportedProgram, target: Target, stock: bool) -> Lowered:
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

    partitioner = target.partitioner(stock)
    reasons = tools.rejection_reasons(partitioner) if stock else {}
    manager = to_edge_transform_and_lower(
        program, partitioner=[partitioner], compile_config=EdgeCompileConfig(_check_ir_validity=False)
    )
    nodes = list(all_nodes(manager.exported_program().graph_module))
    attributes = (node.all_input_nodes[0] for node in nodes if operator_name(node) == _CALL)
    delegates = [getattr(each.graph.owning_module, str(each.target)) for each in attributes]
    delegated = count_operators(delegates)
    if stock:
        return Lowered(
            manager,
            delegates,
            delegated,
            [_stock_entry(each, reasons) for each in filter(is_operator, nodes)],
            set(),
        )
    left = partitioner.cpu_operators
    entries = [CpuEntry(each.node, each.operator, each.reason, each.source) for each in left]
    return Lowered(
        manager, delegates, delegated, entries, {each.failed_pass for each in left if each.failed_pass}
    )
