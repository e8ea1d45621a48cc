"""The third link: runs the sizes, then shrinks and blames the first failure."""

from collections.abc import Callable, Sequence

from arm_passes.model.errors import UsageError
from arm_passes.model.samples import Sample
from arm_passes.model.sizes import Sizes
from arm_passes.verification.blame.nodes import blame_on
from arm_passes.verification.blame.search import Verdict, attempt, blame_lowering
from arm_passes.verification.checks.trials import Run, Trials
from arm_passes.verification.inputs.sizes import shrink
from arm_passes.verification.report.data import Finding, Outcome
from arm_passes.verification.report.text import count, format_error
from arm_passes.verification.runners.integers import IntegerRunner, as_taken
from arm_passes.verification.runners.reference import ReferenceRunner

Progress = Callable[[str], None]
Remake = Callable[[Sample, Sizes], Sequence[Sample]]
"""Samples like one, at other sizes."""


def _smallest_failure(trials: Trials, run: Run, remake: Remake) -> Run:
    smallest = run

    def fails(sizes: Sizes) -> bool:
        nonlocal smallest
        runs = map(trials.run, remake(run.sample, sizes))
        failed = next((each for each in runs if each.trial.status == "failed"), None)
        smallest = failed if failed and failed.sample.volume <= smallest.sample.volume else smallest
        return failed is not None

    shrink(trials.original.model.space, run.sample.sizes, fails)
    return smallest


def _explain(trials: Trials, run: Run, remake: Remake | None, progress: Progress) -> tuple[Finding, Sample]:
    verdict, runner = Verdict(), trials.runner
    hung = "--timeout" in run.trial.message  # Each further run would take as long.
    if remake and not hung:
        progress("looking for the smallest failing size")
        run = _smallest_failure(trials, run, remake)
    calls = trials.calls(run.sample)
    if isinstance(runner, IntegerRunner):
        calls, runner = [as_taken(runner.manifest, each) for each in calls], runner.inner_runner
    if isinstance(runner, ReferenceRunner) and not hung:
        progress("looking for the pass at fault")
        verdict = attempt(lambda: blame_lowering(runner, calls, trials.judge.tolerance))
    blame, stray = verdict.blame, run.judgement and run.judgement.stray
    if blame is None and stray:
        blame = blame_on("unknown", stray.node)
    message = f"{run.trial.message}; {verdict.remark}" if verdict.remark else run.trial.message
    return Finding("numerics", message, blame, run.sample.shapes), run.sample


def check_numerics(
    groups: Sequence[tuple[Trials, Sequence[Sequence[Sample]]]], remake: Remake | None, progress: Progress
) -> tuple[list[Run], Outcome]:
    """Each group has the samples of each of its sizes. Without ``remake``, a failure is not shrunk."""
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
    ran = count(len(runs) - len(skipped), "size")
    if failures := [run for run in runs if run.trial.status == "failed"]:
        fault, sample = _explain(*owners[id(failures[0])], remake, progress)
        return runs, Outcome("numerics", f"{len(failures)} of {ran} wrong", [*findings, fault], sample)
    is_in_steps = any(trials.judge.tolerance.steps)
    error = format_error(max(trial.error or 0 for trial in results), "steps" if is_in_steps else "absolute")
    summary = f"{ran}, at most {error} from {'the quantized model' if trials.judge.is_quantized else 'eager'}"
    if is_in_steps and (floats := [trial.float_error for trial in results if trial.float_error is not None]):
        summary += f" and {round(max(floats))} from float"
    return runs, Outcome("numerics", summary, findings)
