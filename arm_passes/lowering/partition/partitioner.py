"""Drop-in replacements for Arm's three partitioners."""

import copy
import warnings
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from executorch.backends.arm import ethosu, vgf
from executorch.exir.backend.partitioner import PartitionResult
from torch.export import ExportedProgram

from arm_passes.lowering.partition.decomposition import ROLLS, uniformly_kept
from arm_passes.lowering.partition.plan import Plan
from arm_passes.lowering.pipeline import driver
from arm_passes.lowering.pipeline.pass_list import corrected_passes
from arm_passes.lowering.provenance import named_nodes
from arm_passes.lowering.records import CpuFallbackWarning, CpuOperator
from arm_passes.passes.base.nodes import aten
from arm_passes.passes.integers.input_bounds import assumed_bounds
from arm_passes.passes.pipeline import Stage, When
from arm_passes.symbolic.canonical import has_dynamic_shapes, is_dynamic, touches_dynamic
from arm_passes.symbolic.declared import added_guards, declare_ranges, shape_env_of, sizes_left_out
from arm_passes.symbolic.guards import ignore_shortcuts, no_new_guards
from arm_passes.symbolic.names import in_plain_words
from arm_passes.upstream import exir
from arm_passes.upstream.arm import TAG
from arm_passes.upstream.hooks import HookedPartitioner
from arm_passes.upstream.older_releases import HAS_PRE_DECOMPOSITION_HOOK
from arm_passes.upstream.pte import why_too_large
from arm_passes.upstream.release import check_vela
from arm_passes.upstream.tracing.caches import drop_dead_entries
from arm_passes.upstream.tracing.retrace import with_generated_code


def _hold_ranges(program: ExportedProgram) -> None:
    """Records the declared ranges. Each hook calls this, because releases call the hooks in other orders."""
    if shape_env := shape_env_of(program.graph_module):
        declare_ranges(shape_env, program.range_constraints)
        ignore_shortcuts(shape_env)


def _is_due(stage: Stage, program: ExportedProgram) -> bool:
    passes = corrected_passes([], stage, When.ALWAYS)
    return any(each.ask(node) for _, node in named_nodes(program.graph_module) for each in passes)


class _Corrected(HookedPartitioner):
    """What the three partitioners add to their stock classes."""

    cpu_operators: tuple[CpuOperator, ...] = ()
    """After lowering: each operator of the latest program that stays on the CPU, with the reason."""

    input_bounds: Mapping[str, int] = MappingProxyType({})
    """After lowering: the magnitude that an integer input may not exceed, if int32 arithmetic needs one."""

    grouping = When.ALWAYS
    """``SHARED_WEIGHTS`` or ``WIDE_GROUPS``, if weights must come out the same in every bucket."""

    is_for_buckets = False
    """Whether a dynamic program will be given fixed sizes before it is partitioned."""

    def _why_no_dynamic(self, program: ExportedProgram) -> str | None:
        _hold_ranges(program)
        if self.is_for_buckets:
            return None
        if guards := added_guards(shape_env_of(program.graph_module)):
            why = f"a step since the export assumed `{guards[0]}`, which the declared ranges do not imply"
            is_joint = len(guards[0].free_symbols) > 1
            return f"{why}; if two of these sizes are always equal, give them one Dim" if is_joint else why
        if self.delegation_spec.backend_id != "TOSABackend":
            return "this target runs fixed shapes only; lower one shape bucket for each size that you need"
        if not self.tosa_spec.support_extension("shape"):
            return f"{self.tosa_spec} lacks the shape extension, which TOSA-1.1+FP+shape has"
        return None

    def transform_for_pre_decomposition(self, exported_program: ExportedProgram) -> ExportedProgram:
        _hold_ranges(exported_program)
        with driver.correcting(Stage.PRE_DECOMPOSITION, exported_program.graph_module):
            if _is_due(Stage.BEFORE_EXIR, exported_program):
                exported_program = exir.copy_sharing_weights(exported_program)
                mended = driver.run_stage(Stage.BEFORE_EXIR, exported_program.graph_module)
                exir.set_graph_module(exported_program, with_generated_code(mended))
            if _is_due(Stage.RESPELLING, exported_program):
                exported_program = exir.copy_sharing_weights(exported_program)
                driver.edit_program(Stage.RESPELLING, exported_program)
            return super().transform_for_pre_decomposition(exported_program)

    def ops_to_not_decompose(self, ep: ExportedProgram) -> Any:
        _hold_ranges(ep)
        # executorch 1.4 never calls transform_for_pre_decomposition, so this is the only chance to edit the
        # program before it is decomposed.
        if not HAS_PRE_DECOMPOSITION_HOOK:
            driver.edit_program(Stage.RESPELLING, ep)
        operators, keeps = super().ops_to_not_decompose(ep)
        if self._why_no_dynamic(ep) and has_dynamic_shapes(ep.graph):
            # Operators that will stay on the CPU must be decomposed as usual.
            return operators, lambda node: not touches_dynamic(node) and keeps(node)
        if any(node.target in ROLLS and touches_dynamic(node) for node in ep.graph.nodes):
            roll = aten.roll.default
            return [*{*operators, roll}], lambda n: touches_dynamic(n) if n.target is roll else keeps(n)
        kept = None if self.has_custom_operators else uniformly_kept(ep, operators, keeps)
        return (operators, keeps) if kept is None else (kept, None)

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        driver.install()
        exir.keep_initial_state(exported_program)
        plan = Plan(self, exported_program, self._why_no_dynamic(exported_program))
        worker = copy.copy(self)
        worker.plan, worker.additional_checks = plan, None  # The plan runs them, on the real nodes.

        def tag() -> None:
            with no_new_guards(shape_env_of(exported_program.graph_module)):
                super(_Corrected, worker).partition(exported_program)
            self.cpu_operators = plan.cpu_operators()
            self.input_bounds = assumed_bounds(exported_program.graph_module)

        def settle(program: ExportedProgram, tags: dict[str, Any]) -> None:
            nonlocal exported_program
            exported_program = program  # A wrapper may have handed exir a copy.
            plan.settle(program, tags, tag)
            drop_dead_entries(shape_env_of(program.graph_module))
            for message in _messages(plan, self.cpu_operators):
                warnings.warn(in_plain_words(message, plan.names), CpuFallbackWarning, stacklevel=2)

        tag()
        plan.wait_for_exir(settle)
        return PartitionResult(exported_program, dict(plan.tags))


def _messages(plan: Plan, cpu_operators: tuple[CpuOperator, ...]) -> list[str]:
    messages = []
    if plan.is_dynamic and plan.why_no_dynamic:
        messages.append(f"Operators with dynamic shapes stay on the CPU: {plan.why_no_dynamic}.")
    elif unbounded := _unbounded_dimensions(plan.program):
        messages.append(
            f"No upper bound is declared for {', '.join(unbounded)}. ExecuTorch then plans memory for the "
            "example size only, and operators that need the bound stay on the CPU. Give the Dim a max."
        )
    if plan.tags and plan.is_dynamic and (assumed := sizes_left_out(shape_env_of(plan.program.graph_module))):
        messages.append(
            f"torch.export assumed `{assumed[0]}`, which leaves sizes out of the declared range. Like the "
            "exported program, the delegates hold only where it is true, and the runtime does not check it."
        )
    # A tensor within a delegate is not stored in the file.
    stored = (
        node
        for node in plan.program.graph.nodes
        if node.meta.get(TAG) is None or any(each.meta.get(TAG) != node.meta[TAG] for each in node.users)
    )
    if too_large := why_too_large(stored):
        messages.append(too_large)
    if failed := [each for each in cpu_operators if each.failed_pass]:
        messages.append(
            f"{len(failed)} operator(s) could not be lowered and stay on the CPU; the partitioner's "
            f"cpu_operators lists them. The first is {failed[0].operator}: {failed[0].reason}"
        )
    return messages


def _unbounded_dimensions(program: ExportedProgram) -> list[str]:
    unbounded = {
        symbol for symbol, limits in program.range_constraints.items() if not limits.upper.is_Integer
    }
    return [
        f"dimension {axis} of '{node.name}'"
        for node in program.graph.find_nodes(op="placeholder")
        for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ()))
        if is_dynamic(size) and size.node.expr.free_symbols & unbounded
    ]


class TOSAPartitioner(_Corrected):
    """Arm's ``TOSAPartitioner``, correct over the declared ranges of a dynamic program."""


class EthosUPartitioner(_Corrected, ethosu.EthosUPartitioner):  # type: ignore[misc]
    """Arm's ``EthosUPartitioner`` with the corrected passes. Dynamic operators stay on the CPU."""

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        check_vela()
        return super().partition(exported_program)


class VgfPartitioner(_Corrected, vgf.VgfPartitioner):  # type: ignore[misc]
    """Arm's ``VgfPartitioner`` with the corrected passes. Dynamic operators stay on the CPU."""
