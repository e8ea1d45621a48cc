"""The quantize and round-trip stages."""

import dataclasses
import functools
import math
from collections.abc import Sequence

from arm_passes.buckets.parts import Part, convert_parts
from arm_passes.model.errors import UsageError
from arm_passes.model.exported import Model, Recipe
from arm_passes.model.quantize import prepare, why_not_to_quantize
from arm_passes.model.samples import Sample, resized
from arm_passes.model.target import Target
from arm_passes.verification.checks import round_trip
from arm_passes.verification.checks.pass_faults import PassFaults
from arm_passes.verification.checks.prepared import check_initial_state, check_prepared
from arm_passes.verification.checks.quantization import check_quantization
from arm_passes.verification.inputs.data import Data
from arm_passes.verification.inputs.plan import calibration_inputs, with_variants
from arm_passes.verification.inputs.recipe import converted_model
from arm_passes.verification.inputs.variants import IN_RANGE, calls_of, cond_depth
from arm_passes.verification.options import Options
from arm_passes.verification.report.data import Outcome
from arm_passes.verification.report.reproducer import Evidence
from arm_passes.verification.report.stage_log import StageLog
from arm_passes.verification.report.text import count
from arm_passes.verification.runners.eager import EagerRunner


def _annotate(saved: bytes, target: Target, recipe: Recipe) -> object:
    module = round_trip.load(saved).module(check_guards=False)
    return target.quantizer(recipe.quantizer, recipe.quantization_config).transform_for_annotation(module)


def _measure(
    parts: Sequence[Part], samples: Sequence[Sample], least: float, is_foreign: bool, log: StageLog
) -> None:
    qualities = []
    for part in parts:
        model, own = part.original, list(samples)
        if len(parts) > 1:
            shapes = model.space.shapes({})
            own = [
                dataclasses.replace(each, inputs=resized(model, each.inputs, shapes), shapes=shapes)
                for each in own
            ]
        runs = [calls_of(model, each, model.updates_state) for each in own]
        qualities.append(
            check_quantization(EagerRunner(model), EagerRunner(part.converted), runs, least, is_foreign)
        )
    worst = min(
        qualities, key=lambda each: min((figure for figure in each.sqnr if figure is not None), default=0)
    )
    log.report.sqnr, log.report.worst_layers = worst.sqnr, worst.layers
    figures = ", ".join("-" if each is None else f"{each:.1f}" for each in worst.sqnr)
    is_measured = any(each is not None for each in worst.sqnr)
    summary = log.report.stage("quantize").summary + f"; SQNR {figures} dB" * is_measured
    log.record(Outcome("quantize", summary, worst.findings))


def quantize_parts(
    model: Model,
    parts: list[Part],
    recipe: Recipe,
    target: Target,
    options: Options,
    data: Data,
    samples: list[Sample],
    log: StageLog,
    faults: PassFaults,
    evidence: Sequence[Evidence],
) -> list[Part]:
    """``parts`` with the models to lower: the float ones, unless the target or the recipe quantizes."""
    why = why_not_to_quantize(parts[0].original.program, target.spec, options.quantize or recipe.quantizes)
    if why:
        log.report.notes += [f"--calibration is not used: {why}."] if options.calibration_files else []
        log.update("quantize", summary=why)
    elif recipe.converted is not None:
        with log.running("quantize"):
            target.quantizer()  # Refuses a target without integers.
            parts = [
                dataclasses.replace(each, converted=converted_model(each.original, recipe.converted))
                for each in parts
            ]
            log.record(Outcome("quantize", "your converted model"))
    else:
        buckets = [shapes for each in parts for shapes in each.buckets.values()]
        calibration, prepared = calibration_inputs(model, data.calibration, samples, buckets), []
        with log.running("quantize", faults.explain):
            for part, kept in zip(parts, evidence, strict=True):
                with faults.watching(part.original):
                    prepared.append(
                        prepare(part.original, target.quantizer(recipe.quantizer, recipe.quantization_config))
                    )
                own = [each for each in samples if part.takes(each.shapes)]
                groups = with_variants(part.original, own, cond_depth(prepared[-1]), options)
                own = [each for group in groups for each in group if each.style in IN_RANGE or each.forced]
                annotate = functools.partial(_annotate, kept.program, target, recipe)
                if outcome := check_prepared(EagerRunner(part.original), prepared[-1], own, annotate):
                    log.record(outcome)
                    kept.samples.append(outcome.sample)
            parts = convert_parts(parts, prepared, calibration)
        kind = "your recipe" if recipe.quantizes else "int8"
        log.record(Outcome("quantize", f"{kind}, calibrated on {count(len(calibration), 'input')}"))
    if not why:
        with log.running("quantize"):
            log.record(Outcome("quantize", "", check_initial_state(parts[0].original, parts[0].converted)))
            is_foreign = recipe.converted is not None
            # A given file has scales of its own: the gate is for those, and comes when it is run.
            is_own = is_foreign or options.pte is None
            measured = [each for each in data.measured or samples if model.runs(each.inputs)]
            _measure(parts, measured, options.least_sqnr if is_own else -math.inf, is_foreign, log)
            if data.measured and is_own:
                log.report.notes.append(f"The SQNR is measured on {data.measured_on}.")
            if options.min_sqnr is not None and all(each is None for each in log.report.sqnr):
                raise UsageError("--min-sqnr can check nothing: no output is computed from floats")
    with log.running("round-trip"):
        for part, kept in zip(parts, evidence, strict=True):
            saved = kept.program if why else round_trip.save(part.converted.program)
            # A fault that was found by now needs the float model to show again.
            is_replayed = not (faults.found_anything or log.report.faults or options.pte is not None)
            kept.program = saved if is_replayed else kept.program
            log.record(round_trip.check_round_trip(part.converted, saved))
    return parts
