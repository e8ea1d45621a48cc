"""``arm_passes.verify``."""

import contextlib
import dataclasses
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from arm_passes.buckets.calibration import NEEDS_DATA
from arm_passes.buckets.manifest import manifest_path
from arm_passes.buckets.outputs import check_outputs, write_program
from arm_passes.model.errors import UsageError, summarize
from arm_passes.model.exported import Recipe, Source, evaluating
from arm_passes.model.files import PathLike, check_file
from arm_passes.model.quantize import why_not_to_quantize
from arm_passes.model.shapes import format_shapes
from arm_passes.model.target import Target
from arm_passes.upstream.tools import int8_configuration
from arm_passes.verification.inputs.model_files import open_source
from arm_passes.verification.inputs.plan import with_sizes
from arm_passes.verification.inputs.recipe import target_for
from arm_passes.verification.options import Options
from arm_passes.verification.report.report import Report
from arm_passes.verification.report.reproducer import PROGRAM, Evidence, read_reproducer, save_reproducer
from arm_passes.verification.report.stage_log import StageLog, Stopped
from arm_passes.verification.runners.pool import find_infer_shapes
from arm_passes.verification.stages.given_file import open_given_file
from arm_passes.verification.verify import run_stages


@contextlib.contextmanager
def quiet(verbose: bool = False) -> Iterator[None]:
    """Hold back upstream's warnings and logs; what matters in them is in the report."""
    disabled = logging.root.manager.disable
    with warnings.catch_warnings(record=not verbose):
        warnings.simplefilter("default")
        logging.disable(disabled if verbose else logging.CRITICAL)
        try:
            yield
        finally:
            logging.disable(disabled)


def verify(
    model: torch.nn.Module | ExportedProgram | PathLike,
    args: tuple = (),
    kwargs: dict[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    quantizer: Any = None,
    quantization_config: Any = None,
    compile_spec: Any = None,
    converted: torch.nn.Module | ExportedProgram | None = None,
    progress: Callable[[str], None] | None = None,
    **options: Any,
) -> Report:
    """Lower ``model`` once, run it at several sizes, and report each stage.

    ``model`` is a module, with ``args``, ``kwargs`` and ``dynamic_shapes`` as ``torch.export.export`` takes
    them; an exported program; or the path of a ``.py`` file, a ``.pt2`` file or a reproducer. ``options`` are
    the fields of ``Options``. ``progress`` is told each activity as it starts. ``quantizer``,
    ``quantization_config``, ``compile_spec`` and ``converted`` are the user's own; they override a file's.

    A fault in the model's lowering goes into the report. Bad input raises ``UsageError``, a ``ValueError``.
    """
    settings = Options(**options)
    if not isinstance(model, torch.nn.Module) and (args or kwargs or dynamic_shapes):
        raise UsageError("args, kwargs and dynamic_shapes go with a module; a program or a file has its own")
    own_file = [model] if isinstance(model, (str, os.PathLike)) else []
    check_outputs([*own_file, *settings.files_read], settings.output, [])
    find_infer_shapes()
    with contextlib.ExitStack() as stack:
        stack.enter_context(quiet(settings.verbose))
        # A model file draws its weights and inputs at random; the same seed must give the same ones.
        stack.enter_context(torch.random.fork_rng(devices=[]))
        torch.manual_seed(settings.seed % 2**63)

        is_named, kept = "target" in options, Recipe()
        if isinstance(model, (torch.nn.Module, ExportedProgram)):
            name = type(model).__name__
            source = Source(model, args if isinstance(args, tuple) else (args,), kwargs or {}, dynamic_shapes)
        else:
            name, path = str(model), Path(model)
            if path.is_dir():
                settings, passes_from = read_reproducer(path, settings)
                kept = stack.enter_context(open_source(passes_from)).recipe if passes_from else kept
                path, is_named = path / PROGRAM, kept.compile_spec is None
            check_file(path)
            if is_named:  # Before a model file takes its time.
                Target.named(
                    settings.target, memory_mode=settings.memory_mode, system_config=settings.system_config
                )
            source = stack.enter_context(open_source(path))
        for recipe in (kept, Recipe(quantizer, quantization_config, compile_spec, converted)):
            own = recipe if recipe.quantizes else source.recipe
            source.recipe = dataclasses.replace(
                own, compile_spec=recipe.compile_spec or source.recipe.compile_spec
            )
        given = None if settings.pte is None else open_given_file(Path(settings.pte))
        if given:
            if given.has_one_scale_a_layer and not source.recipe.quantizes:
                source.recipe = Recipe(quantization_config=int8_configuration(per_channel=False))
            settings = dataclasses.replace(settings, target=given.target, quantize=given.is_quantized)
            source.recipe = dataclasses.replace(
                source.recipe if given.is_quantized else Recipe(), compile_spec=None
            )
        target = target_for(source.recipe, settings, is_named or bool(given))

        _check_quantizing(source, target, settings, is_gated=options.get("min_sqnr") is not None)

        report = Report(name, target.name, settings.stock)
        if stack.enter_context(evaluating(source.model)):
            report.notes.append("The module was in training mode; it was verified in evaluation mode.")
        evidence, files = list[Evidence](), {}
        with contextlib.suppress(Stopped):
            files = run_stages(source, target, settings, given, StageLog(report, progress), evidence)
        if report.faults and settings.reproducers is not None and evidence:
            recorded = dataclasses.replace(settings, target=target.name, **target.board)  # type: ignore[arg-type]
            _save_reproducer(report, recorded, evidence, source.passes_from)
        if settings.output is not None:
            _write(report, files, settings.output)
        return report


def _check_quantizing(source: Source, target: Target, options: Options, is_gated: bool) -> None:
    """``is_gated`` if the user has just given ``--min-sqnr``, and it does not come from a reproducer."""
    recipe = source.recipe
    why = why_not_to_quantize(source.model, target.spec, options.quantize or recipe.quantizes)
    if why and is_gated:
        raise UsageError(
            f"--min-sqnr can check nothing ({why}): it compares a float model with its quantized form. "
            "Give the float model with a target that quantizes, or with ModelConverted"
        )
    if not (why or options.calibration_files) and recipe.converted is None and options.output is not None:
        raise UsageError(NEEDS_DATA)


def _save_reproducer(
    report: Report, options: Options, evidence: list[Evidence], passes_from: Path | None
) -> None:
    failing = [each.shapes for each in report.faults if each.shapes]
    kept = next((each for each in evidence for shapes in failing if shapes in each.buckets), evidence[0])
    model, buckets = kept.model, kept.buckets
    shapes = [each for each in failing if not buckets or each in buckets]
    samples = with_sizes(model, kept.samples, shapes or buckets, "", options)
    samples = samples or with_sizes(model, [], [model.space.shapes(model.space.example)], "", options)
    options = dataclasses.replace(options, buckets=list(map(format_shapes, buckets)))
    try:
        report.reproducer = str(save_reproducer(report, options, kept.program, samples, passes_from))
    except OSError as error:
        report.notes.append(f"No reproducer was saved: {summarize(error)}")


def _write(report: Report, files: dict[Path, bytes], path: PathLike) -> None:
    if not files or not report.ok:
        report.notes.append(f"{path} was not written.")
        return
    try:
        write_program(path, files)
    except OSError as error:
        raise UsageError(f"cannot write {error.filename}: {error.strerror}") from error
    report.output = str(path)
    if others := [str(each) for each in files if each not in (Path(path), manifest_path(path))]:
        report.notes.append(f"Also wrote {', '.join(others)}.")
    if report.manifest and len(report.manifest.buckets) > 1 and report.manifest.memory_mode:
        report.notes.append(
            "Arm's Cortex-M example runner runs method 0 only; --file-per-bucket writes a file for each."
        )
