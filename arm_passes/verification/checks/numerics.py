"""The numerics stage: sweep the sizes, then shrink and blame the first failure."""

from collections.abc import Callable, Sequence

from arm_passes.model.errors import UsageError, summarize
from arm_passes.model.samples import Sample
from arm_passes.model.sizes import Sizes
from arm_passes.verification.blame.search import Verdict, blame_lowering, blame_passes
from arm_passes.verification.checks.trials import Trials
from arm_passes.verification.compare import STEPS, Tolerance
from arm_passes.verification.inputs.sizes import shrink
from arm_passes.verification.inputs.values import make_sample
from arm_passes.verification.report.data import Finding, Outcome, Trial
from arm_passes.verification.report.text import count, format_error
from arm_passes.verification.runners.base import method_for

Progress = Callable[[str], None]
_SUSPECT_STEPS = 2 * STEPS  # from float: the quantizer's passes are checked
_POOR_STEPS = 25  # from float: a tenth of the int8 range


def _smallest_failure(trials: Trials, sample: Sample, trial: Trial, seed: int) -> tuple[Sample, Trial]:
    model = trials.original or trials.reference
    smallest = sample, trial

    def fails(sizes: Sizes) -> bool:
        nonlocal smallest
        candidate = make_sample(model, sizes, "shrunk", seed)
        result = trials.trial(candidate)
        if result.status == "failed" and candidate.volume <= smallest[0].volume:
            smallest = candidate, result
        return result.status == "failed"

    shrink(model.space, sample.sizes, fails)
    return smallest


def _attempt(search: Callable[[], Verdict | None]) -> Verdict | None:
    """A failure of the search must not hide the fault that was found."""
    try:
        return search()
    except Exception as error:
        return Verdict(remark=f"the search for the pass failed with {summarize(error)}")


def _check_lowering(
    progress: Progress, trials: Trials, failures: list[tuple[Sample, Trial]], seed: int, shrinking: bool
) -> tuple[list[Finding], Sample]:
    sample, trial = min(failures, key=lambda each: each[0].volume)
    hung = "--timeout" in trial.message  # Each further run would take as long.
    if shrinking and not hung:
        progress("looking for the smallest failing size")
        sample, trial = _smallest_failure(trials, sample, trial, seed)
    verdict = None
    if not hung:
        progress("looking for the pass at fault")
        verdict = _attempt(
            lambda: blame_lowering(
                trials.executor,
                method_for(trials.executor.methods, sample).lowered,
                sample.inputs,
                trials.tolerance,
            )
        )
    message = f"{trial.message}; {verdict.remark}" if verdict and verdict.remark else trial.message
    return [Finding("numerics", message, verdict.blame if verdict else None, sample.shapes)], sample


def _check_quantizer(
    progress: Progress, trials: Trials, runs: list[tuple[Sample, Trial]], annotate: Callable[[], object]
) -> tuple[list[Finding], Sample | None]:
    """A quantizer's pass that bakes a size in leaves TOSA equal to the quantized model, but not to float."""
    far = [(sample, trial) for sample, trial in runs if (trial.float_error or 0) > _SUSPECT_STEPS]
    if not far or trials.original is None:
        return [], None
    original, tolerance = trials.original, Tolerance(steps=trials.tolerance.steps)
    progress("checking the quantizer's passes")
    worst = max(far, key=lambda each: each[1].float_error or 0)

    def search(sample: Sample) -> Verdict | None:
        return _attempt(lambda: blame_passes(annotate, sample.inputs, original(sample.inputs), tolerance))

    verdict = search(worst[0])
    if verdict and verdict.blame:
        smallest = min(far, key=lambda each: each[0].volume)
        if smallest is not worst and (other := search(smallest[0])) and other.blame:
            worst, verdict = smallest, other
        distance = format_error(worst[1].float_error, "steps")
        message = f"the output is {distance} from the float model: a pass of the quantizer changes the result"
        return [Finding("numerics", message, verdict.blame, worst[0].shapes)], worst[0]
    if (worst[1].float_error or 0) > _POOR_STEPS:
        distance = format_error(worst[1].float_error, "steps")
        message = (
            f"the output is up to {distance} from the float model; --calibration with real data may help"
        )
        return [Finding("numerics", message, fatal=False)], None
    return [], None


def check_numerics(
    trials: Trials,
    samples: Sequence[Sample],
    annotate: Callable[[], object],
    seed: int,
    shrinking: bool,
    progress: Progress,
) -> tuple[list[Trial], Outcome]:
    """``annotate`` runs the quantizer's passes on the float model again."""
    runs = sorted(zip(samples, trials.run(samples, progress), strict=True), key=lambda each: each[0].volume)
    results = [trial for _, trial in runs]
    skipped = [trial for trial in results if trial.status == "skipped"]
    if len(skipped) == len(runs):
        raise UsageError(f"{skipped[0].message}; give valid ones with --inputs")
    warnings = [
        Finding("numerics", f"{count(len(skipped), 'size')} skipped: {each.message}", fatal=False)
        for each in skipped[:1]
    ]
    ran = count(len(runs) - len(skipped), "size")
    if failures := [(sample, trial) for sample, trial in runs if trial.status == "failed"]:
        faults, sample = _check_lowering(progress, trials, failures, seed, shrinking)
        return results, Outcome("numerics", f"{len(failures)} of {ran} wrong", warnings + faults, sample)
    faults, culprit = _check_quantizer(progress, trials, runs, annotate)
    unit = "steps" if any(trials.tolerance.steps) else "absolute"
    error = format_error(max(trial.error or 0 for trial in results), unit)
    summary = f"{ran}, at most {error} from {'the quantized model' if unit == 'steps' else 'eager'}"
    if floats := [trial.float_error for trial in results if trial.float_error is not None]:
        summary += f" and {round(max(floats))} from float"
    return results, Outcome("numerics", summary, warnings + faults, culprit)
