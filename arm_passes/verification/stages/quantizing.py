"""The quantize stage."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import fx

from arm_passes.buckets.parts import Part, convert_parts
from arm_passes.model.errors import UsageError
from arm_passes.model.quantize import prepare
from arm_passes.model.samples import Sample, resized
from arm_passes.model.words import count
from arm_passes.running.eager import EagerRunner
from arm_passes.verification.checks import round_trip
from arm_passes.verification.checks.prepared import check_initial_state, check_prepared
from arm_passes.verification.checks.quantization import Quality, check_quantization
from arm_passes.verification.inputs.plan import calibration_inputs, with_variants
from arm_passes.verification.inputs.recipe import converted_model, quantizer_for
from arm_passes.verification.inputs.streams import frames_of, rolled_forward
from arm_passes.verification.inputs.variants import IN_RANGE, calls_of, cond_depth
from arm_passes.verification.report.data import Outcome
from arm_passes.verification.stages.job import Job

_RECIPES = {8: "int8", 16: "16-bit activations"}


def _calibration_data(job: Job) -> list[Sample]:
    """With feedback, the samples are one stream. Those with a recorded state also count as they are."""
    model, data = job.model, job.data.calibration
    if not model.feedback:
        return data
    places = list(map(model.space.names.index, model.feedback))
    recorded = [each for each in data if not all(each.inputs[at].equal(data[0].inputs[at]) for at in places)]
    # The seed differs from that of the stream on which the SQNR is measured.
    return recorded + rolled_forward(
        EagerRunner(model), frames_of(model, data, job.samples, job.options.seed + 1)
    )


def _calibration(job: Job) -> list[list[Any]]:
    return calibration_inputs(job.model, _calibration_data(job), job.samples, job.buckets)


def prepare_part(job: Job, part: Part) -> fx.GraphModule:
    """Several parts get no rewrite that depends on the data, since it would give each its own weights."""
    is_read = job.options.activations == 16 and len(job.parts) == 1
    calibration = _calibration(job) if is_read else []
    return prepare(part.original, quantizer_for(job.target, job.recipe, job.options), calibration)


def check_preparation(job: Job, part: Part, prepared: fx.GraphModule, saved: bytes) -> list[Outcome]:
    """``saved`` is the float program, on which the quantizer's passes run again if one is to be blamed."""

    def annotate() -> object:
        module = round_trip.load(saved).module(check_guards=False)
        return quantizer_for(job.target, job.recipe, job.options).transform_for_annotation(module)

    groups = with_variants(part.original, job.samples_of(part), cond_depth(prepared), job.options)
    samples = [each for group in groups for each in group if each.style in IN_RANGE or each.forced]
    return check_prepared(EagerRunner(part.original), prepared, samples, annotate)


def convert(job: Job, prepared: Sequence[fx.GraphModule]) -> tuple[Job, str]:
    """``job`` with its converted models, and a summary. Nothing is ``prepared`` if the user converted it."""
    if (converted := job.recipe.converted) is not None:
        parts = [replace(each, converted=converted_model(each.original, converted)) for each in job.parts]
        return replace(job, parts=parts), "your converted model"
    calibration = _calibration(job)
    kind = "your recipe" if job.recipe.quantizes else _RECIPES[job.options.activations]
    summary = f"{kind}, calibrated on {count(len(calibration), 'input')}"
    return replace(job, parts=convert_parts(job.parts, prepared, calibration, job.model.feedback)), summary


def _quality(job: Job, part: Part, least: float) -> Quality:
    model, samples = part.original, job.data.measured or [s for s in job.samples if job.model.runs(s.inputs)]
    if job.model.feedback:
        samples = frames_of(job.model, job.data.measured, samples, job.options.seed)
    if len(job.parts) > 1 or (job.model.feedback and model is not job.model):
        shapes = model.space.shapes({})
        samples = [
            replace(each, inputs=resized(model, each.inputs, shapes), shapes=shapes) for each in samples
        ]
    if (
        job.model.feedback
    ):  # Each side runs on its own state. The last call also shows which layers lose most.
        runs = [stream := rolled_forward(EagerRunner(model), samples), stream[-1:]]
    else:
        runs = [calls_of(model, each, model.updates_state) for each in samples]
    is_users = job.recipe.converted is not None
    is_int8 = not job.recipe.quantizes and job.options.activations == 8 and not job.options.stock
    sides = EagerRunner(model), EagerRunner(part.converted)
    return check_quantization(*sides, runs, least, is_users, is_int8, job.metric)


def measure(job: Job, summary: str) -> Outcome:
    """The SQNR of the worst part. A given file with scales of its own is judged later, by its own figure."""
    is_judged = job.recipe.converted is not None or job.options.pte is None
    worst = min(
        (_quality(job, part, job.options.least_sqnr if is_judged else -math.inf) for part in job.parts),
        key=lambda each: min((figure for figure in each.sqnr if figure is not None), default=0),
    )
    if any(each is not None for each in worst.sqnr):
        summary += f"; SQNR {', '.join('-' if each is None else f'{each:.1f}' for each in worst.sqnr)} dB"
        summary += " with the state fed back" if job.model.feedback else ""
    elif job.options.min_sqnr is not None:
        raise UsageError("--min-sqnr can check nothing: no output is computed from floats")
    findings = check_initial_state(job.parts[0].original, job.parts[0].converted)
    return Outcome(
        "quantize",
        summary,
        findings + worst.findings if is_judged else findings,
        facts={
            "sqnr": worst.sqnr,
            "worst_layers": worst.layers,
            "metrics": worst.metrics if is_judged else [],
        },
        notes=[f"The SQNR is measured on {job.data.measured_on}."] if job.data.measured and is_judged else [],
    )
