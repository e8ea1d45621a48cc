"""The numerics stage: sweep the sizes, then shrink and blame the first failure."""

from collections.abc import Callable, Sequence

from arm_passes.buckets.sizes import Sizes
from arm_passes.verification.blame import Verdict, blame_lowering, blame_passes
from arm_passes.verification.choice import shrink
from arm_passes.verification.compare import STEPS, Tolerance
from arm_passes.verification.errors import UsageError, summarize
from arm_passes.verification.ledger import Ledger
from arm_passes.verification.render import count, format_error
from arm_passes.verification.report import Finding, Trial
from arm_passes.verification.samples import Sample, make_sample
from arm_passes.verification.sweep import Sweep, volume

__all__ = ["check_numerics"]

_SUSPECT_STEPS = 2 * STEPS  # from float: the quantizer's passes are checked
_POOR_STEPS = 25  # from float: a tenth of the int8 range


def _smallest_failure(sweep: Sweep, sample: Sample, trial: Trial, seed: int) -> tuple[Sample, Trial]:
    model = sweep.original or sweep.reference
    smallest = sample, trial

    def fails(sizes: Sizes) -> bool:
        nonlocal smallest
        candidate = make_sample(model, sizes, "shrunk", seed)
        result = sweep.trial(candidate)
        if result.status == "failed" and volume(candidate) <= volume(smallest[0]):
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
    ledger: Ledger, sweep: Sweep, failures: list[tuple[Sample, Trial]], seed: int, shrinking: bool
) -> Sample:
    sample, trial = min(failures, key=lambda each: volume(each[0]))
    hung = "--timeout" in trial.message  # Each further run would take as long.
    if shrinking and not hung:
        ledger.progress("looking for the smallest failing size")
        sample, trial = _smallest_failure(sweep, sample, trial, seed)
    verdict = None
    if not hung:
        ledger.progress("looking for the pass at fault")
        verdict = _attempt(
            lambda: blame_lowering(sweep.executor, sweep.program(sample), sample.inputs, sweep.tolerance)
        )
    earlier = [each.blame for each in ledger.report.faults if each.stage == "guards" and each.blame]
    if verdict and not verdict.blame and earlier:
        verdict = Verdict(earlier[0], "this most likely follows from the added guard")
    message = f"{trial.message}; {verdict.remark}" if verdict and verdict.remark else trial.message
    ledger.add(Finding("numerics", message, verdict.blame if verdict else None, sample.shapes))
    return sample


def _check_quantizer(
    ledger: Ledger, sweep: Sweep, runs: list[tuple[Sample, Trial]], annotate: Callable[[], object]
) -> Sample | None:
    """A quantizer's pass that bakes a size in leaves TOSA equal to the quantized model, but not to float."""
    far = [(sample, trial) for sample, trial in runs if (trial.float_error or 0) > _SUSPECT_STEPS]
    if not far or sweep.original is None:
        return None
    original, tolerance = sweep.original, Tolerance(steps=sweep.tolerance.steps)
    ledger.progress("checking the quantizer's passes")
    worst = max(far, key=lambda each: each[1].float_error or 0)

    def search(sample: Sample) -> Verdict | None:
        return _attempt(lambda: blame_passes(annotate, sample.inputs, original(sample.inputs), tolerance))

    verdict = search(worst[0])
    if verdict and verdict.blame:
        smallest = min(far, key=lambda each: volume(each[0]))
        if smallest is not worst and (other := search(smallest[0])) and other.blame:
            worst, verdict = smallest, other
        distance = format_error(worst[1].float_error, "steps")
        message = f"the output is {distance} from the float model: a pass of the quantizer changes the result"
        ledger.add(Finding("numerics", message, verdict.blame, worst[0].shapes))
        return worst[0]
    if (worst[1].float_error or 0) > _POOR_STEPS:
        distance = format_error(worst[1].float_error, "steps")
        message = (
            f"the output is up to {distance} from the float model; --calibration with real data may help"
        )
        ledger.add(Finding("numerics", message, fatal=False))
    return None


def check_numerics(
    ledger: Ledger,
    sweep: Sweep,
    samples: Sequence[Sample],
    annotate: Callable[[], object],
    seed: int,
    shrinking: bool,
) -> tuple[Sample | None, bool]:
    """Returns the sample that shows a fault, if any, and whether the quantizer is the one at fault.

    ``annotate`` runs the quantizer's passes on the float model again.
    """
    report = ledger.report
    runs = sorted(
        zip(samples, sweep.run(samples, ledger.progress), strict=True), key=lambda each: volume(each[0])
    )
    report.trials = [trial for _, trial in runs]
    skipped = [trial for trial in report.trials if trial.status == "skipped"]
    if len(skipped) == len(runs):
        raise UsageError(f"{skipped[0].message}; give valid ones with --inputs")
    if skipped:
        ledger.add(
            Finding("numerics", f"{count(len(skipped), 'size')} skipped: {skipped[0].message}", fatal=False)
        )
    ran = count(len(runs) - len(skipped), "size")
    if failures := [(sample, trial) for sample, trial in runs if trial.status == "failed"]:
        sample = _check_lowering(ledger, sweep, failures, seed, shrinking)
        ledger.conclude("numerics", f"{len(failures)} of {ran} wrong")
        return sample, False
    culprit = _check_quantizer(ledger, sweep, runs, annotate)
    error = format_error(max(trial.error or 0 for trial in report.trials), report.unit)
    summary = f"{ran}, at most {error} from {'the quantized model' if report.unit == 'steps' else 'eager'}"
    if floats := [trial.float_error for trial in report.trials if trial.float_error is not None]:
        summary += f" and {round(max(floats))} from float"
    ledger.conclude("numerics", summary)
    return culprit, culprit is not None
