"""The numerics stage: proves the sizes, and runs the methods."""

import time
from collections.abc import Sequence
from dataclasses import replace

from arm_passes.buckets.manifest import Manifest
from arm_passes.buckets.parts import Part
from arm_passes.model.errors import summarize
from arm_passes.model.lower import Method
from arm_passes.model.quantize import is_quantized, output_steps, written_steps
from arm_passes.model.samples import Sample
from arm_passes.model.shapes import format_shapes
from arm_passes.model.sizes import Sizes, SizeSpace
from arm_passes.running.base import Runner
from arm_passes.running.compare import Tolerance
from arm_passes.running.eager import EagerRunner, EagerRunnerBySize
from arm_passes.running.reference import DelegateHook, Executor, ReferenceRunner
from arm_passes.symbolic.names import in_plain_words
from arm_passes.verification.blame.search import Verdict, blame_lowering
from arm_passes.verification.checks.judge import Judge
from arm_passes.verification.checks.numerics import Progress, check_numerics
from arm_passes.verification.checks.trials import Trials
from arm_passes.verification.inputs.plan import across_buckets, with_boundaries, with_sizes, with_variants
from arm_passes.verification.inputs.streams import frames_of, rolled_forward
from arm_passes.verification.inputs.variants import cond_depth
from arm_passes.verification.integers import as_taken, in_float
from arm_passes.verification.options import Options
from arm_passes.verification.proof.prove import Attempt, prove
from arm_passes.verification.report.data import Finding, Outcome, Proof
from arm_passes.verification.stages.job import Job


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
    return replace(trials, original=original, judge=replace(trials.judge, reference=reference))


def _prove(job: Job, method: Method, has_guard: bool) -> tuple[Attempt, Proof]:
    """The sizes are in the float model's symbols, which the converted one has under other names."""
    own, other, start = job.model.space, job.parts[0].converted.space, time.monotonic()

    def renamed(sizes: Sizes, source: SizeSpace = other, target: SizeSpace = own) -> Sizes:
        return target.solve(dict(zip(target.dimensions, source.shapes(sizes).values(), strict=True)))

    try:
        chosen = [renamed(each.sizes, own, other) for each in job.samples if each.why != "random"]
        found = prove(
            job.parts[0].converted, method, job.target.spec.level_8k, chosen, job.options.max_elements
        )
        found.too_large = list(map(renamed, found.too_large))
        found.boundaries, found.broken = (
            list(map(renamed, found.boundaries)),
            found.broken and renamed(found.broken),
        )
    except Exception as error:  # A graph that no rule foresaw is still run.
        found = Attempt(obstacle=f"the proof failed with {summarize(error)}")
    if has_guard:
        found.obstacle = found.obstacle or "a guard was added"
    reason = in_plain_words(found.obstacle, other.dimension_names)
    proved = f"{found.conditions:,} conditions hold at every size; z3 took {time.monotonic() - start:.1f} s"
    return found, Proof(not reason, reason or proved)


def run_methods(
    job: Job,
    methods: Sequence[Method],
    outline: Manifest | None,
    executor: Executor,
    earlier: Sequence[Finding],
    progress: Progress,
    on_delegate: DelegateHook,
) -> Outcome:
    """``earlier`` has the findings of the stages before."""
    model, options, attempt, proof = job.model, job.options, Attempt(), None
    if model.space.ranges and outline is None:
        progress("proving the sizes")
        has_guard = any(each.stage == "guards" and (each.fatal or not each.blame) for each in earlier)
        attempt, proof = _prove(job, methods[0], has_guard)
    broken = [model.space.shapes(attempt.broken)] if attempt.broken else []
    samples = with_boundaries(model, job.samples, attempt.boundaries if options.trials else [], options)
    job = replace(job, samples=with_sizes(model, samples, broken, "counterexample", options))

    reference = ReferenceRunner(executor, methods, is_quantized(job.parts[0].converted.program), on_delegate)
    depth = cond_depth(methods[0].lowered.graph_module)
    if depth != cond_depth(job.parts[0].original.program.graph_module):
        depth = 0  # A cond that is inside a delegate cannot be forced.
    groups = []
    for part in job.parts:
        trials = trials_of(part, in_float(reference, outline), options, executor.jobs)
        groups.append((trials, with_variants(part.original, job.samples_of(part), depth, options)))
        if model.feedback:
            frames = frames_of(model, [], job.samples_of(part), options.seed)
            first, *rest = rolled_forward(EagerRunner(part.converted), frames)
            groups[-1][1].append([replace(first, then=tuple(rest))])
    if options.share_state and len(methods) > 1 and model.updates_state:
        groups.append((across(job.parts, groups[0][0]), [[across_buckets(job.samples, job.buckets)]]))

    def blame(calls: Sequence[Sample], tolerance: Tolerance) -> Verdict:
        return blame_lowering(reference, [as_taken(outline, each) for each in calls], tolerance)

    runs, outcome = check_numerics(
        groups, options.seed if options.trials and not outline else None, blame, progress
    )
    findings = list(outcome.findings)
    for shapes in () if any(each.fatal for each in findings) else broken:
        has_passed = any(each.sample.shapes == shapes and each.trial.status == "passed" for each in runs)
        remark = ", though the trial there passed" if has_passed else ""
        message = f"at {format_shapes(shapes)}, {attempt.obstacle}{remark}"
        findings.append(Finding("numerics", message, shapes=shapes, fatal=not has_passed))
    facts = outcome.facts | ({"run_up_to": None} if outline else {"proof": proof})
    left_out = (
        [each for each in attempt.boundaries if all(each != x.sizes for x in job.samples)]
        if options.trials
        else []
    )
    notes = [
        f"The graph's sizes take another course at {format_shapes(model.space.shapes(sizes[0]))}, "
        f"which was not run ({option})."
        for sizes, option in ((attempt.too_large, "--max-elements"), (left_out, "--trials"))
        if sizes
    ]
    return replace(outcome, findings=findings, facts=facts, notes=notes)
