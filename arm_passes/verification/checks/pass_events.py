"""Observes passes as they run, for the faults that need no input: crashes, raw SymInts and added guards."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx
from torch.export import ExportedProgram

from arm_passes.lowering.pipeline.observer import Observer, Step
from arm_passes.lowering.pipeline.runner import is_users_pass
from arm_passes.model.errors import root_cause, summarize
from arm_passes.symbolic import find_raw_symints
from arm_passes.symbolic.declared import added_guards, shape_env_of
from arm_passes.symbolic.guards import GuardError
from arm_passes.upstream.torch_private import original_symbols
from arm_passes.verification.blame.nodes import blame_on, node_at
from arm_passes.verification.blame.snapshot import Snapshot
from arm_passes.verification.report.data import Blame


@dataclass(frozen=True)
class Event:
    """Something that a pass did wrong. ``stage`` is the report's stage for it."""

    stage: str
    message: str
    blame: Blame
    by_user: bool
    guard: sympy.Basic | None = None
    error: BaseException | None = None


def rewritten_node(before: Snapshot, after: Snapshot, symbols: set[sympy.Basic]) -> fx.Node | None:
    """The operator on ``symbols`` that a pass most likely looked at: the first that it replaced, if any."""

    def depends(node: fx.Node) -> bool:
        values = [each.meta.get("val") for each in (node, *node.all_input_nodes)]
        sizes = [size for each in values if torch.is_tensor(each) for size in each.shape]  # type: ignore[union-attr]
        return any(isinstance(size, torch.SymInt) and original_symbols(size) & symbols for size in sizes)

    def key(node: fx.Node) -> tuple[Any, str]:
        return node.target, str(fx.map_arg(node.args, lambda each: str(each.target)))

    operators = [node for node in before.graph.nodes if node.op == "call_function" and depends(node)]
    gone = Counter(map(key, before.graph.nodes)) - Counter(map(key, after.graph.nodes))
    return next((node for node in operators if key(node) in gone), next(iter(operators), None))


class EventRecorder(Observer):
    """Collects ``events``. A raw SymInt is blamed on the pass that adds it, not on later ones."""

    def __init__(self, progress: Callable[[str], None] | None = None) -> None:
        self.events: list[Event] = []
        self.inside_delegate = False
        self._progress = progress
        self._before: Snapshot | None = None
        self._module: fx.GraphModule | None = None
        self._shape_env: Any = None
        self._guards = 0
        self._raw: set[str] = set()

    def delegate_started(self, program: ExportedProgram) -> None:
        self.inside_delegate = True

    def delegate_finished(self, tosa: bytes) -> None:
        self.inside_delegate = False

    def pass_started(self, step: Step) -> None:
        if self._progress:
            self._progress(step.name)
        if self._module is not step.graph_module or self._before is None:
            self._module, self._before = step.graph_module, Snapshot(step.graph_module)
            self._shape_env = shape_env_of(step.graph_module)
            self._raw = {str(raw.value) for raw in find_raw_symints(step.graph_module)}
        self._guards = len(self._shape_env.guards) if self._shape_env else 0

    def pass_finished(self, step: Step) -> None:
        before, by_user = self._before, is_users_pass(step.graph_pass)
        assert before is not None
        changed = step.modified or by_user  # A user's pass may edit the graph and not say so.
        if changed:
            self._before = None
            raw = next(
                (each for each in find_raw_symints(step.graph_module) if str(each.value) not in self._raw),
                None,
            )
            if raw and not self._has("raw-symints", step.name):
                blame = blame_on(step.name, raw.node, before, Snapshot(step.graph_module))
                message = (
                    f"the size {raw.value} is stored raw in a node's arguments, with no producer in the graph"
                )
                self.events.append(Event("raw-symints", message, blame, by_user))
        for guard in added_guards(self._shape_env, self._guards)[:1]:
            if not self._has("guards", step.name):
                after = Snapshot(step.graph_module)
                blame = blame_on(step.name, rewritten_node(before, after, guard.free_symbols), before, after)
                message = f"the graph now holds only where {guard}, which the declared ranges do not imply"
                self.events.append(Event("guards", message, blame, by_user, guard=guard))

    def pass_failed(self, step: Step, error: Exception) -> None:
        before, self._before = self._before, None
        blame = blame_on(step.name, node_at(error), before or "", Snapshot(step.graph_module))
        cause, by_user = root_cause(error), is_users_pass(step.graph_pass)
        if isinstance(cause, GuardError):  # Our driver stops a pass where stock would add the guard.
            message = f"the pass branches on {cause.expr}, which the declared ranges do not settle"
            self.events.append(Event("guards", message, blame, by_user, cause.expr, error))
        else:
            self.events.append(Event("lower", summarize(cause), blame, by_user, error=error))

    def _has(self, stage: str, pass_name: str) -> bool:
        return any((event.stage, event.blame.pass_name) == (stage, pass_name) for event in self.events)
