"""Turns what a ``Watch`` saw into findings: which events fail the model, and at which size."""

import contextlib
import dataclasses
from collections.abc import Iterator

import sympy

from arm_passes.lowering.observer import observing
from arm_passes.symbolic import find_raw_symints
from arm_passes.symbolic.ranges import added_guards, declare_ranges, shape_env_of
from arm_passes.verification.choice import counterexample
from arm_passes.verification.errors import root_cause
from arm_passes.verification.ledger import Ledger, crash
from arm_passes.verification.model import Model
from arm_passes.verification.nodes import blame_on, node_at
from arm_passes.verification.render import count
from arm_passes.verification.report import Finding, Shapes
from arm_passes.verification.watch import Event, Watch

__all__ = ["Audit"]


class Audit:
    """Our pipeline repairs raw SymInts, and leaves an operator on the CPU where a pass crashes or adds a
    guard. That is a warning if the pass is Arm's or ours. With stock, or in the user's pass, it is a fault.
    """

    def __init__(self, ledger: Ledger, stock: bool) -> None:
        self.breaking_shapes: list[Shapes] = []
        self._ledger, self._stock = ledger, stock
        self._events: list[tuple[Event, Model]] = []
        self._standing: list[tuple[sympy.Basic, Model]] = []

    @property
    def found_anything(self) -> bool:
        return any(self._stock or event.by_user or event.guard is not None for event, _ in self._events)

    @contextlib.contextmanager
    def watching(self, stage: str, model: Model) -> Iterator[None]:
        """Run ``stage``, which runs passes on ``model``, under observation."""
        watch = Watch(self._ledger.progress)
        if shape_env := shape_env_of(model.program.graph_module):
            declare_ranges(shape_env, model.program.range_constraints)
        since = len(shape_env.guards) if shape_env else 0

        def explain(stage: str, error: BaseException) -> Finding:
            crashes = (
                each for each in watch.events if each.error and root_cause(each.error) is root_cause(error)
            )
            blame = next((each.blame for each in crashes), None)
            if blame is None and watch.inside_delegate and self._stock:
                blame = blame_on("the TOSA serializer", node_at(error))
            return dataclasses.replace(crash(stage, error), blame=blame, shapes=_smallest(model))

        with self._ledger.running(stage, explain), observing(watch):
            yield
        self._events += [(event, model) for event in watch.events]
        self._standing += [(guard, model) for guard in added_guards(shape_env, since)]

    def check_export(self, model: Model) -> None:
        """A program may come with raw SymInts, from passes that ran before it reached us."""
        if raw := next(iter(find_raw_symints(model.program.graph_module)), None):
            message = f"the size {raw.value} is stored raw in node {raw.node.name} before any pass has run"
            self._ledger.add(Finding("raw-symints", message, shapes=_smallest(model)))

    def conclude(self, failed_passes: set[str]) -> None:
        """``failed_passes`` are those for which our partitioner left operators on the CPU."""
        blamed: dict[str, list[str]] = {"raw-symints": [], "guards": [], "crash": []}
        repaired = set()
        for event, model in self._events:
            name, fatal = event.blame.pass_name, self._stock or event.by_user
            if event.stage == "crash":
                if name in failed_passes and name not in blamed["crash"]:
                    message = f"a pass crashed, so its operators stay on the CPU: {event.message}"
                    finding = crash("lower", event.error or Exception())
                    self._ledger.add(
                        dataclasses.replace(finding, message=message, blame=event.blame, fatal=fatal)
                    )
                    blamed["crash"].append(name)
            elif event.guard is None and not fatal:
                repaired.add(name)
            else:
                standing = any(guard == event.guard for guard, _ in self._standing)
                shapes = _smallest(model) if event.guard is None else self._breaking(event.guard, model)
                if not (fatal or standing or name in failed_passes) or name in blamed[event.stage]:
                    continue  # The attempt was dropped, and a later one succeeded.
                # Later passes often trip over the first one's work, so only the first is described.
                if not blamed[event.stage] or event.by_user:
                    fallback = name in failed_passes
                    message = event.message + ("; its operators stay on the CPU" if fallback else "")
                    fatal = fatal or not fallback
                    self._ledger.add(Finding(event.stage, message, event.blame, shapes, fatal))
                blamed[event.stage].append(name)

        for name in sorted(failed_passes.difference(*blamed.values())):
            message = f"{name} failed, so its operators stay on the CPU"
            self._ledger.add(Finding("lower", message, fatal=False))

        seen = {event.guard for event, _ in self._events}
        stray = [(guard, model) for guard, model in self._standing if guard not in seen]
        for guard, model in stray[: 0 if blamed["guards"] else 1]:
            if shapes := self._breaking(guard, model):
                message = f"ExecuTorch assumed {guard} outside Arm's passes; a size that breaks it is run too"
                self._ledger.add(Finding("guards", message, shapes=shapes, fatal=False))
        clean = f"none left; repaired after {count(len(repaired), 'pass')}" if repaired else "none"
        for stage, nothing in (("raw-symints", clean), ("guards", "none added")):
            found = any(finding.stage == stage for finding in self._ledger.report.findings)
            if blamed[stage] or found:
                self._ledger.conclude(stage, _listed(blamed[stage]))
            elif not (self._ledger.failed("quantize") or self._ledger.failed("lower")):
                self._ledger.conclude(stage, nothing)

    def _breaking(self, guard: sympy.Basic, model: Model) -> Shapes | None:
        if (sizes := counterexample(model.space, guard)) is None:
            return None
        self.breaking_shapes.append(shapes := model.space.shapes(sizes))
        return shapes


def _smallest(model: Model) -> Shapes:
    space = model.space
    return space.shapes(space.smallest if space.admits(space.smallest) else space.example)


def _listed(passes: list[str]) -> str:
    if not passes:
        return "outside Arm's passes"
    return f"from {passes[0]}" + (f" and {len(passes) - 1} more" if passes[1:] else "")
