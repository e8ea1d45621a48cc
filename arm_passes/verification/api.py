"""``arm_passes.verify``."""

import contextlib
import dataclasses
import logging
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from arm_passes.buckets.manifest import manifest_path
from arm_passes.buckets.outputs import check_outputs, write_program
from arm_passes.model.errors import UsageError, summarize
from arm_passes.model.exported import Recipe, Source, evaluating
from arm_passes.model.files import PathLike, check_file, write_atomically
from arm_passes.model.shapes import format_shapes
from arm_passes.model.target import Target
from arm_passes.running.pool import find_infer_shapes
from arm_passes.upstream.tools import int8_configuration
from arm_passes.verification.inputs.model_files import open_source
from arm_passes.verification.inputs.plan import with_sizes
from arm_passes.verification.inputs.recipe import check_quantizing, split_calibration, target_for
from arm_passes.verification.options import Options
from arm_passes.verification.reduce.fault import add_reduced
from arm_passes.verification.report.report import Report
from arm_passes.verification.report.reproducer import PROGRAM, read_reproducer, save_reproducer
from arm_passes.verification.report.stage_log import StageLog
from arm_passes.verification.stages.given_file import open_given_file
from arm_passes.verification.verify import Pipeline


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
    calibration: Iterable[Any] | str | None = None,
    quantizer: Any = None,
    quantization_config: Any = None,
    compile_spec: Any = None,
    converted: torch.nn.Module | ExportedProgram | None = None,
    metric: Callable[[Any, Any], Any] | None = None,
    preprocess: Callable[[Any], Any] | None = None,
    progress: Callable[[str], None] | None = None,
    **options: Any,
) -> Report:
    """Lower ``model`` once, run it at several sizes, and report each stage.

    ``model`` is a module, with ``args``, ``kwargs`` and ``dynamic_shapes`` as ``torch.export.export`` takes
    them; an exported program; or the path of a ``.py`` file, a ``.pt2`` file or a reproducer. ``options`` are
    the fields of ``Options``. ``progress`` is told each activity as it starts. ``quantizer``,
    ``quantization_config``, ``compile_spec`` and ``converted`` are the user's own; they override a file's.
    ``calibration`` yields samples, as ``calibration_files`` holds them; or it is "example". ``metric`` and
    ``preprocess`` stand for a file's ``ModelMetric`` and ``ModelPreprocess``.

    A fault in the model's lowering goes into the report. Bad input raises ``UsageError``, a ``ValueError``.
    """
    files, samples = split_calibration(calibration)
    settings = Options(**{"calibration_files": files, **options})
    if not isinstance(model, torch.nn.Module) and (args or kwargs or dynamic_shapes):
        raise UsageError("args, kwargs and dynamic_shapes go with a module; a program or a file has its own")
    own_file = [model] if isinstance(model, (str, os.PathLike)) else []
    check_outputs([*own_file, *settings.files_read], settings.output, settings.headers)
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
            if is_named:  # Refuse a bad target now, since loading a model file can be slow.
                Target.named(settings.target, **settings.vela_settings)
            source = stack.enter_context(open_source(path))
        for recipe in (kept, Recipe(quantizer, quantization_config, compile_spec, converted)):
            own = recipe if recipe.quantizes else source.recipe
            source.recipe = dataclasses.replace(
                own, compile_spec=recipe.compile_spec or source.recipe.compile_spec
            )
        source.metric, source.preprocess = metric or source.metric, preprocess or source.preprocess
        given = None if settings.pte is None else open_given_file(Path(settings.pte))
        if given:
            if given.has_one_scale_a_layer and not (source.recipe.quantizes or settings.activations == 16):
                source.recipe = Recipe(quantization_config=int8_configuration(per_channel=False))
            settings = dataclasses.replace(settings, target=given.target, quantize=given.is_quantized)
            source.recipe = dataclasses.replace(
                source.recipe if given.is_quantized else Recipe(), compile_spec=None
            )
        target = target_for(source.recipe, settings, is_named or bool(given))

        # Check only what the user gave now. A reproducer may store these two but hold no float model.
        asked = dataclasses.replace(
            settings, min_sqnr=options.get("min_sqnr"), activations=options.get("activations", 8)
        )
        check_quantizing(source, target, asked, needs_data=settings.writes_files and samples is None)

        report = Report(name, target.name, settings.stock)
        if stack.enter_context(evaluating(source.model)):
            report.notes.append("The module was in training mode; it was verified in evaluation mode.")
        pipeline = Pipeline(source, target, settings, StageLog(report, progress), given, samples)
        pipeline.run()
        if report.faults and settings.reproducers is not None and pipeline.evidence:
            _save_reproducer(report, pipeline)
        if settings.writes_files:
            _write(report, pipeline.files, settings)
        return report


def _save_reproducer(report: Report, pipeline: Pipeline) -> None:
    options, target = pipeline.options, pipeline.target
    failing = [each.shapes for each in report.faults if each.shapes]
    at_fault = (each for each in pipeline.evidence for shapes in failing if each.part.takes(shapes))
    kept = next(at_fault, pipeline.evidence[0])
    model, buckets = kept.part.original, list(kept.part.buckets.values())
    samples = [each for each in pipeline.log.failing_samples if kept.part.takes(each.shapes)]
    sizes = list(filter(kept.part.takes, failing)) if report.stage("export").status != "failed" else []
    samples = with_sizes(model, samples, sizes or buckets, "", options)
    samples = samples or with_sizes(model, [], [model.space.shapes(model.space.example)], "", options)
    board: dict[str, Any] = target.board
    options = dataclasses.replace(
        options, target=target.name, buckets=list(map(format_shapes, buckets)), **board
    )
    try:
        folder = save_reproducer(report, options, kept.program, samples, pipeline.source.passes_from)
    except OSError as error:
        report.notes.append(f"No reproducer was saved: {summarize(error)}")
        return
    report.reproducer = str(folder)
    try:
        note = add_reduced(folder, pipeline, options, kept.program, samples[0].inputs) if samples else None
    except Exception as error:  # The verdict and the full reproducer stand without it.
        note = f"The reproducer could not be reduced: {summarize(error)}"
    if note:
        report.notes.append(note)


def _write(report: Report, files: dict[Path, bytes], options: Options) -> None:
    path = options.output
    if not files:
        report.notes.append(f"{path or options.header} was not written.")
        return
    try:
        if path is None:
            write_atomically(files)
        else:
            write_program(path, files)
    except OSError as error:
        raise UsageError(f"cannot write {error.filename}: {error.strerror}") from error
    if path is None:
        report.notes.append(f"Wrote {options.header}.")
        return
    report.output = str(path)
    if others := [str(each) for each in files if each not in (Path(path), manifest_path(path))]:
        report.notes.append(f"Also wrote {', '.join(others)}.")
    if report.manifest and len(report.manifest.buckets) > 1 and report.manifest.memory_mode:
        report.notes.append(
            "Arm's Cortex-M example runner runs method 0 only; --file-per-bucket writes a file for each."
        )
