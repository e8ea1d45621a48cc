"""The numerics stage: proves the sizes, and runs the methods."""

import dataclasses
import functools
import time
from collections.abc import Sequence
from typing import Any

from arm_passes.buckets.manifest import Manifest
from arm_passes.buckets.parts import Part
from arm_passes.buckets.program import BucketedProgram
from arm_passes.model.errors import ExecutionError, summarize
from arm_passes.model.exported import Model
from arm_passes.model.lower import Method
from arm_passes.model.quantize import is_quantized, output_steps, written_steps
from arm_passes.model.samples import Sample
from arm_passes.model.shapes import format_shapes
from arm_passes.model.sizes import Sizes
from arm_passes.model.target import Target
from arm_passes.symbolic.names import in_plain_words
from arm_passes.verification.checks.judge import Judge
from arm_passes.verification.checks.numerics import check_numerics
from arm_passes.verification.checks.trials import Run, Trials
from arm_passes.verification.compare import Tolerance, compare
from arm_passes.verification.inputs.plan import across_buckets, with_boundaries, with_sizes, with_variants
from arm_passes.verification.inputs.values import make_sample
from arm_passes.verification.inputs.variants import calls_of, cond_depth, variants_of
from arm_passes.verification.options import Options
from arm_passes.verification.proof.prove import Attempt, prove
from arm_passes.verification.report.data import Finding, Outcome, Proof
from arm_passes.verification.report.reproducer import Evidence
from arm_passes.verification.report.stage_log import StageLog
from arm_passes.verification.runners.base import Runner
from arm_passes.verification.runners.eager import EagerRunner, EagerRunnerBySize
from arm_passes.verification.runners.integers import in_float
from arm_passes.verification.runners.reference import Executor, ReferenceRunner
from arm_passes.verification.runners.vgf import VgfRuntime

_WHAT_RAN = {
    "EthosU": "Vela compiled the TOSA, which was run on the reference model; the compiled code was not. "
    "The command stream itself was not executed. Cycles are vela's estimate.",
    "Vgf": "The TOSA was run on the reference model, and buckets executed by executorch.runtime on Vulkan.",
}


def trials_of(part: Part, runner: Runner, options: Options, jobs: int) -> Trials:
    program, original = part.converted.program, EagerRunner(part.original)
    reference = original if part.converted is part.original else EagerRunner(part.converted)
    tolerance = Tolerance(options.atol, options.rtol, output_steps(program))
    return Trials(
        runner, Judge(reference, tolerance, written_steps(program), is_quantized(program)), original, jobs
    )


def across(parts: Sequence[Part], trials: Trials) -> Trials:
    """``trials`` of the first part, made to take the buckets of all ``parts`` on one state."""
    if len(parts) == 1:
        return trials
    buckets = [(shapes, part) for part in parts for shapes in part.buckets.values()]
    original = EagerRunnerBySize([(shapes, part.original) for shapes, part in buckets])
    reference = EagerRunnerBySize([(shapes, part.converted) for shapes, part in buckets])
    return dataclasses.replace(
        trials, original=original, judge=dataclasses.replace(trials.judge, reference=reference)
    )


def _remake(model: Model, seed: int, like: Sample, sizes: Sizes) -> list[Sample]:
    made = make_sample(model, sizes, "shrunk", seed)
    if like.forced or not like.style:
        return [dataclasses.replace(made, style=like.style, forced=like.forced)]
    return [each for each in variants_of(model, made, seed) if each.style == like.style]


def run_trials(
    groups: Sequence[tuple[Trials, Sequence[Sequence[Sample]]]],
    options: Options,
    is_shrunk: bool,
    log: StageLog,
    evidence: Sequence[Evidence],
) -> list[Run]:
    first = groups[0][0]
    remake = functools.partial(_remake, first.original.model, options.seed) if is_shrunk else None
    log.report.unit = "steps" if any(first.judge.tolerance.steps) else "absolute"
    runs, outcome = check_numerics(groups, remake, log.progress)
    log.report.trials = [each.trial for each in runs]
    passed = [each.sample.shapes for each in runs if each.trial.status == "passed"]
    if (
        passed
        and any(high is None for _, high in first.original.model.space.ranges.values())
        and not options.is_bucketed
    ):
        log.report.run_up_to = passed[-1]
    log.record(outcome)
    for kept in evidence:
        kept.samples += [
            each for each in [outcome.sample] if each and (not kept.buckets or each.shapes in kept.buckets)
        ]
    return runs


def _prove(part: Part, method: Method, target: Target, samples: Sequence[Sample], log: StageLog) -> Attempt:
    """In the float model's symbols, which the converted one has under other names."""
    log.progress("proving the sizes")
    own, other = part.original.space, part.converted.space

    def renamed(sizes: Sizes) -> Sizes:
        return own.solve(dict(zip(own.dimensions, other.shapes(sizes).values(), strict=True)))

    start = time.monotonic()
    try:
        chosen = [
            other.solve(dict(zip(other.dimensions, each.shapes.values(), strict=True))) for each in samples
        ]
        found = prove(part.converted, method, target.spec.level_8k, chosen)
        found.boundaries, found.broken = (
            list(map(renamed, found.boundaries)),
            found.broken and renamed(found.broken),
        )
    except Exception as error:  # A graph that no rule foresaw is still run.
        found = Attempt(obstacle=f"the proof failed with {summarize(error)}")
    if any(each.stage == "guards" for each in log.report.findings if each.fatal or not each.blame):
        found.obstacle = found.obstacle or "a guard was added"
    reason = in_plain_words(found.obstacle, other.dimension_names)
    proved = f"{found.conditions:,} conditions hold at every size; z3 took {time.monotonic() - start:.1f} s"
    log.report.proof = Proof(not reason, reason or proved)
    return found


def run_methods(
    parts: Sequence[Part],
    methods: Sequence[Method],
    outline: Manifest | None,
    target: Target,
    options: Options,
    samples: list[Sample],
    executor: Executor,
    log: StageLog,
    evidence: Sequence[Evidence],
) -> None:
    log.report.notes += [_WHAT_RAN[target.family]] if target.family in _WHAT_RAN else []
    model, attempt = parts[0].original, Attempt()
    if model.space.ranges and outline is None:
        attempt = _prove(
            parts[0], methods[0], target, [each for each in samples if each.why != "random"], log
        )
        samples = with_boundaries(model, samples, attempt.boundaries if options.trials else [], options)
    broken = [model.space.shapes(attempt.broken)] if attempt.broken else []
    samples = with_sizes(model, samples, broken, "counterexample", options)
    runner = in_float(ReferenceRunner(executor, methods, is_quantized(parts[0].converted.program)), outline)
    depth = cond_depth(methods[0].lowered.graph_module)  # One that is inside a delegate cannot be forced.
    depth *= depth == cond_depth(model.program.graph_module)
    groups = [
        (trials_of(part, runner, options, executor.jobs), with_variants(part.original, own, depth, options))
        for part in parts
        for own in [[each for each in samples if part.takes(each.shapes)]]
    ]
    if options.share_state and len(methods) > 1 and model.updates_state:
        sequence = across_buckets(samples, [each.shapes for each in methods])
        groups.append((across(parts, groups[0][0]), [[sequence]]))
    run_trials(groups, options, options.trials > 0 and outline is None, log, evidence)
    for shapes in broken if log.report.stage("numerics").status != "failed" else ():
        has_passed = any(each.shapes == shapes and each.status == "passed" for each in log.report.trials)
        message = (
            f"at {format_shapes(shapes)}, {attempt.obstacle}" + ", though the trial there passed" * has_passed
        )
        log.record(
            Outcome("numerics", "", [Finding("numerics", message, shapes=shapes, fatal=not has_passed)])
        )


def run_on_vgf(
    vgf: VgfRuntime,
    bucketed: BucketedProgram,
    parts: Sequence[Part],
    samples: Sequence[Sample],
    executor: Executor,
    log: StageLog,
) -> None:
    """The file itself, against the TOSA that has just been found right."""
    vgf.load(bucketed.pte, {name: each.shapes for name, each in bucketed.methods.items()})
    runners = [
        in_float(each, bucketed.manifest)
        for each in (vgf, ReferenceRunner(executor, [*bucketed.methods.values()], False))
    ]
    for part, sample in ((part, sample) for part in parts for sample in samples if part.takes(sample.shapes)):
        calls = calls_of(part.original, sample, part.original.updates_state)
        tolerance = Tolerance(steps=output_steps(part.converted.program))
        try:
            pairs = zip(*(each.run_calls(calls) for each in runners), strict=True)
            found = (
                compare(a.outputs[-len(b.outputs) :], b.outputs, tolerance, slack=_slack(b.outputs))
                for a, b in pairs
            )
            problem = next(filter(None, (each.problem for each in found)), "")
        except ExecutionError as error:
            problem = f"a delegate fails: {error}"
        if problem:
            finding = Finding(
                "numerics", f"on VGF, unlike on the reference model, {problem}", shapes=sample.shapes
            )
            return log.record(Outcome("numerics", "VGF differs from its TOSA", [finding]))


def _slack(outputs: Sequence[Any]) -> list[float]:
    """A driver adds in an order of its own, and its functions are good to about four digits."""
    return [
        2e-4 * float(each.abs().nan_to_num(0, 0).max()) if getattr(each, "is_floating_point", bool)() else 0
        for each in outputs
    ]
