"""One model's way through the stages."""

import contextlib
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from arm_passes.lowering.observer import relower
from arm_passes.upstream import tools
from arm_passes.verification import round_trip
from arm_passes.verification.audit import Audit
from arm_passes.verification.choice import choose_sizes
from arm_passes.verification.compare import Tolerance, compare
from arm_passes.verification.errors import UsageError, summarize
from arm_passes.verification.execute import Executor
from arm_passes.verification.ledger import Ledger
from arm_passes.verification.loading import Source
from arm_passes.verification.lower import Lowered, lower
from arm_passes.verification.model import Model, export_model
from arm_passes.verification.numerics import check_numerics
from arm_passes.verification.options import Options
from arm_passes.verification.quantize import is_quantized, output_steps, quantize
from arm_passes.verification.render import count
from arm_passes.verification.report import Finding
from arm_passes.verification.reproducer import save_reproducer
from arm_passes.verification.samples import Sample, check_limit, make_sample, read_samples
from arm_passes.verification.sweep import Sweep
from arm_passes.verification.targets import Target

__all__ = ["Session"]


class Session:
    """A method for each stage records its result in ``ledger``, and gives None if the rest cannot run."""

    def __init__(self, ledger: Ledger, target: Target, options: Options) -> None:
        self.ledger, self.target, self.options = ledger, target, options
        self.report = ledger.report
        self.audit = Audit(ledger, options.stock)
        self._saved: dict[Model, bytes] = {}

    def run(self, source: Source) -> None:
        if (model := self.export(source)) is None:
            return
        samples = self.samples(model)
        if self.target.is_hardware and model.space.ranges:
            self.ask_for_buckets(f"{self.target.name} runs static shapes only")
            return
        options = self.options
        jobs = min(options.jobs, len(samples))
        culprit, replayed = None, model
        with Executor(jobs, options.timeout, functools.cache(relower)) as executor:
            lowered = None
            if reference := self.quantize(model, samples):
                replayed = model if self.audit.found_anything else reference
                self.round_trip(reference)
                lowered = self.lower(reference)
            self.audit.conclude(lowered.failed_passes if lowered else set())
            if reference and lowered and lowered.delegates:
                culprit, in_quantizer = self.numerics(executor, lowered, model, reference, samples)
                replayed = model if in_quantizer else replayed
                self.to_executorch(lowered)  # Last: it rewrites the program in place.
        if self.report.faults and options.reproducers is not None:
            self.save_reproducer(model, replayed, [culprit] if culprit else [], source.passes_from)

    def ask_for_buckets(self, why: str) -> None:
        self.ledger.add(Finding("lower", f"{why}. To deploy static methods, give each size with --bucket"))
        self.ledger.conclude("lower", "the model has dynamic shapes")

    def export(self, source: Source) -> Model | None:
        with self.ledger.running("export"):
            model = export_model(source)
            self.ledger.conclude("export", ", ".join(map(model.space.describe, model.space.dimensions)))
            if not model.space.ranges:
                self.report.notes.append("The model declares no dynamic shapes, so it has one size only.")
            self.audit.check_export(model)
            return model
        return None

    def samples(self, model: Model) -> list[Sample]:
        """What the user asked for, and then the chosen sizes."""
        options, space = self.options, model.space
        given = [sample for path in options.input_files for sample in read_samples(model, Path(path))]
        shapes = [space.parse(text) for text in options.shapes]
        for sizes in (space.example, *shapes, *(sample.sizes for sample in given)):
            check_limit(model, sizes, options.max_elements)
        chosen, notes = choose_sizes(model.program, space, options.trials, options.seed, options.max_elements)
        self.report.notes += notes
        return [
            *given,
            *(make_sample(model, sizes, "--shape", options.seed, given=True) for sizes in shapes),
            *(make_sample(model, sizes, why, options.seed) for sizes, why in chosen if sizes not in shapes),
        ]

    def quantize(self, model: Model, samples: list[Sample]) -> Model | None:
        """The model to lower: ``model`` itself unless the target wants it quantized."""
        options = self.options
        if is_quantized(model.program) or (self.target.runs_float and not options.quantize):
            why = "already quantized" if is_quantized(model.program) else "float target"
            if options.calibration_files:
                self.report.notes.append(f"--calibration is not used: {why}.")
            self.ledger.skip("quantize", why)
            return model
        if not self.target.runs_integer:
            raise UsageError(f"--quantize needs a target with INT, not {self.target.name}")
        given = [sample for path in options.calibration_files for sample in read_samples(model, Path(path))]
        calibration = [inputs for inputs in self.calibration(model, given, samples) if model.runs(inputs)]
        if not calibration or not all(model.runs(sample.inputs) for sample in given):
            raise UsageError(
                "the model does not run on its calibration inputs; give valid ones with --calibration"
            )
        self._save(model)
        with self.audit.watching("quantize", model):
            quantized = quantize(model, self.target.quantizer(options.stock), calibration)
            self.ledger.conclude("quantize", f"int8, calibrated on {count(len(calibration), 'input')}")
            return quantized
        return None

    def calibration(self, model: Model, given: list[Sample], samples: list[Sample]) -> Iterable[list[Any]]:
        return (sample.inputs for sample in given or samples)

    def round_trip(self, model: Model) -> None:
        with self.ledger.running("round-trip"):
            self._saved[model] = round_trip.save(model.program)
            loaded = round_trip.load(self._saved[model])
            # NaN on both sides is the numerics stage's to report.
            after, before = (
                pytree.tree_map_only(torch.Tensor, torch.nan_to_num, Model(each)(model.example))
                for each in (loaded, model.program)
            )
            problem = (
                round_trip.changed_ranges(model.program, loaded)
                or compare(after, before, Tolerance()).problem
            )
            if problem:
                self.ledger.add(Finding("round-trip", f"after torch.export.save and load, {problem}"))
            self.ledger.conclude("round-trip", "differs" if problem else "same ranges, same results")

    def lower(self, model: Model) -> Lowered | None:
        with self.audit.watching("lower", model):
            lowered = lower(model.program, self.target, self.options.stock)
            report = self.report
            report.delegates, report.delegated_operators = len(lowered.delegates), lowered.delegated_operators
            report.cpu_operators = lowered.cpu_operators
            if model.space.ranges and not self.target.compile_spec.tosa_spec.support_extension("shape"):
                what = "dynamic operators stay on the CPU" if lowered.delegates else "nothing was delegated"
                self.ask_for_buckets(f"{what}: dynamic shapes need +shape, as in TOSA-1.1+FP+shape")
            elif not lowered.delegates:
                self.ledger.add(Finding("lower", "nothing was delegated, so nothing can be verified"))
            self.ledger.conclude("lower", self.delegation_summary())
            return lowered
        return None

    def delegation_summary(self) -> str:
        report = self.report
        total = count(report.delegated_operators + len(report.cpu_operators), "operator")
        share = f"{report.delegated_operators} of {total} ({report.delegated_share:.0%})"
        return f"{count(report.delegates, 'delegate')} with {share}"

    def tolerance(self, reference: Model) -> Tolerance:
        tolerance = Tolerance(self.options.atol, self.options.rtol, output_steps(reference.program))
        self.report.unit = "steps" if any(tolerance.steps) else "absolute"
        return tolerance

    def check(self, sweep: Sweep, samples: list[Sample], shrinking: bool) -> tuple[Sample | None, bool]:
        """As ``check_numerics``."""
        model, options = sweep.original or sweep.reference, self.options

        def annotate() -> Any:
            fresh = round_trip.load(self._saved[model]) if model in self._saved else model.program
            return self.target.quantizer(options.stock).transform_for_annotation(
                fresh.module(check_guards=False)
            )

        return check_numerics(self.ledger, sweep, samples, annotate, options.seed, shrinking)

    def numerics(
        self, executor: Executor, lowered: Lowered, model: Model, reference: Model, samples: list[Sample]
    ) -> tuple[Sample | None, bool]:
        options, tolerance = self.options, self.tolerance(reference)
        if self.target.is_hardware:
            self.report.notes.append(
                "The TOSA given to the target's compiler was run; the compiled code was not."
            )
        with self.ledger.running("numerics"):
            for delegate in lowered.delegates:
                executor.tosa(delegate)  # Lowering again is not safe from several threads.
            samples = list(samples)
            for shapes in self.audit.breaking_shapes:
                sizes = model.space.solve(shapes)
                fits = model.space.elements(sizes) <= options.max_elements
                if fits and all(sample.sizes != sizes for sample in samples):
                    samples.append(make_sample(model, sizes, "breaks a guard", options.seed))
            sweep = Sweep(
                executor, lowered.program, reference, None if reference is model else model, tolerance
            )
            return self.check(sweep, samples, shrinking=options.trials > 0)
        return None, False

    def to_executorch(self, lowered: Lowered) -> None:
        with self.ledger.running("to-executorch"):
            tools.register_quantized_operators()
            self.ledger.conclude("to-executorch", f"{len(lowered.manager.to_executorch().buffer):,} bytes")

    def sample_at(self, model: Model, finding: Finding) -> Sample | None:
        if not finding.shapes:
            return None
        return make_sample(model, model.space.solve(finding.shapes), "", self.options.seed)

    def save_reproducer(
        self, model: Model, replayed: Model, samples: list[Sample], passes_from: Path | None
    ) -> None:
        """``replayed`` is the float ``model`` if the fault lies in quantizing it, else what was lowered."""
        for finding in self.report.faults:
            if all(each.shapes != finding.shapes for each in samples):
                samples += filter(None, [self.sample_at(model, finding)])
        samples = samples or [make_sample(model, model.space.example, "", self.options.seed)]
        try:
            program = self._saved.get(replayed) or round_trip.save(replayed.program)
            self.report.reproducer = str(
                save_reproducer(self.report, self.options, program, samples, passes_from)
            )
        except Exception as error:
            self.report.notes.append(f"No reproducer was saved: {summarize(error)}")

    def _save(self, model: Model) -> None:
        """Passes narrow a program's symbols, so a reproducer needs it as it was before them."""
        with contextlib.suppress(Exception):  # The round trip reports a program that cannot be saved.
            self._saved[model] = round_trip.save(model.program)
