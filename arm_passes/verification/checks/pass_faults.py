"""Turns what passes were seen to do into findings: which events fail the model, and at which size."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence

import sympy

from arm_passes.lowering.pipeline.driver import observing
from arm_passes.model.errors import root_cause
from arm_passes.model.exported import Model
from arm_passes.model.lower import Method
from arm_passes.model.shapes import Shapes
from arm_passes.model.words import count
from arm_passes.symbolic import find_raw_symints
from arm_passes.symbolic.declared import added_guards, shape_env_of
from arm_passes.verification.blame.nodes import blame_on, node_at
from arm_passes.verification.checks.pass_events import Event, EventRecorder
from arm_passes.verification.inputs.sizes import counterexample
from arm_passes.verification.report.data import Finding, Outcome
from arm_passes.verification.report.stage_log import crash


class PassFaults:
    """Our pipeline repairs raw SymInts, and leaves an operator on the CPU where a pass crashes or adds a
    guard. That is a warning if the pass is Arm's or ours. With stock, or in the user's pass, it is a fault.
    """

    def __init__(self, stock: bool, progress: Callable[[str], None]) -> None:
        self.breaking_shapes: list[Shapes] = []
        self._stock, self._progress = stock, progress
        self._events: list[tuple[Event, Model]] = []
        self._standing: list[tuple[sympy.Basic, Model]] = []
        self._recorder, self._size = EventRecorder(), Shapes()

    @property
    def found_anything(self) -> bool:
        return any(self._stock or event.by_user or event.guard is not None for event, _ in self._events)

    @contextlib.contextmanager
    def watching(self, model: Model, shapes: Shapes | None = None) -> Iterator[None]:
        """Observes the passes that run on ``model``, or on its bucket of these ``shapes``."""
        self._recorder, self._size = EventRecorder(self._progress), shapes or model.space.smallest_shapes
        shape_env = shape_env_of(model.program.graph_module)
        since = len(shape_env.guards) if shape_env else 0
        try:
            with observing(self._recorder):
                yield
        finally:
            self._events += [(event, model) for event in self._recorder.events]
            self._standing += [(guard, model) for guard in added_guards(shape_env, since)]

    def explain(self, stage: str, error: BaseException) -> Finding:
        """The finding for an error that ended the latest ``watching``."""
        crashes = (e for e in self._recorder.events if e.error and root_cause(e.error) is root_cause(error))
        blame = next((each.blame for each in crashes), None)
        if blame is None and self._recorder.inside_delegate and self._stock:
            blame = blame_on("the TOSA serializer", node_at(error))
        return dataclasses.replace(crash(stage, error), blame=blame, shapes=self._size)

    def outcomes(self, methods: Sequence[Method]) -> Iterator[Outcome]:
        """``methods`` is empty if the lowering did not finish."""
        failed_passes = {each.failed_pass for m in methods for each in m.cpu_operators if each.failed_pass}
        blamed: dict[str, list[str]] = {"raw-symints": [], "guards": [], "lower": []}
        findings, repaired = [], set()
        for event, model in self._events:
            name, fatal = event.blame.pass_name, self._stock or event.by_user
            fallback = name in failed_passes
            message = event.message + ("; its operators stay on the CPU" if fallback else "")
            is_standing = any(guard == event.guard for guard, _ in self._standing)
            shapes = (
                model.space.smallest_shapes if event.guard is None else self._breaking(event.guard, model)
            )
            if event.stage == "raw-symints" and not fatal:
                repaired.add(name)
            # Otherwise the attempt was dropped, and a later one succeeded.
            elif (fallback or (event.stage != "lower" and (fatal or is_standing))) and name not in blamed[
                event.stage
            ]:
                # Later passes often trip over the first one's work, so only the first is described.
                if not blamed[event.stage] or event.by_user or event.stage == "lower":
                    trace = crash("", event.error).traceback if event.error else None
                    findings.append(
                        Finding(event.stage, message, event.blame, shapes, fatal or not fallback, trace)
                    )
                blamed[event.stage].append(name)
        for name in sorted(failed_passes.difference(*blamed.values())):
            findings.append(Finding("lower", f"{name} failed, so its operators stay on the CPU", fatal=False))
        seen = {event.guard for event, _ in self._events}
        for guard, model in [each for each in self._standing if each[0] not in seen][
            : 0 if blamed["guards"] else 1
        ]:
            if shapes := self._breaking(guard, model):
                message = f"ExecuTorch assumed {guard} outside Arm's passes; a size that breaks it is run too"
                findings.append(Finding("guards", message, shapes=shapes, fatal=False))
        clean = f"none left; repaired after {count(len(repaired), 'pass')}" if repaired else "none"
        for stage, nothing in (("raw-symints", clean), ("guards", "none added"), ("lower", "")):
            own = [each for each in findings if each.stage == stage]
            if own or (methods and nothing):
                yield Outcome(stage, nothing and (_listed(blamed[stage]) if own else nothing), own)

    def _breaking(self, guard: sympy.Basic, model: Model) -> Shapes | None:
        if (sizes := counterexample(model.space, guard)) is None:
            return None
        self.breaking_shapes.append(shapes := model.space.shapes(sizes))
        return shapes


def raw_sizes_in(model: Model) -> Iterator[Outcome]:
    """A program may come with raw SymInts, from passes that ran before it reached us."""
    for raw in itertools.islice(find_raw_symints(model.program.graph_module), 1):
        message = f"the size {raw.value} is stored raw in node {raw.node.name} before any pass has run"
        yield Outcome(
            "raw-symints", _listed([]), [Finding("raw-symints", message, shapes=model.space.smallest_shapes)]
        )


def _listed(passes: list[str]) -> str:
    if not passes:
        return "outside Arm's passes"
    return f"from {passes[0]}" + (f" and {len(passes) - 1} more" if passes[1:] else "")
