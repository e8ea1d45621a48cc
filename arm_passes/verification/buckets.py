"""The stages for a model with ``--bucket`` or ``--output``: one static method for each bucket."""

import contextlib
import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind

from arm_passes.buckets.inputs import BucketInputs
from arm_passes.buckets.manifest import format_shapes
from arm_passes.buckets.method import Method, lower_method, specialize
from arm_passes.buckets.program import BucketedProgram, assemble
from arm_passes.buckets.target import BucketTarget
from arm_passes.verification.errors import UsageError
from arm_passes.verification.execute import Executor
from arm_passes.verification.loading import Source
from arm_passes.verification.lower import count_operators
from arm_passes.verification.model import Model
from arm_passes.verification.render import count
from arm_passes.verification.report import CpuEntry, Finding
from arm_passes.verification.samples import Sample, check_limit, make_sample, read_samples
from arm_passes.verification.session import Session
from arm_passes.verification.sweep import Sweep
from arm_passes.verification.vgf import VgfRuntime

__all__ = ["BucketSession"]

_WHAT_RAN = {
    "EthosU": "Vela compiled each bucket, and the TOSA given to it was run on the reference model. "
    "The command stream itself was not executed. Cycles are vela's estimate.",
    "Vgf": "The .pte was executed by executorch.runtime on CPU Vulkan. Scratch is estimated from the TOSA.",
    "TOSA": "Each bucket was run on the TOSA reference model. Scratch is estimated from the TOSA.",
}


@dataclass(frozen=True)
class _BucketSweep(Sweep):
    """Runs the method that the manifest picks. The references stay dynamic, so a leaked size shows."""

    bucketed: BucketedProgram
    runtime: VgfRuntime | None

    def _method(self, sample: Sample) -> Method:
        return self.bucketed.methods[self.bucketed.manifest.pick(**sample.shapes).method]

    def program(self, sample: Sample) -> ExportedProgram:
        return self._method(sample).lowered

    def outputs(self, sample: Sample) -> list[Any]:
        if self.runtime is None:
            return super().outputs(sample)
        method = self._method(sample)
        specs = method.lowered.graph_signature.output_specs
        # The runtime returns updated inputs too, ahead of the model's own outputs.
        wanted = sum(spec.kind == OutputKind.USER_OUTPUT for spec in specs)
        return self.runtime.run(method.name, sample.inputs)[-wanted:]


class BucketSession(Session):
    """Takes the steps of ``compile_buckets`` one by one, so that each is watched and reported."""

    inputs: BucketInputs

    def run(self, source: Source) -> None:
        if (model := self.export(source)) is None:
            return
        if model.space.ranges and not self.options.buckets:
            self.ask_for_buckets("--output writes static methods only")
            return
        self.inputs = BucketInputs(model.program, self.options.buckets)
        self.options = dataclasses.replace(  # As a reproducer records them.
            self.options, buckets=[format_shapes(each) for each in self.inputs.buckets.values()]
        )
        samples = self.samples(model)
        culprit, replayed, bucketed = None, model, None
        with contextlib.ExitStack() as stack:
            is_vgf = self.target.family == "Vgf"
            runtime = stack.enter_context(VgfRuntime(self.options.timeout)) if is_vgf else None
            methods, target = None, BucketTarget(self.target.compile_spec)
            if reference := self.quantize(model, samples):
                replayed = model if self.audit.found_anything else reference
                self.round_trip(reference)
                if runtime:
                    runtime.check()
                methods = self.lower_buckets(reference, target)
            left = [each for method in methods or () for each in method.cpu_operators]
            self.audit.conclude({each.failed_pass for each in left if each.failed_pass})
            if reference and methods and (bucketed := self.serialize(methods, target)):
                culprit, in_quantizer = self.run_buckets(bucketed, runtime, model, reference, samples)
                replayed = model if in_quantizer else replayed
        if self.report.faults and self.options.reproducers is not None:
            self.save_reproducer(model, replayed, [culprit] if culprit else samples, source.passes_from)
        self.write(bucketed)

    def samples(self, model: Model) -> list[Sample]:
        """The user's samples, the example if a bucket takes it, and random values for each bucket."""
        options, space, buckets = self.options, model.space, list(self.inputs.buckets.values())
        given = [sample for path in options.input_files for sample in read_samples(model, Path(path))]
        for sample in given:
            if sample.shapes not in buckets:
                raise UsageError(f"{sample.why}: no bucket takes {format_shapes(sample.shapes)}")
        for sizes in (space.example, *map(space.solve, buckets)):
            check_limit(model, sizes, options.max_elements)
        if (shapes := space.shapes(space.example)) in buckets:
            given.append(Sample(model.example, space.example, shapes, "example", given=True))
        made = [
            make_sample(model, space.solve(each), "--bucket", options.seed, given=True) for each in buckets
        ]
        return [*given, *made]

    def calibration(self, model: Model, given: list[Sample], samples: list[Sample]) -> Iterable[list[Any]]:
        """The user's samples, or else the example, at the size of each bucket."""
        own = [sample.inputs for sample in given] or [model.example]
        return [*self.inputs.covering(own), *(sample.inputs for sample in samples if not given)]

    def sample_at(self, model: Model, finding: Finding) -> Sample | None:
        in_bucket = finding.shapes in self.inputs.buckets.values()
        return super().sample_at(model, finding) if in_bucket else None

    def lower_buckets(self, model: Model, target: BucketTarget) -> list[Method] | None:
        methods, module = [], model.program.module(check_guards=False)
        for name, shapes in self.inputs.buckets.items():
            with self.ledger.running("lower"):
                exported = specialize(module, self.inputs, shapes)
            if not self.ledger.failed("lower"):
                with self.audit.watching("lower", Model(exported)):
                    methods.append(lower_method(name, shapes, exported, target))
            if self.ledger.failed("lower"):
                return None
        self._account_for(methods)
        return methods

    def _account_for(self, methods: list[Method]) -> None:
        report = self.report
        report.delegates = sum(len(method.delegates) for method in methods)
        report.delegated_operators = sum(count_operators(method.delegates) for method in methods)
        left = [each for method in methods for each in method.cpu_operators]
        report.cpu_operators = [CpuEntry(each.node, each.operator, each.reason, each.source) for each in left]
        if empty := [method for method in methods if not method.delegates]:
            self.ledger.add(Finding("lower", "nothing was delegated", shapes=empty[0].shapes))
        elif left and not self.options.allow_cpu:
            shapes = next(method.shapes for method in methods if method.cpu_operators)
            message = "a bucket is not fully delegated; --allow-cpu accepts the operators on the CPU"
            self.ledger.add(Finding("lower", message, shapes=shapes))
        self.ledger.conclude("lower", f"{count(len(methods), 'bucket')}, {self.delegation_summary()}")

    def serialize(self, methods: list[Method], target: BucketTarget) -> BucketedProgram | None:
        with self.ledger.running("to-executorch"):
            bucketed = assemble(methods, target)
            self.report.manifest = manifest = bucketed.manifest
            saved = f"; sharing weights saves {manifest.saved_bytes:,}" if manifest.saved_bytes else ""
            self.ledger.conclude("to-executorch", f"{manifest.pte_bytes:,} bytes{saved}")
            return bucketed
        return None

    def run_buckets(
        self,
        bucketed: BucketedProgram,
        runtime: VgfRuntime | None,
        model: Model,
        reference: Model,
        samples: list[Sample],
    ) -> tuple[Sample | None, bool]:
        methods = list(bucketed.methods.values())
        tosa = {delegate: each.tosa for method in methods for delegate, each in method.delegates.items()}
        self.report.notes.append(_WHAT_RAN[self.target.family])
        if runtime:  # The reference model then serves only to find the pass at fault.
            runtime.load(bucketed.pte)
        jobs = 1 if runtime else min(self.options.jobs, len(samples))
        with (
            self.ledger.running("numerics"),
            Executor(jobs, self.options.timeout, tosa.__getitem__) as executor,
        ):
            original, tolerance = None if reference is model else model, self.tolerance(reference)
            sweep = _BucketSweep(
                executor, methods[0].lowered, reference, original, tolerance, bucketed, runtime
            )
            return self.check(sweep, samples, shrinking=False)
        return None, False

    def write(self, bucketed: BucketedProgram | None) -> None:
        if (path := self.options.output) is None:
            return
        if bucketed is None or not self.report.ok:
            self.report.notes.append(f"{path} was not written.")
            return
        try:
            bucketed.save(path)
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from error
        self.report.output = str(path)
