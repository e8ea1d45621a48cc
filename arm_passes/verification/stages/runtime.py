"""The runtime stage: chooses what to run in ExecuTorch's own runtime."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from arm_passes.buckets.manifest import Manifest
from arm_passes.buckets.program import BucketedProgram
from arm_passes.model.errors import ExecutionError
from arm_passes.model.quantize import output_steps
from arm_passes.model.samples import Sample
from arm_passes.model.shapes import Shapes, format_shapes
from arm_passes.running.base import Runner
from arm_passes.running.compare import Tolerance, compare
from arm_passes.running.reference import Executor, ReferenceRunner
from arm_passes.running.runtime.vgf import VgfRuntime
from arm_passes.verification.checks.shipped.runtime import STAGE, CallSequence, check_runtime
from arm_passes.verification.inputs.plan import across_buckets
from arm_passes.verification.inputs.variants import calls_of
from arm_passes.verification.integers import as_taken, in_float
from arm_passes.verification.report.data import Finding, Outcome, Trial
from arm_passes.verification.stages.job import Job

Reference = Callable[[dict[str, Shapes], Executor], Runner]
"""Makes a runner, in torch, of the methods that are named."""


def _sequences(
    job: Job,
    shapes: dict[str, Shapes],
    manifest: Manifest | None,
    reference: Reference,
    passed: Sequence[Shapes],
) -> Iterator[CallSequence]:
    """Each method at its smallest and its largest size, and then all of them on the state that they share."""
    samples = sorted(
        (x for x in job.samples if x.shapes in passed and job.model_for(x).runs(x.inputs)),
        key=lambda each: each.volume,
    )
    steps = output_steps(job.parts[0].converted.program)
    integers = {
        int(port.name.removeprefix("output_"))
        for port in (manifest.outputs if manifest else ())
        if port.integers
    }
    tolerance = Tolerance(steps=[1.0 if index in integers else step for index, step in enumerate(steps)])

    def sequence(sample: Sample, methods: dict[str, Shapes]) -> CallSequence:
        calls = calls_of(job.model, sample, job.model.updates_state)
        return CallSequence(
            [as_taken(manifest, each) for each in calls],
            methods,
            functools.partial(reference, methods),
            tolerance,
        )

    for name, own in shapes.items():
        fitting = [each for each in samples if own in ({}, each.shapes)]
        for sample in {each.volume: each for each in fitting[-1:] + fitting[:1]}.values():
            yield sequence(sample, {name: own})
    if manifest and manifest.shares_state and len(shapes) > 1:
        yield sequence(across_buckets(job.samples, shapes.values()), shapes)


def _unbounded(job: Job) -> Outcome | None:
    space = job.model.space
    if not (
        names := [
            space.dimension_names.get(str(s), str(s)) for s, (_, most) in space.ranges.items() if most is None
        ]
    ):
        return None
    message = (
        f"no maximum is declared for {', '.join(names)}, so ExecuTorch plans memory for the example's size, "
        f"{format_shapes(space.shapes(space.example))}, and its runtime refuses larger inputs. "
        "Give the Dim a max"
    )
    return Outcome(STAGE, "a dimension has no maximum", [Finding(STAGE, message)])


def run_in_runtime(
    job: Job,
    pte: bytes,
    shapes: dict[str, Shapes],
    manifest: Manifest | None,
    reference: Reference,
    trials: Sequence[Trial],
) -> Outcome | str:
    """The outcome, or the reason why it cannot run here. ``trials`` are those of the numerics stage."""
    if not all(shapes.values()) and job.options.pte is None and (fault := _unbounded(job)):
        return fault
    sequences = _sequences(
        job, shapes, manifest, reference, [each.shapes for each in trials if each.status == "passed"]
    )
    return check_runtime(pte, bool(manifest and manifest.shares_state), list(sequences), job.options.timeout)


def run_on_vgf(job: Job, vgf: VgfRuntime, bucketed: BucketedProgram, executor: Executor) -> Outcome:
    """The file itself, against the TOSA that has just been found right."""
    runner = vgf.runner(bucketed.pte, {name: each.shapes for name, each in bucketed.methods.items()})
    reference = ReferenceRunner(executor, [*bucketed.methods.values()], False)
    for part, sample in ((each, own) for each in job.parts for own in job.samples_of(each)):
        calls = calls_of(part.original, sample, part.original.updates_state)
        tolerance = Tolerance(steps=output_steps(part.converted.program))
        try:
            pairs = zip(
                *(in_float(each, bucketed.manifest).run_calls(calls) for each in (runner, reference)),
                strict=True,
            )
            found = (
                compare(a.outputs[-len(b.outputs) :], b.outputs, tolerance, slack=_slack(b.outputs))
                for a, b in pairs
            )
            problem = next(filter(None, (each.problem for each in found)), "")
        except ExecutionError as error:
            problem = f"a delegate fails: {error}"
        if problem:
            finding = Finding(
                STAGE, f"on VGF, unlike on the reference model, {problem}", shapes=sample.shapes
            )
            return Outcome(STAGE, "VGF differs from its TOSA", [finding])
    return Outcome(STAGE, "each bucket executed by executorch.runtime on Vulkan, as its TOSA")


def _slack(outputs: Sequence[Any]) -> list[float]:
    """A driver adds in an order of its own, and its functions are good to about four digits."""
    return [
        2e-4 * float(each.abs().nan_to_num(0, 0).max()) if getattr(each, "is_floating_point", bool)() else 0
        for each in outputs
    ]
