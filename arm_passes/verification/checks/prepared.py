"""Checks that the prepared model computes what the float one does. It must, since observers round nothing."""

from collections.abc import Callable, Sequence

import torch
from torch import fx

from arm_passes.model.exported import Model
from arm_passes.model.samples import Sample
from arm_passes.running.compare import Tolerance, compare
from arm_passes.running.eager import EagerRunner
from arm_passes.verification.blame.search import attempt, blame_passes
from arm_passes.verification.checks.judge import Judge
from arm_passes.verification.checks.trials import Trials
from arm_passes.verification.report.data import Finding, Outcome


def check_prepared(
    original: EagerRunner, prepared: fx.GraphModule, samples: Sequence[Sample], annotate: Callable[[], object]
) -> list[Outcome]:
    """Returns no outcome if the models agree. ``annotate`` reruns the quantizer's passes, for blame."""
    trials = Trials(EagerRunner(original.model, prepared), Judge(original, Tolerance()), original, jobs=1)
    runs = map(trials.run, sorted(samples, key=lambda each: each.volume))
    if (run := next((each for each in runs if each.trial.status == "failed"), None)) is None:
        return []
    expected = original.call(run.sample, {}).outputs
    verdict = attempt(
        lambda: blame_passes(
            annotate, run.sample.inputs, lambda outputs, _: compare(outputs, expected, Tolerance())
        )
    )
    message = f"the quantizer changes the model before anything is rounded: {run.trial.message}"
    finding = Finding("numerics", message, verdict.blame, run.sample.shapes)
    return [Outcome("numerics", "the prepared model differs from the float one", [finding], run.sample)]


def check_initial_state(original: Model, converted: Model) -> list[Finding]:
    """Calibration writes to the buffers, and must not leave its traces in them."""
    due, held = (dict(each.program.named_buffers()) for each in (original, converted))
    updated = original.call(original.example).state or {}
    moved = [
        name for name in updated if name in due and name in held and not torch.equal(due[name], held[name])
    ]
    return [
        Finding("quantize", f"the converted model starts from another value of {name}") for name in moved[:1]
    ]
