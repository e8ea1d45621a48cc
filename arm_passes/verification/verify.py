"""The stages, in order. A dynamic program is one method; a bucketed one is a method for each size."""

import contextlib
import dataclasses
from pathlib import Path

from arm_passes.buckets.choice import read_buckets
from arm_passes.buckets.parts import Part, export_parts
from arm_passes.buckets.program import outline_of
from arm_passes.model.errors import UsageError
from arm_passes.model.exported import Source
from arm_passes.model.target import Target
from arm_passes.verification.checks import round_trip
from arm_passes.verification.checks.declared_sizes import check_declared_sizes
from arm_passes.verification.checks.delegation import needs_buckets
from arm_passes.verification.checks.pass_faults import PassFaults, raw_sizes_in
from arm_passes.verification.inputs.data import read_data
from arm_passes.verification.inputs.plan import samples_to_run, with_sizes
from arm_passes.verification.options import EXAMPLE, Options
from arm_passes.verification.report.data import Outcome
from arm_passes.verification.report.reproducer import Evidence
from arm_passes.verification.report.stage_log import StageLog
from arm_passes.verification.runners.reference import Executor
from arm_passes.verification.runners.vgf import VgfRuntime
from arm_passes.verification.stages.delivery import files_to_write
from arm_passes.verification.stages.given_file import GivenFile, check_given_file
from arm_passes.verification.stages.lowering import lower_parts, packing_of, serialize_methods
from arm_passes.verification.stages.quantizing import quantize_parts
from arm_passes.verification.stages.running import run_methods, run_on_vgf


def run_stages(
    source: Source,
    target: Target,
    options: Options,
    given: GivenFile | None,
    log: StageLog,
    evidence: list[Evidence],
) -> dict[Path, bytes]:
    """The files to write if all is well. Raises ``Stopped`` at a stage after which the rest cannot run."""
    with log.running("export"):
        model, parts = export_parts(source, options.buckets if options.buckets else None)
        ranges = ", ".join(map(model.space.describe, model.space.dimensions))
        ranges += "; exported at each size" * (parts[0].original is not model)
        log.dimension_names = model.space.dimension_names
        log.record(Outcome("export", ranges, [] if options.buckets else check_declared_sizes(model, source)))
    if (
        model.space.ranges
        and not (options.buckets or given)
        and (options.is_bucketed or target.family != "TOSA")
    ):
        why = (
            "--output writes static methods only"
            if options.is_bucketed
            else f"{target.name} runs static shapes only"
        )
        raise log.stop("lower", "the model has dynamic shapes", needs_buckets(why))
    if options.is_bucketed and not options.buckets:
        parts = [Part(model, model, read_buckets(model, ()))]
    evidence += [
        Evidence(each.original, round_trip.save(each.original.program), [*each.buckets.values()])
        for each in parts
    ]
    buckets = [shapes for each in parts for shapes in each.buckets.values()]
    if options.file_per_bucket and options.share_state and len(buckets) > 1 and model.updates_state:
        raise UsageError(
            "with --file-per-bucket each file has a state of its own; accept that with --no-share-state"
        )
    data = read_data(model, options)
    samples, notes = samples_to_run(
        model, options, data.inputs, given.fixed_shapes(model) if given else buckets
    )
    log.report.notes += [*data.notes, *notes]
    faults, methods = PassFaults(target.stock, log.progress), []
    with contextlib.ExitStack() as stack:
        # Started now, so that their imports overlap the lowering.
        executor = stack.enter_context(Executor(min(options.jobs, len(samples)), options.timeout))
        is_vgf = given.is_vgf if given else bool(buckets) and target.family == "Vgf"
        vgf = stack.enter_context(VgfRuntime(options.timeout)) if is_vgf else None
        try:
            parts = quantize_parts(
                model, parts, source.recipe, target, options, data, samples, log, faults, evidence
            )
            if vgf:
                vgf.check()
            if given:
                check_given_file(
                    given, parts[0], source.recipe, options, samples, executor, vgf, log, evidence
                )
                return {}
            outline = outline_of(model, parts, target, packing_of(options)) if buckets else None
            if outline and parts[0].converted is not parts[0].original and source.recipe.converted is None:
                outline = dataclasses.replace(outline, calibration="data" if data.calibration else EXAMPLE)
            methods = lower_parts(parts, target, options, log, faults)
        finally:
            failed = {
                each.failed_pass for method in methods for each in method.cpu_operators if each.failed_pass
            }
            for outcome in (*faults.outcomes(failed, is_complete=bool(methods)), *raw_sizes_in(model)):
                log.record(outcome)
        if not all(method.delegates for method in methods):
            return {}
        bucketed = serialize_methods(methods, outline, options, log)
        samples = with_sizes(
            model, samples, [] if buckets else faults.breaking_shapes, "breaks a guard", options
        )
        with log.running("numerics"):
            run_methods(parts, methods, outline, target, options, samples, executor, log, evidence)
            if vgf and bucketed and log.report.ok:
                run_on_vgf(vgf, bucketed, parts, samples, executor, log)
            is_due = bucketed and options.output is not None and log.report.ok
            return files_to_write(bucketed, options, samples, executor) if bucketed and is_due else {}
