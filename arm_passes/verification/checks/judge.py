"""Whether the results of some calls are right: within rounding in float, and operator by operator in int8."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from arm_passes.model.graphs import Result, State
from arm_passes.model.samples import Sample
from arm_passes.running.compare import Difference, Tolerance, compare, output_names
from arm_passes.running.eager import EagerRunner, Hook
from arm_passes.verification.rounding import rounding_slack
from arm_passes.verification.stepwise import InStep, Stray


@dataclass(frozen=True)
class Judgement:
    """``error`` is the outputs' distance from the lowered model, and ``float_error`` from the float one.

    For a file with scales of its own, ``beside_float`` has each call's outputs, with the float model's.
    """

    error: float | None
    float_error: float | None = None
    problem: str = ""
    stray: Stray | None = None
    beside_float: Sequence[tuple[list[Any], list[Any]]] = ()


@dataclass(frozen=True)
class Judge:
    """``reference`` is the model that was lowered.

    ``state_steps`` has the quantization step of each buffer and input that it writes.
    """

    reference: EagerRunner
    tolerance: Tolerance
    state_steps: dict[Any, float | None] = dataclasses.field(default_factory=dict)
    is_quantized: bool = False

    def _one_call(self, call: Sample, state: State, actual: Result, expected: Result) -> Judgement:
        # What one side does not write keeps the value that it had.
        before: dict[Any, Any] = {
            **dict(self.reference.graph.named_buffers()),
            **state,
            **dict(enumerate(call.inputs)),
        }
        keys = [] if actual.state is None else [*(actual.state | (expected.state or {}))]
        keys = [*keys, *(() if actual.written is None else actual.written | (expected.written or {}))]  # type: ignore[list-item]
        keys = [key for key in keys if key in before]
        inputs = self.reference.model.space.names
        names = output_names(len(expected.outputs))
        names += [f"the new value of {inputs[key] if isinstance(key, int) else key}" for key in keys]
        steps = [*map(self.tolerance.step, range(len(expected.outputs))), *map(self.state_steps.get, keys)]
        tolerance = dataclasses.replace(self.tolerance, steps=steps)

        def flat(result: Result) -> list[Any]:
            after = before | (result.state or {}) | (result.written or {})
            return [*result.outputs, *(after[key] for key in keys)]

        def under(hook: Hook) -> list[Any]:
            return flat(self.reference.call(call, state, hook))

        def against(due: list[Any], slack: Sequence[Any] = ()) -> Difference:
            return compare(flat(actual), due, tolerance, names, slack)

        found = against(flat(expected))
        if tolerance.is_the_users and found.problem:
            return Judgement(found.error, problem=found.problem)
        if self.is_quantized and actual.inner is not None:
            # The user's tolerance applies to the outputs only, not to each operator.
            tolerance = Tolerance(steps=steps)
            problem = against(under(hook := InStep(actual.inner))).problem
            if (stray := hook.stray) and not problem:
                problem = f"the result of {stray.node.name} {stray.problem}"
            return Judgement(found.error, problem=problem, stray=stray)
        if found.problem and found.error is not None:
            return Judgement(
                found.error, problem=against(flat(expected), rounding_slack(under, flat(expected))).problem
            )
        return Judgement(found.error, problem=found.problem)

    def judge(
        self, calls: Sequence[Sample], results: Sequence[Result], floats: Sequence[Result]
    ) -> Judgement:
        """Judges calls in turn. The reference starts each from the state that the program really had."""
        state: State = {}
        found = []
        for turn, (call, actual, due) in enumerate(zip(calls, results, floats, strict=True)):
            is_known = not (turn or self.is_quantized or self.reference.is_stand_in)
            expected = due if is_known else self.reference.call(call, state)
            # ExecuTorch's runtimes return the inputs that a method updates too, ahead of its outputs.
            outputs = actual.outputs[-len(expected.outputs) :] if actual.written is None else actual.outputs
            actual.outputs = outputs
            each = self._one_call(call, state, actual, expected)
            problem = f"{each.problem} in call {turn + 1}" if each.problem and turn else each.problem
            float_error = compare(outputs, due.outputs, self.tolerance).error if self.is_quantized else None
            found.append(dataclasses.replace(each, float_error=float_error, problem=problem))
            state = (expected.state if actual.state is None else actual.state) or {}
        worst = next((each for each in found if each.problem), found[0])
        errors = [[getattr(each, name) for each in found] for name in ("error", "float_error")]
        error, float_error = (None if None in each else max(each) for each in errors)
        return dataclasses.replace(worst, error=error, float_error=float_error)
