"""Names the pass behind a wrong number, by running the graph as it stood after each pass."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from arm_passes.lowering.pipeline.driver import observing, relower
from arm_passes.lowering.pipeline.observer import Observer, Step
from arm_passes.lowering.pipeline.runner import is_users_pass
from arm_passes.model.errors import ExecutionError, summarize
from arm_passes.model.quantize import is_quantized
from arm_passes.model.samples import Sample
from arm_passes.running.compare import Difference, Tolerance, compare
from arm_passes.running.reference import DelegateCall, ReferenceRunner
from arm_passes.upstream.torch_private import pytree
from arm_passes.verification.blame.nodes import blame_on
from arm_passes.verification.blame.simulate import simulate, trace
from arm_passes.verification.blame.snapshot import Snapshot
from arm_passes.verification.report.data import Blame
from arm_passes.verification.stepwise import InStep

_QUANTIZED = (torch.int8, torch.uint8, torch.int16)
# Rounding may put a right graph slightly past the tolerance. So a graph counts as wrong only if its excess is
# at least _SURELY, or at least 1 / _JUMP of the next graph's.
_JUMP, _SURELY = 8, 1000


@dataclass(frozen=True)
class Verdict:
    """The pass at fault, or a remark on why none is named."""

    blame: Blame | None = None
    remark: str = ""


def attempt(search: Callable[[], Verdict | None]) -> Verdict:
    """A failure of the search must not hide the fault that was found."""
    try:
        return search() or Verdict()
    except Exception as error:
        return Verdict(remark=f"the search for the pass failed with {summarize(error)}")


class _History(Observer):
    """The graph before the first pass, and after each that changed it."""

    def __init__(self) -> None:
        self.snapshots: list[tuple[str, Snapshot]] = []
        self._passes: list[str] = []
        self._is_nested = False

    def pass_started(self, step: Step) -> None:
        if not self.snapshots:
            self._keep("", step)

    def pass_finished(self, step: Step) -> None:
        self._passes.append(step.name)
        # The pipeline runs again on each branch of a conditional, which cannot be run alone.
        self._is_nested |= step.name == self._passes[0] and len(self._passes) > 1 and step.program is not None
        if not self._is_nested and (step.modified or is_users_pass(step.graph_pass)):
            self._keep(step.name, step)

    def _keep(self, name: str, step: Step) -> None:
        self.snapshots.append((name, Snapshot(step.graph_module, step.program, self._passes)))


@dataclass
class _Run:
    """What running a snapshot gave. ``difference`` is None if it cannot be run here."""

    values: dict[fx.Node, Any] = field(default_factory=dict)
    difference: Difference | None = None


Measure = Callable[[Sequence[Any], Sequence[Any]], Difference]
"""How wrong a graph is, from its outputs and all the values on the way."""


def _run(snapshot: Snapshot, inputs: Sequence[Any], measure: Measure) -> _Run:
    run = _Run()
    try:
        with torch.no_grad():
            outputs = trace(snapshot, inputs, run.values)
            run.difference = measure(outputs, pytree.tree_leaves(list(run.values.values())))
    except NotImplementedError:
        pass
    except Exception as error:
        run.difference = Difference(None, str(error) or type(error).__name__, excess=math.inf)
    return run


def _same(left: torch.Tensor, right: torch.Tensor) -> bool:
    return not compare([left], [right], Tolerance(steps=[1.0 if left.dtype in _QUANTIZED else None])).problem


def wrong_node(
    after: Snapshot, values: dict[fx.Node, Any], right: dict[fx.Node, Any], output: int
) -> fx.Node | None:
    """Where ``after`` starts to go wrong, given its ``values`` and the ``right`` ones from before the pass.

    Retracing renames nodes, so they are matched by value. A correct rewrite makes new intermediate values,
    but its result existed before. So the fault is the first of the new values that lead to the output.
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


def blame_passes(run_passes: Callable[[], object], inputs: Sequence[Any], measure: Measure) -> Verdict | None:
    """Which of the passes that ``run_passes`` runs spoils the result; None if the last graph is right.

    The search runs backward: a graph may be wrong for a while by design, until a later pass completes it.
    """
    history = _History()
    with observing(history):
        run_passes()
    suspects: list[str] = []
    first_wrong: tuple[Snapshot, _Run] | None = None
    for name, snapshot in reversed(history.snapshots):
        run = _run(snapshot, inputs, measure)
        worst = first_wrong[1].difference.excess if first_wrong and first_wrong[1].difference else 0
        if run.difference is None:
            suspects.insert(0, name)
        elif run.difference.problem and run.difference.excess >= min(worst / _JUMP, _SURELY):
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
            node = wrong_node(after, wrong.values, run.values, wrong.difference.output)
            return Verdict(blame_on(suspects[0], node, snapshot, after))
    return Verdict(remark="no graph between the passes could be shown right")


def _measure_of(program: ExportedProgram, operands: Sequence[Any], tolerance: Tolerance) -> Measure:
    """A measure that compares results with those of a delegate's own program, before Arm's passes."""
    original = Snapshot(program.graph_module, program)
    expected = simulate(original, operands)
    if not is_quantized(program):
        return lambda outputs, _: compare(outputs, expected, Tolerance(tolerance.atol, tolerance.rtol))
    steps = Tolerance(steps=[1.0 if each.dtype in _QUANTIZED else None for each in expected])

    def measure(outputs: Sequence[Any], values: Sequence[Any]) -> Difference:
        hook = InStep(filter(torch.is_tensor, values))
        with torch.no_grad():
            found = compare(outputs, trace(original, operands, {}, hook), steps)
        problem = found.problem or (hook.stray.problem if hook.stray else "")
        return dataclasses.replace(found, problem=problem, excess=math.inf if problem else 0)

    return measure


def blame_lowering(runner: ReferenceRunner, samples: Sequence[Sample], tolerance: Tolerance) -> Verdict:
    """Finds the delegate that is wrong on its own inputs, and the pass that made it so."""
    calls: list[DelegateCall] = []
    try:
        runner.run_calls(samples, calls.append)
    except ExecutionError:
        pass  # The last call has no outputs.
    except Exception:
        if not calls:
            return Verdict(remark="it fails before any delegate runs")
    wrong = []
    for call in calls:
        measure = _measure_of(call.delegate.original_module, call.inputs, tolerance)
        excess = math.inf if call.outputs is None else measure(call.outputs, call.inner).excess
        if excess > 0:
            wrong.append((excess, call, measure))
        if excess > _SURELY:
            break
    if not wrong:
        return Verdict(
            remark="each delegate is right on its own inputs, so the cause lies outside Arm's passes"
        )
    _, call, measure = max(wrong, key=lambda each: each[0])
    return blame_passes(lambda: relower(call.delegate), call.inputs, measure) or Verdict(
        remark="the graph is right after every pass; the cause lies in serializing it, "
        "or in the reference model's arithmetic, such as a long sum in float32"
    )
