"""The stages, in order. A dynamic program is one method; a bucketed one is a method for each size."""

import contextlib
import functools
from collections.abc import Collection

from arm_passes.buckets.choice import read_buckets
from arm_passes.buckets.program import BucketedProgram, assemble, lower_bucket
from arm_passes.model.exported import Model, Source, export_model
from arm_passes.model.lower import Method, lower
from arm_passes.model.quantize import output_steps, quantize, why_not_to_quantize
from arm_passes.model.samples import Sample
from arm_passes.model.shapes import Shapes
from arm_passes.model.target import Target
from arm_passes.upstream import exir, hardware
from arm_passes.verification.checks import round_trip
from arm_passes.verification.checks.delegation import check_delegation, needs_buckets
from arm_passes.verification.checks.numerics import check_numerics
from arm_passes.verification.checks.pass_faults import PassFaults, raw_sizes_in
from arm_passes.verification.checks.trials import Trials
from arm_passes.verification.compare import Tolerance
from arm_passes.verification.inputs.plan import calibration_inputs, samples_to_run, with_sizes
from arm_passes.verification.options import Options
from arm_passes.verification.report.data import Outcome
from arm_passes.verification.report.reproducer import Evidence
from arm_passes.verification.report.stage_log import StageLog, Stopped
from arm_passes.verification.report.text import count
from arm_passes.verification.runners.reference import ReferenceRunner
from arm_passes.verification.runners.vgf import VgfRuntime

_WHAT_RAN = {
    "EthosU": "Vela compiled the TOSA, which was run on the reference model; the compiled code was not. "
    "The command stream itself was not executed. Cycles are vela's estimate.",
    "Vgf": "The TOSA was run on the reference model, and buckets executed by executorch.runtime on Vulkan.",
}


def run_stages(
    source: Source, target: Target, options: Options, log: StageLog, evidence: Evidence
) -> BucketedProgram | None:
    """Raises ``Stopped`` at a stage after which the rest cannot run."""
    with log.running("export"):
        model = export_model(source)
        log.record(Outcome("export", ", ".join(map(model.space.describe, model.space.dimensions))))
        evidence.keep(model)
    if model.space.ranges and not options.buckets and (options.is_bucketed or target.family != "TOSA"):
        why = (
            "--output writes static methods only"
            if options.is_bucketed
            else f"{target.name} runs static shapes only"
        )
        raise log.stop("lower", "the model has dynamic shapes", needs_buckets(why))
    evidence.buckets = buckets = read_buckets(model, options.buckets) if options.is_bucketed else {}
    samples, notes = samples_to_run(model, options, buckets.values())
    log.report.notes += notes
    faults, methods = PassFaults(target.stock, log.progress), []
    with contextlib.ExitStack() as stack:
        # Started now, so that their imports overlap the lowering.
        reference = stack.enter_context(ReferenceRunner(min(options.jobs, len(samples)), options.timeout))
        vgf = stack.enter_context(VgfRuntime(options.timeout)) if buckets and target.family == "Vgf" else None
        try:
            converted = _quantize(model, target, options, samples, buckets.values(), log, faults)
            with log.running("round-trip"):
                saved = evidence.keep(converted, is_replayed=not faults.found_anything)
                log.record(round_trip.check_round_trip(converted, saved))
            if vgf:
                vgf.check()
            methods = _lower(converted, target, options, buckets, log, faults)
        finally:
            failed = {
                each.failed_pass for method in methods for each in method.cpu_operators if each.failed_pass
            }
            for outcome in (*faults.outcomes(failed, is_complete=bool(methods)), *raw_sizes_in(model)):
                log.record(outcome)
        if not all(method.delegates for method in methods):
            return None
        bucketed = _serialize(methods, target, log)
        with log.running("numerics"):
            log.report.notes += [_WHAT_RAN[target.family]] if target.family in _WHAT_RAN else []
            samples = with_sizes(
                model, samples, [] if buckets else faults.breaking_shapes, "breaks a guard", options
            )
            tolerance = Tolerance(options.atol, options.rtol, output_steps(converted.program))
            log.report.unit = "steps" if any(tolerance.steps) else "absolute"
            reference.load(methods)
            if vgf and bucketed:
                vgf.load(bucketed.pte, methods)
            trials = Trials(
                vgf or reference, reference, converted, None if converted is model else model, tolerance
            )
            annotate = functools.partial(_annotate, evidence, target)
            is_shrunk = options.trials > 0 and not buckets
            log.report.trials, outcome = check_numerics(
                trials, samples, annotate, options.seed, is_shrunk, log.progress
            )
            log.record(evidence.note(outcome))
    return bucketed


def _annotate(evidence: Evidence, target: Target) -> object:
    module = round_trip.load(evidence.programs[0]).module(check_guards=False)
    return target.quantizer().transform_for_annotation(module)


def _quantize(
    model: Model,
    target: Target,
    options: Options,
    samples: list[Sample],
    buckets: Collection[Shapes],
    log: StageLog,
    faults: PassFaults,
) -> Model:
    """The model to lower: ``model`` itself unless the target wants it quantized."""
    if why := why_not_to_quantize(model.program, target.spec, options.quantize):
        log.report.notes += [f"--calibration is not used: {why}."] if options.calibration_files else []
        log.update("quantize", summary=why)
        return model
    quantizer, calibration = target.quantizer(), calibration_inputs(model, options, samples, buckets)
    with log.running("quantize", faults.explain), faults.watching(model):
        converted = quantize(model, quantizer, calibration)
    log.record(Outcome("quantize", f"int8, calibrated on {count(len(calibration), 'input')}"))
    return converted


def _lower(
    model: Model,
    target: Target,
    options: Options,
    buckets: dict[str, Shapes],
    log: StageLog,
    faults: PassFaults,
) -> list[Method]:
    methods = []
    for name, shapes in (buckets or {"forward": {}}).items():
        with log.running("lower", faults.explain), faults.watching(model, shapes):
            methods.append(
                lower_bucket(model, target, name, shapes) if buckets else lower(model.program, target)
            )
    log.report.delegates = sum(len(method.delegates) for method in methods)
    log.report.delegated_operators = sum(method.delegated_operators for method in methods)
    log.report.cpu_operators = [each for method in methods for each in method.cpu_operators]
    lacks_shapes = bool(model.space.ranges) and not buckets and not target.spec.support_extension("shape")
    log.record(check_delegation(methods, lacks_shapes, options.allow_cpu))
    return methods


def _serialize(methods: list[Method], target: Target, log: StageLog) -> BucketedProgram | None:
    with contextlib.suppress(Stopped), log.running("to-executorch"):
        if not methods[0].shapes:
            size = len(hardware.serialize({"forward": exir.copy_sharing_weights(methods[0].lowered)}).buffer)
            return log.record(Outcome("to-executorch", f"{size:,} bytes"))  # type: ignore[func-returns-value]
        bucketed = assemble(methods, target)
        log.report.manifest = manifest = bucketed.manifest
        saved = f"; sharing weights saves {manifest.saved_bytes:,}" if manifest.saved_bytes else ""
        log.record(Outcome("to-executorch", f"{manifest.pte_bytes:,} bytes{saved}"))
        return bucketed
    return None
