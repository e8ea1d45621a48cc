"""The one pipeline behind ``verify-arm``, ``verify`` and ``compile_buckets``: its stages, in order.

A stage returns what it made and found, and only this file records that. A dynamic program is one method,
and a bucketed one is a method for each size.
"""

import contextlib
import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from arm_passes.buckets.choice import read_buckets
from arm_passes.buckets.firmware.feedback import read_feedback
from arm_passes.buckets.manifest import Manifest
from arm_passes.buckets.parts import Part, export_parts
from arm_passes.buckets.program import BucketedProgram
from arm_passes.model.exported import Source
from arm_passes.model.lower import Method
from arm_passes.model.quantize import why_not_to_quantize
from arm_passes.model.shapes import Shapes
from arm_passes.model.target import Target
from arm_passes.running.base import Runner
from arm_passes.running.reference import Executor, ReferenceRunner
from arm_passes.running.runtime.remote import shared_runtime
from arm_passes.running.runtime.vgf import VgfRuntime
from arm_passes.running.stored import StoredRunner
from arm_passes.verification.checks import round_trip
from arm_passes.verification.checks.declared_sizes import check_declared_sizes
from arm_passes.verification.checks.delegation import needs_buckets
from arm_passes.verification.checks.pass_faults import PassFaults, raw_sizes_in
from arm_passes.verification.checks.shipped.command_stream import RecordedCalls, check_streams
from arm_passes.verification.inputs.data import check_paths, read_data
from arm_passes.verification.inputs.plan import samples_to_run, with_sizes
from arm_passes.verification.options import Options
from arm_passes.verification.report.data import Outcome
from arm_passes.verification.report.reproducer import Evidence
from arm_passes.verification.report.stage_log import StageLog, Stopped
from arm_passes.verification.stages import delivery, given_file, lowering, quantizing, running, runtime
from arm_passes.verification.stages.job import Job


@dataclasses.dataclass
class Pipeline:
    """``given`` is a file to check in place of lowering, and ``calibration`` has samples from memory.

    If all is well, ``run`` leaves the bucketed ``program`` and the ``files`` to write. In any case it leaves
    the ``evidence`` for a reproducer, as far as it came.
    """

    source: Source
    target: Target
    options: Options
    log: StageLog
    given: given_file.GivenFile | None = None
    calibration: Iterable[Any] | None = None
    executes_vgf: bool = True
    program: BucketedProgram | None = None
    files: dict[Path, bytes] = dataclasses.field(default_factory=dict)
    evidence: list[Evidence] = dataclasses.field(default_factory=list)

    def run(self) -> None:
        with contextlib.suppress(Stopped), contextlib.ExitStack() as stack:
            job, options = self._export(), self.options
            # The workers start now, so that their imports overlap the lowering.
            executor = stack.enter_context(Executor(min(options.jobs, len(job.samples)), options.timeout))
            shared_runtime()
            is_vgf = self.given.is_vgf if self.given else bool(job.buckets) and self.target.family == "Vgf"
            vgf = stack.enter_context(VgfRuntime(options.timeout)) if is_vgf and self.executes_vgf else None
            faults, methods = PassFaults(self.target.stock, self.log.progress), []
            try:
                job = self._quantize(job, faults)
                if vgf:
                    vgf.check()
                if self.given:
                    return self._check_given_file(job, self.given, executor, vgf)
                outline = lowering.outline_for(job)
                methods = self._lower(job, outline, faults)
            finally:
                self.log.record(*faults.outcomes(methods), *raw_sizes_in(job.model))
            if not all(method.delegates for method in methods):
                return
            pte, bucketed = b"", None
            with contextlib.suppress(Stopped), self.log.running("to-executorch"):  # The methods still run.
                pte, bucketed, outcome = lowering.serialize_methods(job, methods, outline)
                self.log.record(outcome)
            breaking = [] if job.buckets else faults.breaking_shapes
            samples = with_sizes(job.model, job.samples, breaking, "breaks a guard", options)
            job, report, calls = dataclasses.replace(job, samples=samples), self.log.report, RecordedCalls()
            with self.log.running("numerics"):
                self.log.record(
                    running.run_methods(
                        job, methods, outline, executor, report.findings, self.log.progress, calls
                    )
                )
            if report.ok and self._runs_as_checked(job, pte, bucketed, methods, calls, executor, vgf):
                self.program = bucketed
                if bucketed and options.writes_files:
                    with self.log.running("to-executorch"):
                        self.files = delivery.files_to_write(job, bucketed, executor)

    def _runs_as_checked(
        self,
        job: Job,
        pte: bytes,
        bucketed: BucketedProgram | None,
        methods: list[Method],
        calls: RecordedCalls,
        executor: Executor,
        vgf: VgfRuntime | None,
    ) -> bool:
        """Runs the file's own bytes, and tells whether it may be written."""
        log = self.log
        if self.target.family == "EthosU":
            with log.running("command-stream"):
                outcome, is_unchecked = check_streams(
                    pte,
                    methods,
                    bucketed.stored if bucketed else methods,
                    calls,
                    executor,
                    self.target.compile_spec.compiler_flags,
                )
                log.record(outcome)
            if outcome.findings:
                return is_unchecked and self.options.allow_unchecked_stream
        else:
            log.skip("command-stream", "for Ethos-U only")

        def reference(names: dict[str, Shapes], replay: Executor) -> Runner:
            return ReferenceRunner(replay, [each for each in methods if each.name in names], False)

        if self.target.family != "Vgf":
            self._run_in_runtime(
                job, pte, {each.name: each.shapes for each in methods}, log.report.manifest, reference
            )
        elif vgf and bucketed:
            with log.running("runtime"):
                log.record(runtime.run_on_vgf(job, vgf, bucketed, executor))
        return log.report.ok

    def _run_in_runtime(
        self,
        job: Job,
        pte: bytes,
        shapes: dict[str, Shapes],
        manifest: Manifest | None,
        reference: runtime.Reference,
    ) -> None:
        with self.log.running("runtime"):
            outcome = runtime.run_in_runtime(job, pte, shapes, manifest, reference, self.log.report.trials)
        if isinstance(outcome, str):
            self.log.skip(
                "runtime",
                "cannot run here",
                [f"The file was not run in ExecuTorch's own runtime: {outcome}."],
            )
        else:
            self.log.record(outcome)

    def _export(self) -> Job:
        options, log = self.options, self.log
        check_paths(options, self.source.preprocess)
        with log.running("export"):
            model, parts = export_parts(self.source, options.buckets or None)
            summary = ", ".join(map(model.space.describe, model.space.dimensions))
            if parts[0].original is not model:
                summary += "; exported at each size"
            log.dimension_names = model.space.dimension_names
            log.record(
                Outcome(
                    "export", summary, [] if options.buckets else check_declared_sizes(model, self.source)
                )
            )
        if model.space.ranges and not (options.buckets or self.given):
            if options.is_bucketed or self.target.family != "TOSA":
                why = "--output writes" if options.is_bucketed else f"{self.target.name} runs"
                raise log.stop(
                    "lower", "the model has dynamic shapes", needs_buckets(f"{why} static shapes only")
                )
        elif options.is_bucketed and not options.buckets:
            parts = [Part(model, model, read_buckets(model, [{}]))]
        model.feedback = read_feedback(model, options.feedback)
        self.evidence = [Evidence(each, round_trip.save(each.original.program)) for each in parts]
        data = read_data(model, options, self.calibration, self.source.preprocess)
        job = Job(model, parts, self.source.recipe, self.target, options, data, [], self.source.metric)
        delivery.check_request(job)
        fixed = self.given.fixed_shapes(model) if self.given else job.buckets
        samples, notes = samples_to_run(model, options, data.inputs, fixed)
        if self.given and not fixed:  # Beside a dynamic method there may be static ones.
            static = filter(None, self.given.shapes(model).values())
            samples = with_sizes(model, samples, static, "--bucket", options)
        log.record(Outcome("export", notes=[*data.notes, *notes]))
        return dataclasses.replace(job, samples=samples)

    def _quantize(self, job: Job, faults: PassFaults) -> Job:
        """``job`` with the models to lower: the float ones, unless the target or the recipe quantizes."""
        log, is_asked = self.log, job.options.quantizes or job.recipe.quantizes
        if why := why_not_to_quantize(job.parts[0].original.program, job.target.spec, is_asked):
            log.skip(
                "quantize",
                why,
                [f"--calibration is not used: {why}."] if job.options.calibration_files else [],
            )
        else:
            prepared = []
            with log.running("quantize", faults.explain):
                for kept in self.evidence if job.recipe.converted is None else ():
                    with faults.watching(kept.part.original):
                        prepared.append(quantizing.prepare_part(job, kept.part))
                    log.record(*quantizing.check_preparation(job, kept.part, prepared[-1], kept.program))
            with log.running("quantize", faults.explain):
                job, summary = quantizing.convert(job, prepared)
                log.record(quantizing.measure(job, summary))
        with log.running("round-trip"):
            for index, part in enumerate(job.parts):
                saved = self.evidence[index].program if why else round_trip.save(part.converted.program)
                # A fault that has been found by now needs the float model to show again.
                if not (faults.found_anything or log.report.faults or self.given):
                    self.evidence[index] = Evidence(part, saved)
                log.record(round_trip.check_round_trip(part.converted, saved))
        return job

    def _lower(self, job: Job, outline: Manifest | None, faults: PassFaults) -> list[Method]:
        methods = []
        for part, shapes, lower in lowering.lowerings(job, outline):
            with self.log.running("lower", faults.explain), faults.watching(part.converted, shapes):
                methods.append(lower())
        with self.log.running("lower"):
            self.log.record(lowering.check_lowered(job, methods))
        return methods

    def _check_given_file(
        self, job: Job, given: given_file.GivenFile, executor: Executor, vgf: VgfRuntime | None
    ) -> None:
        with self.log.running("lower"):
            self.log.record(given_file.inspect(given, job.options))
        with self.log.running("numerics"):
            self.log.record(
                *given_file.run(job, given, executor, vgf, self.log.report.sqnr, self.log.progress)
            )

        if self.log.report.ok and not vgf:
            self._run_in_runtime(
                job,
                given.pte,
                given.shapes(job.model),
                given.manifest,
                lambda names, replay: StoredRunner(replay, given.methods, names),
            )
