"""Names the pass behind a wrong number, by running the graph as it stood after each pass."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from arm_passes.lowering.pipeline.driver import is_users_pass, observing, relower
from arm_passes.lowering.pipeline.observer import Observer, Step
from arm_passes.model.errors import ExecutionError
from arm_passes.verification.blame.nodes import blame_on
from arm_passes.verification.blame.simulate import simulate, trace
from arm_passes.verification.blame.snapshot import Snapshot
from arm_passes.verification.compare import Difference, Tolerance, compare
from arm_passes.verification.report.data import Blame
from arm_passes.verification.runners.reference import Executor


@dataclass(frozen=True)
class Verdict:
    """The pass at fault, or a remark on why none is named."""

    blame: Blame | None = None
    remark: str = ""


class _History(Observer):
    """The graph before the first pass, and after each that changed it."""

    def __init__(self) -> None:
        self.snapshots: list[tuple[str, Snapshot]] = []
        self._passes: list[str] = []
        self._module: fx.GraphModule | None = None

    def pass_started(self, step: Step) -> None:
        if not self.snapshots:
            self._keep("", step)

    def pass_finished(self, step: Step) -> None:
        self._passes.append(step.name)
        # The pipeline runs again on each branch of a conditional, which cannot be run alone.
        nested = step.name == self._passes[0] and len(self._passes) > 1 and step.program is not None
        if nested or self._module is None:
            self._module = None
        elif step.modified or is_users_pass(step.graph_pass):
            self._keep(step.name, step)

    def _keep(self, name: str, step: Step) -> None:
        self._module = step.graph_module
        self.snapshots.append((name, Snapshot(step.graph_module, step.program, self._passes)))


@dataclass
class _Run:
    """What running a snapshot gave. ``difference`` is None if it cannot be run here."""

    values: dict[fx.Node, Any] = field(default_factory=dict)
    difference: Difference | None = None


def _run(snapshot: Snapshot, inputs: Sequence[Any], expected: Sequence[Any], tolerance: Tolerance) -> _Run:
    run = _Run()
    try:
        with torch.no_grad():
            run.difference = compare(trace(snapshot, inputs, run.values), expected, tolerance)
    except NotImplementedError:
        pass
    except Exception as error:
        run.difference = Difference(None, str(error) or type(error).__name__)
    return run


def _same(left: torch.Tensor, right: torch.Tensor) -> bool:
    rounding = 1e-4 if left.is_floating_point() else float(left.dtype != torch.bool)
    return left.shape == right.shape and torch.allclose(left.double(), right.double(), 1e-4, rounding)


def wrong_node(
    after: Snapshot, values: dict[fx.Node, Any], right: dict[fx.Node, Any], output: int
) -> fx.Node | None:
    """Where ``after`` starts to go wrong, given its ``values`` and the ``right`` ones from before the pass.

    Retracing renames nodes, so they are matched by value. A correct rewrite makes new values too, but it
    ends in one that was there before; so the fault starts the run of new values that reaches the output.
    """
    nodes = [node for node in after.graph.nodes if node.op != "output"]
    if len(values) < len(nodes):
        return nodes[len(values)]  # It raised.
    varying = set(after.inputs)
    for node in nodes:
        if not varying.isdisjoint(node.all_input_nodes):
            varying.add(node)
    # First regardless of layout, so that a new permute is not taken for the fault.
    views: list[Callable[[torch.Tensor], torch.Tensor]] = [lambda x: x.flatten().sort().values, lambda x: x]
    for view in views:
        known = defaultdict(list)
        for value in right.values():
            if torch.is_tensor(value):
                known[value.numel(), value.dtype].append(value)
        new, pending = set(), list(after.outputs[output : output + 1])
        while pending:
            node = pending.pop()
            if node in new or node not in varying or node.op == "placeholder":
                continue
            value = values[node]
            if torch.is_tensor(value):
                if any(_same(view(value), view(each)) for each in known[value.numel(), value.dtype]):
                    continue
            elif not (isinstance(value, (list, tuple)) and value and torch.is_tensor(value[0])):
                continue  # A size.
            new.add(node)
            pending += node.all_input_nodes
        if new:
            return next(node for node in nodes if node in new)
    return next((each for each in after.outputs[output : output + 1] if isinstance(each, fx.Node)), None)


def blame_passes(
    run_passes: Callable[[], object], inputs: Sequence[Any], expected: Sequence[Any], tolerance: Tolerance
) -> Verdict | None:
    """Which of the passes that ``run_passes`` runs spoils the result; None if the last graph is right.

    The search runs backward: a graph may be wrong for a while by design, until a later pass completes it.
    """
    history = _History()
    with observing(history):
        run_passes()
    suspects: list[str] = []
    first_wrong: tuple[Snapshot, _Run] | None = None
    for name, snapshot in reversed(history.snapshots):
        run = _run(snapshot, inputs, expected, tolerance)
        if run.difference is None:
            suspects.insert(0, name)
        elif run.difference.problem:
            suspects, first_wrong = [name], (snapshot, run)
        elif not suspects:
            return None
        elif first_wrong is None or len(suspects) > 1:
            return Verdict(
                remark=f"the graph is right before {suspects[0]}, and cannot be simulated after it"
            )
        else:
            after, wrong = first_wrong
            assert wrong.difference is not None
            if 2 * (run.difference.error or 0) > (wrong.difference.error or math.inf):
                return Verdict(remark="no one pass is at fault: rounding differences add up")
            node = wrong_node(after, wrong.values, run.values, wrong.difference.output)
            return Verdict(blame_on(suspects[0], node, snapshot, after))
    return Verdict(remark="no graph between the passes could be shown right")


def blame_lowering(
    executor: Executor, lowered: ExportedProgram, inputs: Sequence[Any], tolerance: Tolerance
) -> Verdict:
    """Find the first delegate that is wrong on its own inputs, and the pass that made it so."""
    calls: list[tuple[Any, Sequence[Any], list[torch.Tensor] | None]] = []
    try:
        executor.run(lowered, inputs, on_delegate=lambda *call: calls.append(call))
    except ExecutionError:
        pass  # The last call has no outputs.
    except Exception:
        if not calls:
            return Verdict(remark="it fails before any delegate runs")
    for delegate, operands, outputs in calls:
        program = delegate.original_module
        expected = simulate(Snapshot(program.graph_module, program), operands)
        own = tolerance.inside(expected)
        if outputs is None or compare(outputs, expected, own).problem:
            verdict = blame_passes(lambda: relower(delegate), operands, expected, own)  # noqa: B023
            return verdict or Verdict(
                remark="the graph is right after every pass; the cause lies in serializing it, "
                "or in the reference model's arithmetic, such as a long sum in float32"
            )
    return Verdict(
        remark="each delegate is within tolerance on its own inputs, "
        "so the cause lies outside Arm's passes or in rounding that adds up"
    )
