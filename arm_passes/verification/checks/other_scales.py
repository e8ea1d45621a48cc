"""Judges a file that was quantized with other scales than its reference: does it hold the same model?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from arm_passes.buckets.manifest import Quantization
from arm_passes.model.graphs import Result, State
from arm_passes.model.samples import Sample
from arm_passes.running.compare import compare, distance, output_names
from arm_passes.verification.checks.judge import Judge, Judgement
from arm_passes.verification.fitted import Fitted

_DRAWS = 4
_MARGIN = 3  # times the noise that rounding is expected to give
_ADVICE = (
    "; the file holds another model, or was quantized by another recipe, which ModelQuantizationConfig or "
    "ModelConverted can give"
)


def _rms(tensor: torch.Tensor) -> float:
    return float(tensor.double().nan_to_num(0, 0, 0).square().mean().sqrt())


@dataclass(frozen=True)
class OtherScalesJudge(Judge):
    """``grids`` has the file's own quantization of each output, where that is known.

    ``sees_every_layer`` is false for a compiled delegate, which shows its inputs and outputs only.
    """

    grids: Sequence[Quantization | None] = ()
    sees_every_layer: bool = False

    def _output_problem(
        self, index: int, actual: Any, expected: Any, noisy: Sequence[Any], step: float
    ) -> str:
        if not expected.is_floating_point():
            is_near_a_tie = torch.stack([each != expected for each in noisy]).any(0)
            share = float(((actual != expected) & ~is_near_a_tie).float().mean())
            return f"differs in {share:.0%} of its elements" if share > 0.25 else ""
        noise = _rms(torch.stack([distance(each, expected) for each in noisy]))
        if grid := self.grids[index]:
            low, high = ((end - grid.zero_point) * grid.scale for end in (grid.minimum, grid.maximum))
            expected = expected.clamp(low, high)
        error = _rms(distance(actual, expected))
        allowed = _MARGIN * noise + step / 2 + _rms(expected) / 100
        return (
            f"is off by {error:.2g} on average, where rounding explains {allowed:.2g}"
            if error > allowed
            else ""
        )

    def _judge_call(self, call: Sample, state: State, actual: Result) -> tuple[Judgement, State]:
        fitted = Fitted(actual.inner or ())
        expected = self.reference.call(call, state, fitted.fitting())
        if (stray := fitted.stray) and self.sees_every_layer:
            return Judgement(
                None, problem=f"the result of {stray.node.name} {stray.problem}", stray=stray
            ), {}
        own = [self.tolerance.step(index) or 0 for index in range(len(self.grids))]
        coarser = max(
            [1, *(grid.scale / step for grid, step in zip(self.grids, own, strict=True) if grid and step)]
        )
        draws = [self.reference.call(call, state, fitted.with_noise(coarser, seed)) for seed in range(_DRAWS)]
        for index, name in enumerate(output_names(len(expected.outputs))):
            got, due, noisy = (
                actual.outputs[index],
                expected.outputs[index],
                [d.outputs[index] for d in draws],
            )
            if not (torch.is_tensor(due) and due.numel()):
                continue
            if problem := self._output_problem(index, got, due, noisy, own[index] * coarser):
                return Judgement(None, problem=f"{name} {problem}"), {}
        return Judgement(None), expected.state or {}

    def judge(
        self, calls: Sequence[Sample], results: Sequence[Result], floats: Sequence[Result]
    ) -> Judgement:
        state: State = {}
        errors, pairs = [], []
        for call, actual, due in zip(calls, results, floats, strict=True):
            actual.outputs = actual.outputs[-len(due.outputs) :]  # Inputs that a method updates come first.
            apart = compare(actual.outputs, due.outputs, self.tolerance)
            if apart.error is None or (apart.problem and self.tolerance.is_the_users):
                return Judgement(None, apart.error, apart.problem)
            found, state = self._judge_call(call, state, actual)
            if found.problem:
                return Judgement(None, apart.error, found.problem + _ADVICE, found.stray)
            errors.append(apart.error)
            pairs.append((actual.outputs, due.outputs))
        return Judgement(None, max(errors), beside_float=pairs)
