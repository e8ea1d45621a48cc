"""The lower and to-executorch stages."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from arm_passes.buckets.manifest import Manifest
from arm_passes.buckets.methods import BucketLowering, Packing
from arm_passes.buckets.parts import Part
from arm_passes.buckets.program import BucketedProgram, assemble, outline_of
from arm_passes.model.lower import Method, lower
from arm_passes.model.shapes import Shapes
from arm_passes.upstream import exir
from arm_passes.upstream.pte import serialize
from arm_passes.verification.checks.conformance import check_conformance
from arm_passes.verification.checks.delegation import check_delegation
from arm_passes.verification.checks.shipped import firmware
from arm_passes.verification.checks.shipped.stored_file import check_stored_file
from arm_passes.verification.options import EXAMPLE
from arm_passes.verification.report.data import Finding, Outcome
from arm_passes.verification.stages.job import Job


def _packing(job: Job) -> Packing:
    options = job.options
    shares_state = options.share_state and len(job.buckets) > 1
    return Packing(options.share_weights, options.integer_io, shares_state, options.max_scratch)


def outline_for(job: Job) -> Manifest | None:
    """What the manifest can say before anything is lowered. A program without buckets has none."""
    if not job.buckets:
        return None
    outline = outline_of(job.model, job.parts, job.target, _packing(job))
    if job.parts[0].converted is job.parts[0].original or job.recipe.converted is not None:
        return outline
    return dataclasses.replace(outline, calibration="data" if job.data.calibration else EXAMPLE)


def lowerings(job: Job, outline: Manifest | None) -> Iterator[tuple[Part, Shapes, Callable[[], Method]]]:
    """For each method: its part, its shapes if it is a bucket, and the function that lowers it."""
    for part in job.parts:
        if not part.buckets:
            yield part, {}, partial(lower, part.converted.program, job.target)
            continue
        state = outline.state if outline else ()
        buckets = BucketLowering(part.converted, job.target, _packing(job), job.buckets, state)
        for name, shapes in part.buckets.items():
            yield part, shapes, partial(buckets.method, name, shapes)


def check_lowered(job: Job, methods: Sequence[Method]) -> Outcome:
    spec, is_dynamic = job.target.spec, bool(job.model.space.ranges) and not job.buckets
    outcome = check_delegation(
        methods, is_dynamic and not spec.support_extension("shape"), job.options.allow_cpu
    )
    graphs = dict.fromkeys(each.tosa for method in methods for each in method.delegates.values())
    findings = [*outcome.findings, *check_conformance(graphs, spec, job.options.timeout)]
    return dataclasses.replace(outcome, findings=findings)


def serialize_methods(
    job: Job, methods: list[Method], outline: Manifest | None
) -> tuple[bytes, BucketedProgram | None, Outcome]:
    """The file's bytes; and with an ``outline``, the bucketed program that has them."""
    if outline is None:
        pte = serialize({"forward": exir.copy_sharing_weights(methods[0].lowered)}).buffer
        return pte, None, Outcome("to-executorch", f"{len(pte):,} bytes", check_stored_file(pte, methods))
    bucketed = assemble(methods, outline, _packing(job))
    manifest, findings = bucketed.manifest, check_stored_file(bucketed.pte, bucketed.stored)
    findings += firmware.check_scratch(manifest, job.options.max_scratch)
    findings += firmware.slower_when_smaller(manifest)
    notes = firmware.strategy_notes(manifest, job.target) + firmware.feedback_notes(job.model, manifest)
    summary = f"{manifest.pte_bytes:,} bytes"
    if manifest.saved_bytes:
        summary += f"; sharing weights saves {manifest.saved_bytes:,}"
    elif job.options.share_weights and len(methods) > 1:
        message = "no weights are shared: that takes an Ethos-U target, executorch 1.5, and equal encodings"
        findings.append(Finding("to-executorch", message, fatal=False))
    return (
        bucketed.pte,
        bucketed,
        Outcome("to-executorch", summary, findings, facts={"manifest": manifest}, notes=notes),
    )
