"""Runs the lowered program at each size, then finds the smallest failing size and the pass at fault."""

import dataclasses
from collections.abc import Callable, Sequence

from arm_passes.model.errors import TimedOutError, UsageError
from arm_passes.model.exported import Model
from arm_passes.model.samples import Sample
from arm_passes.model.sizes import Sizes
from arm_passes.model.words import count, format_error
from arm_passes.running.compare import Tolerance
from arm_passes.verification.blame.nodes import blame_on
from arm_passes.verification.blame.search import Verdict, attempt
from arm_passes.verification.checks.trials import Run, Trials
from arm_passes.verification.inputs.sizes import shrink
from arm_passes.verification.inputs.values import make_sample
from arm_passes.verification.inputs.variants import variants_of
from arm_passes.verification.report.data import Finding, Outcome

Progress = Callable[[str], None]
Blamer = Callable[[Sequence[Sample], Tolerance], Verdict]


def _like(sample: Sample, model: Model, sizes: Sizes, seed: int) -> list[Sample]:
    """Samples of the same kind as ``sample``, at other sizes."""
    made = make_sample(model, sizes, "shrunk", seed)
    if sample.forced or not sample.style:
        return [dataclasses.replace(made, style=sample.style, forced=sample.forced)]
    return [each for each in variants_of(model, made, seed) if each.style == sample.style]


def _smallest_failure(trials: Trials, run: Run, seed: int) -> Run:
    smallest, model = run, trials.original.model

    def fails(sizes: Sizes) -> bool:
        nonlocal smallest
        runs = map(trials.run, _like(run.sample, model, sizes, seed))
        failed = next((each for each in runs if each.trial.status == "failed"), None)
        smallest = failed if failed and failed.sample.volume <= smallest.sample.volume else smallest
        return failed is not None

    shrink(model.space, run.sample.sizes, fails)
    return smallest


def _explain(
    trials: Trials, run: Run, seed: int | None, blamer: Blamer | None, progress: Progress
) -> tuple[Finding, Sample]:
    verdict, has_hung = Verdict(), isinstance(run.error, TimedOutError)  # Further runs would take as long.
    if seed is not None and not has_hung:
        progress("looking for the smallest failing size")
        run = _smallest_failure(trials, run, seed)
    if blamer and not has_hung:
        progress("looking for the pass at fault")
        verdict = attempt(lambda: blamer(trials.calls(run.sample), trials.judge.tolerance))
    blame, stray = verdict.blame, run.judgement and run.judgement.stray
    if blame is None and stray:
        blame = blame_on("unknown", stray.node)
    message = f"{run.trial.message}; {verdict.remark}" if verdict.remark else run.trial.message
    return Finding("numerics", message, blame, run.sample.shapes), run.sample


def check_numerics(
    groups: Sequence[tuple[Trials, Sequence[Sequence[Sample]]]],
    seed: int | None,
    blamer: Blamer | None,
    progress: Progress,
) -> tuple[list[Run], Outcome]:
    """Each group has the samples of each of its sizes.

    With a ``seed``, the smallest failing size is searched for. With a ``blamer``, so is the pass at fault.
    """
    owners = {id(run): (trials, run) for trials, sizes in groups for run in trials.run_all(sizes, progress)}
    runs, trials = (
        sorted((run for _, run in owners.values()), key=lambda run: run.sample.volume),
        groups[0][0],
    )
    results = [run.trial for run in runs]
    ran_at = [trial.shapes for trial in results if trial.status != "skipped"]
    skipped = [trial for trial in results if trial.status == "skipped"]
    if not ran_at:
        raise UsageError(skipped[0].message)
    findings = []
    if missed := [trial for trial in skipped if trial.shapes not in ran_at]:
        message = f"{count(len(missed), 'size')} never ran: {missed[0].message}"
        findings.append(Finding("numerics", message, shapes=missed[0].shapes))
    if any(run.has_nan for run in runs):
        message = (
            "the model itself gives NaN, and those elements were not compared; --inputs takes valid ones"
        )
        findings.append(Finding("numerics", message, fatal=False))
    ran, unit = count(len(ran_at), "size"), "steps" if any(trials.judge.tolerance.steps) else "absolute"
    facts: dict[str, object] = {"trials": results, "unit": unit}
    if any(high is None for _, high in trials.original.model.space.ranges.values()):
        facts["run_up_to"] = ran_at[-1]
    if failures := [run for run in runs if run.trial.status == "failed"]:
        fault, sample = _explain(*owners[id(failures[0])], seed, blamer, progress)
        return runs, Outcome("numerics", f"{len(failures)} of {ran} wrong", [*findings, fault], sample, facts)
    error = format_error(max(trial.error or 0 for trial in results), unit)
    summary = f"{ran}, at most {error} from {'the quantized model' if trials.judge.is_quantized else 'eager'}"
    if unit == "steps" and (
        floats := [trial.float_error for trial in results if trial.float_error is not None]
    ):
        summary += f" and {round(max(floats))} from float"
    return runs, Outcome("numerics", summary, findings, facts=facts)
