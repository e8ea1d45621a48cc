"""``--pte``: checks a file that exists, in place of lowering."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import util
from pathlib import Path
from typing import Any

import torch

from arm_passes.buckets.errors import ManifestError
from arm_passes.buckets.manifest import Manifest, Quantization, manifest_path
from arm_passes.lowering.records import CpuOperator
from arm_passes.model.errors import UsageError, summarize
from arm_passes.model.exported import Model
from arm_passes.model.files import check_file
from arm_passes.model.shapes import Shapes
from arm_passes.model.words import count
from arm_passes.running.delegates import ON_THE_HOST
from arm_passes.running.reference import Executor
from arm_passes.running.runtime.vgf import VgfRuntime
from arm_passes.running.stored import StoredRunner
from arm_passes.upstream.flatbuffer import read_blocks
from arm_passes.upstream.pte import StoredDelegate, StoredMethod, read_methods
from arm_passes.upstream.tools import install_command, stock_class
from arm_passes.verification.checks.conformance import check_conformance
from arm_passes.verification.checks.delegation import not_allowed
from arm_passes.verification.checks.numerics import Progress, check_numerics
from arm_passes.verification.checks.other_scales import OtherScalesJudge
from arm_passes.verification.checks.quantization import Figures, sqnr_of
from arm_passes.verification.checks.trials import Run, Trials
from arm_passes.verification.inputs.plan import across_buckets, with_variants
from arm_passes.verification.integers import in_float
from arm_passes.verification.options import Options
from arm_passes.verification.quality.joined import worst_parts
from arm_passes.verification.quality.metrics import top_classes, users_metrics
from arm_passes.verification.report.data import Finding, Outcome, Proof
from arm_passes.verification.stages.job import Job
from arm_passes.verification.stages.running import trials_of

_NO_OPERATORS = ("executorch_prim::", "quantized_decomposed::", "aten::sym_", "aten::copy_")
_OTHER_SCALES = (
    "The file has scales of its own, which were fitted to its values. With the model that you converted as "
    "ModelConverted, each operator is checked exactly."
)

_OUTPUTS_ONLY = (
    "An Ethos-U file holds no TOSA, so its outputs are compared with the model's, within what rounding "
    "explains. That finds a wrong command stream, but an error of a few steps can pass. A build with "
    "--output is checked exactly."
)


@dataclass(frozen=True)
class GivenFile:
    pte: bytes
    methods: dict[str, StoredMethod]
    manifest: Manifest | None

    @property
    def delegates(self) -> list[StoredDelegate]:
        return [each for method in self.methods.values() for each in method.delegates]

    @property
    def graphs(self) -> list[bytes]:
        return [each.processed_bytes for each in self.delegates if each.backend_id == "TOSABackend"]

    @property
    def kernels(self) -> list[Any]:
        return [each for method in self.methods.values() for each in method.plan.operators]

    @property
    def is_vgf(self) -> bool:
        return any(each.backend_id == "VgfBackend" for each in self.delegates)

    @property
    def is_ethos_u(self) -> bool:
        return any(each.backend_id == "EthosUBackend" for each in self.delegates)

    @property
    def target(self) -> str:
        """The TOSA specification of its delegates."""
        specs = (spec for each in self.delegates for spec in each.compile_specs)
        return next((bytes(each.value).decode() for each in specs if each.key == "tosa_spec"), Options.target)

    @property
    def is_quantized(self) -> bool:
        operators = (each.name for tosa in self.graphs for each in read_blocks(tosa)[0].operators)
        return (
            self.is_ethos_u
            or any(each.name.startswith("quantized_decomposed") for each in self.kernels)
            or bool(self.manifest and any(each.quantization for each in self.manifest.inputs))
            or any(each in ("RESCALE", "TABLE") for each in operators)
        )

    @property
    def has_one_scale_a_layer(self) -> bool:
        """Whether its TOSA shows that the weights were quantized for each tensor, not for each channel."""
        blocks = [read_blocks(tosa)[0] for tosa in self.graphs]
        multipliers = [
            b.tensors[op.inputs[1]].shape for b in blocks for op in b.operators if op.name == "RESCALE"
        ]
        return bool(multipliers) and all(each == [1] for each in multipliers)

    def output_grids(self, count: int) -> list[Quantization | None]:
        """How each of the model's ``count`` outputs is quantized in the file, where that can be told."""
        if self.manifest:
            ports = {each.name: each.quantization for each in self.manifest.outputs}
            return [ports.get(f"output_{index}") for index in range(count)]
        method, grids = next(iter(self.methods.values())), {}
        for step in (each for each in method.instructions if hasattr(each, "op_index")):
            if method.plan.operators[step.op_index].name == "quantized_decomposed::dequantize_per_tensor":
                scale, *integers = (method.values[slot] for slot in step.args[1:5])
                grids[step.args[-1]] = Quantization(
                    "", float(scale.double_val), *(i.int_val for i in integers)
                )
        return [grids.get(slot) for slot in method.plan.outputs[-count:]]

    def shapes(self, model: Model) -> dict[str, Shapes]:
        """By method; none for one that is dynamic."""
        found = {}
        for name, method in self.methods.items():
            slots = [each for each in method.plan.inputs if method.is_tensor(each)]
            tensors = [
                each
                for each, value in zip(model.space.names, model.example, strict=True)
                if torch.is_tensor(value)
            ]
            if len(method.plan.inputs) != len(model.example) or len(slots) != len(tensors):
                raise UsageError(
                    f"the file's {name} takes other inputs than the model: {', '.join(model.space.names)}"
                )
            fixed = {
                key: tuple(method.declared(slot).shape) for key, slot in zip(tensors, slots, strict=True)
            }
            found[name] = {} if any(map(method.is_dynamic, slots)) else fixed
        return found

    def fixed_shapes(self, model: Model) -> list[Shapes]:
        shapes = list(self.shapes(model).values())
        return shapes if all(shapes) else []


def open_given_file(path: Path) -> GivenFile:
    if check_file(path)[4:6] != b"ET":
        raise UsageError(f"{path} is no .pte file")
    pte = path.read_bytes()
    try:
        methods = {name: each for name, each in read_methods(pte).items() if each.plan.inputs}
    except Exception as error:
        raise UsageError(f"{path} is truncated or damaged: {summarize(error, 80)}") from error
    backends = {each.backend_id for method in methods.values() for each in method.delegates}
    if not backends or not backends <= {*ON_THE_HOST, "VgfBackend"}:
        held = f"delegates for {', '.join(sorted(backends))}" if backends else "no delegate"
        raise UsageError(f"{path} holds {held}; only TOSA, Ethos-U and VGF can be run here")
    if "EthosUBackend" in backends and util.find_spec("ethosu") is None:
        raise UsageError("running an Ethos-U file needs vela: " + install_command("ethos-u"))
    try:
        return GivenFile(pte, methods, Manifest.load(path) if manifest_path(path).exists() else None)
    except ManifestError as error:
        raise UsageError(str(error)) from error


def inspect(given: GivenFile, options: Options) -> Outcome:
    names = (each for each in given.kernels if not each.name.startswith(_NO_OPERATORS))
    operators = (f"{each.name.replace('::', '.')}.{each.overload}" for each in names)
    left = [CpuOperator(each, each, "the file runs it on the CPU") for each in operators]
    findings = check_conformance(
        given.graphs, stock_class("TOSA", "CompileSpec")(given.target).tosa_spec, options.timeout
    )
    if not isinstance(options.allow_cpu, bool):
        findings += not_allowed(left, options.allow_cpu)
    delegated = sum(bool(op.inputs) for tosa in given.graphs for op in read_blocks(tosa)[0].operators)
    facts = {"cpu_operators": left, "delegates": len(given.delegates), "delegated_operators": delegated}
    summary = (
        f"{count(len(given.delegates), 'delegate')} in {count(len(given.methods), 'method')} of {options.pte}"
    )
    return Outcome("lower", summary, findings, facts=facts)


def _own_sqnr(job: Job, trials: Trials, runs: Sequence[Run], ours: Sequence[float | None]) -> list[Outcome]:
    """``ours`` is the figure of our own quantization, which stands in where the file gives no floats."""
    runs = [each for each in runs if each.sample.why not in ("--bucket", "--shape")] or runs
    judged = [(each.sample, each.judgement.beside_float) for each in runs if each.judgement]
    if not (pairs := [pair for _, own in judged for pair in own]):
        return []
    actual, expected = zip(*pairs, strict=True)
    whole = [
        other if own is None else own for own, other in zip(sqnr_of(actual, expected), ours, strict=True)
    ]
    calls = [trials.calls(sample)[: len(own)] for sample, own in judged]
    figures = Figures(whole, worst_parts(trials.original, calls, actual))
    metrics = top_classes(trials.original, actual, expected)
    if job.metric:
        metrics += users_metrics(job.metric, trials.original, actual, expected)
    advice = "That is the file's own figure; --inputs measures it on real data"
    facts: dict[str, Any] = {"sqnr": figures.sqnr, "worst_layers": [], "metrics": metrics}
    findings = figures.judge(job.options.least_sqnr, advice)
    return [Outcome("quantize", "", findings, facts=facts, notes=[_OTHER_SCALES])]


def run(
    job: Job,
    given: GivenFile,
    executor: Executor,
    vgf: VgfRuntime | None,
    our_sqnr: Sequence[float | None],
    progress: Progress,
) -> list[Outcome]:
    """Unless the user gives the converted model too, a quantized file has other scales than our reference."""
    (part,), options, shapes = job.parts, job.options, given.shapes(job.model)
    stored, shares_state = list[StoredRunner](), bool(given.manifest and given.manifest.shares_state)
    shows_inner = not (vgf or given.is_ethos_u)
    has_other_scales = part.converted is not part.original and (
        job.recipe.converted is None or not shows_inner
    )

    def trials_on(methods: dict[str, Shapes]) -> Trials:
        stored.append(StoredRunner(executor, given.methods, methods))
        runner = vgf.runner(given.pte, methods, shares_state) if vgf else stored[-1]
        trials = trials_of(part, in_float(runner, given.manifest), options, executor.jobs)
        if not has_other_scales:
            return trials
        grids = given.output_grids(len(trials.judge.tolerance.steps))
        return dataclasses.replace(
            trials, judge=OtherScalesJudge(**vars(trials.judge), grids=grids, sees_every_layer=shows_inner)
        )

    groups, sizes = (
        [],
        [[each] for each in job.samples]
        if has_other_scales
        else with_variants(job.model, job.samples, 0, options),
    )
    for name, own in shapes.items():
        taken = [each for each in sizes if own in ({}, each[0].shapes)]
        if (
            sum(each in ({}, own) or not own for each in shapes.values()) > 1
        ):  # The shape does not tell the method.
            taken = [[dataclasses.replace(x, why=f"{x.why}, in {name}") for x in each] for each in taken]
        groups.append((trials_on({name: own}), taken))
    if shares_state and len(shapes) > 1:
        groups.append((trials_on(shapes), [[across_buckets(job.samples, shapes.values())]]))
    is_static = all(shapes.values())
    runs, outcome = check_numerics(
        groups, None if is_static or not options.trials else options.seed, None, progress
    )
    if job.model.space.ranges:
        why = "the file holds fixed sizes" if is_static else "a .pte does not say how its sizes are related"
        outcome.facts["proof"] = Proof(False, why)
    message = "the file has no initial value for a buffer that it updates; lower it again with this release"
    findings = [Finding("to-executorch", message)] if any(each.lacks_state for each in stored) else []
    stored_file = Outcome("to-executorch", f"{len(given.pte):,} bytes", findings)
    streams = (
        [Outcome("command-stream", "run in the numerics stage", notes=[_OUTPUTS_ONLY])]
        if given.is_ethos_u
        else []
    )
    return [outcome, stored_file, *streams, *_own_sqnr(job, groups[0][0], runs, our_sqnr)]
