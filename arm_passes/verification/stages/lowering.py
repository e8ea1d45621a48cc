"""The lower and to-executorch stages."""

import contextlib
from collections.abc import Sequence

from arm_passes.buckets.manifest import Manifest
from arm_passes.buckets.methods import BucketLowering, Packing
from arm_passes.buckets.parts import Part
from arm_passes.buckets.program import BucketedProgram, assemble
from arm_passes.model.lower import Method, lower
from arm_passes.model.target import Target
from arm_passes.upstream import exir
from arm_passes.upstream.pte import serialize
from arm_passes.verification.checks.conformance import check_conformance
from arm_passes.verification.checks.delegation import check_delegation
from arm_passes.verification.checks.pass_faults import PassFaults
from arm_passes.verification.checks.stored_file import check_stored_file
from arm_passes.verification.options import Options
from arm_passes.verification.report.data import Finding, Outcome
from arm_passes.verification.report.stage_log import StageLog, Stopped


def packing_of(options: Options) -> Packing:
    return Packing(options.share_weights, options.integer_io, options.share_state)


def lower_parts(
    parts: Sequence[Part], target: Target, options: Options, log: StageLog, faults: PassFaults
) -> list[Method]:
    methods, count = [], sum(len(each.buckets) for each in parts)
    for part in parts:
        model = part.converted
        buckets = BucketLowering(model, target, packing_of(options), count) if count else None
        for name, shapes in (part.buckets or {"forward": {}}).items():
            with log.running("lower", faults.explain), faults.watching(model, shapes):
                methods.append(buckets.method(name, shapes) if buckets else lower(model.program, target))
    log.report.delegates = sum(len(method.delegates) for method in methods)
    log.report.delegated_operators = sum(method.delegated_operators for method in methods)
    log.report.cpu_operators = [each for method in methods for each in method.cpu_operators]
    lacks_shapes = bool(model.space.ranges) and not count and not target.spec.support_extension("shape")
    log.record(check_delegation(methods, lacks_shapes, options.allow_cpu))
    with log.running("lower"):
        graphs = dict.fromkeys(each.tosa for method in methods for each in method.delegates.values())
        log.record(Outcome("lower", "", check_conformance(graphs, target.spec, options.timeout)))
    return methods


def _too_large(manifest: Manifest, limit: int | None) -> list[Finding]:
    return [
        Finding(
            "to-executorch",
            f"{each.method} does not fit: it needs {each.cost.scratch_bytes:,} bytes of scratch, "
            f"and --max-scratch is {limit:,}",
            shapes=each.inputs,
        )
        for each in manifest.buckets
        if limit and each.cost.scratch_bytes > limit
    ]


def serialize_methods(
    methods: list[Method], outline: Manifest | None, options: Options, log: StageLog
) -> BucketedProgram | None:
    """``outline`` is None for a program without buckets. The methods are run even if this fails."""
    with contextlib.suppress(Stopped), log.running("to-executorch"):
        if outline is None:
            pte = serialize({"forward": exir.copy_sharing_weights(methods[0].lowered)}).buffer
            log.record(Outcome("to-executorch", f"{len(pte):,} bytes", check_stored_file(pte, methods)))
            return None
        bucketed = assemble(methods, outline, packing_of(options))
        log.report.manifest = manifest = bucketed.manifest
        saved = f"; sharing weights saves {manifest.saved_bytes:,}" if manifest.saved_bytes else ""
        findings = check_stored_file(bucketed.pte, methods) + _too_large(manifest, options.max_scratch)
        if options.share_weights and len(methods) > 1 and not manifest.saved_bytes:
            message = (
                "no weights are shared: that takes an Ethos-U target, executorch 1.5, and equal encodings"
            )
            findings.append(Finding("to-executorch", message, fatal=False))
        log.record(Outcome("to-executorch", f"{manifest.pte_bytes:,} bytes{saved}", findings))
        return bucketed
    return None
