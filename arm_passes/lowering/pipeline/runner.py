"""Runs one pass of a list, and keeps the graph legal after it.

Legal means: no raw SymInt, no guard beyond the declared ranges, and every size computed once, from the
inputs.
"""

import copy
from contextlib import ExitStack
from functools import cache
from typing import Any

from executorch.exir.pass_base import PassResult
from torch.export import ExportedProgram
from torch.fx import GraphModule

from arm_passes.lowering.faults import EXPECTED, is_our_bug, warn_of_bug, warn_of_crash
from arm_passes.lowering.pipeline.culprit import find_culprit
from arm_passes.lowering.pipeline.observer import Step, observers
from arm_passes.passes.pipeline import Stage
from arm_passes.symbolic import repair_raw_symints
from arm_passes.symbolic.canonical import reroot_sizes
from arm_passes.symbolic.raw import graph_modules
from arm_passes.upstream import exir
from arm_passes.upstream.release import UnsupportedReleaseError
from arm_passes.upstream.tracing import retrace


def is_users_pass(graph_pass: Any) -> bool:
    """Whether a pass comes from neither ExecuTorch nor this package."""
    return (getattr(graph_pass, "__module__", None) or "").split(".")[0] not in ("executorch", "arm_passes")


class PassRunner:
    """Wraps one pass of a pass list: informs observers, and keeps the graph legal afterwards."""

    def __init__(
        self,
        graph_pass: Any,
        stage: Stage | None,
        program: ExportedProgram | None,
        dynamic: bool,
        checkpoint: list[GraphModule],
    ) -> None:
        self.graph_pass, self.stage, self.dynamic = graph_pass, stage, dynamic
        self.correcting = stage is not None  # Otherwise the pipeline is stock's, and is only watched.
        # A list's passes share this copy of the current graph. It is emptied when the graph changes.
        self.checkpoint = checkpoint
        self.__name__ = name_of(graph_pass)
        self.exported_program = program  # Arm's pass manager points this at the copy that it works on.

    def __call__(self, graph_module: GraphModule) -> PassResult | None:
        step = Step(self.__name__, self.graph_pass, graph_module, self.exported_program)
        watchers = observers.get()
        for observer in watchers:
            observer.pass_started(step)
        try:
            result = self._run_around_faults(graph_module)
            if result is None:
                return None
            step.graph_module, step.modified = result.graph_module, result.modified
            if watchers and step.modified and step.program and step.program.graph_module is graph_module:
                exir.set_graph_module(step.program, step.graph_module)
            for observer in watchers:
                observer.pass_finished(step)
            if self.correcting and self.dynamic and (step.modified or is_users_pass(self.graph_pass)):
                step.modified |= _make_legal(step.graph_module)
        except Exception as error:
            if not hasattr(error, "node"):
                error.node = find_culprit(error, graph_module, self._run_regardless)  # type: ignore[attr-defined]
            for observer in watchers:
                observer.pass_failed(step, error)
            raise
        return PassResult(step.graph_module, step.modified)

    def _run_around_faults(self, graph_module: GraphModule) -> PassResult | None:
        """Before partitioning, a pass leaves alone each operator that it declines or that stock crashes on.

        It starts again from a copy, since it may have been halfway through an edit. If the backend cannot
        lower that operator either, the partitioner says so. A bug in a pass of ours that is not optional is
        raised, and so is an error that no single operator explains: skipping would lose corrections.
        So is any error of a pass that needs every operator.
        """
        if not self.correcting or self.stage is Stage.BACKEND or is_users_pass(self.graph_pass):
            self.checkpoint.clear()
            return self._run(graph_module, self.graph_pass)
        if not self.checkpoint:
            self.checkpoint.append(retrace.copy_of(graph_module))
        (before,), has_hidden = self.checkpoint, False
        while True:
            try:
                result = self._run(graph_module, self.graph_pass)
                break
            except (UnsupportedReleaseError, MemoryError):
                raise
            except Exception as error:
                if getattr(self.graph_pass, "needs_every_operator", False):
                    raise
                is_bug = is_our_bug(error, self.graph_pass)
                if is_bug and not getattr(self.graph_pass, "is_optional", False):
                    raise
                if not (culprit := find_culprit(error, before, self._run_regardless)):
                    raise
                if is_bug:
                    warn_of_bug(error, self.__name__, "The pass leaves that operator as it is")
                elif not isinstance(error, EXPECTED):
                    warn_of_crash(error, self.__name__, culprit)
                retrace.hide(culprit)
                graph_module, has_hidden = retrace.copy_of(before), True
        if has_hidden:
            result = PassResult(result.graph_module if result else graph_module, True)
            retrace.reveal(result.graph_module)
        if result is None or result.modified:
            self.checkpoint.clear()
        return result

    def _run_regardless(self, graph_module: GraphModule) -> PassResult | None:
        """Arm skips a pass that has nothing to do, which would hide the operator on which it fails."""
        graph_pass = self.graph_pass
        if hasattr(graph_pass, "should_run_pass"):
            graph_pass = copy.copy(graph_pass)
            graph_pass.should_run_pass = lambda _: True
        return self._run(graph_module, graph_pass)

    def _run(self, graph_module: GraphModule, graph_pass: Any) -> PassResult | None:
        with ExitStack() as stack:
            # A user's pass runs as it was written, so that an observer sees what it really does.
            if self.correcting and not is_users_pass(graph_pass):
                graph_pass = retrace.with_cheap_retrace(graph_pass)
                if self.dynamic:
                    stack.enter_context(retrace.sizes_as_nodes(graph_module))
            program = self.exported_program
            if program and program.graph_module is graph_module and hasattr(graph_pass, "exported_program"):
                stack.callback(setattr, graph_pass, "exported_program", graph_pass.exported_program)
                graph_pass.exported_program = program
            return graph_pass(graph_module)


def name_of(graph_pass: Any) -> str:
    return getattr(graph_pass, "__name__", type(graph_pass).__name__)


@cache
def _runner_class(name: str) -> type[PassRunner]:
    """A subclass named like the pass, because torch's pass manager names a failing pass by its class."""
    return type(name, (PassRunner,), {})


def runners(
    passes: list[Any], stage: Stage | None, program: ExportedProgram | None, dynamic: bool
) -> list[PassRunner]:
    checkpoint: list[GraphModule] = []
    return [_runner_class(name_of(each))(each, stage, program, dynamic, checkpoint) for each in passes]


def _make_legal(graph_module: GraphModule) -> bool:
    changed = repair_raw_symints(graph_module, mode="input-rooted") > 0
    for module in graph_modules(graph_module):
        if reroot_sizes(module.graph):
            module.recompile()
            changed = True
    return changed
