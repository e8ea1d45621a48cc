"""``arm_passes.verify``."""

import contextlib
import dataclasses
import logging
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from arm_passes.buckets.manifest import manifest_path
from arm_passes.buckets.program import BucketedProgram
from arm_passes.model.errors import UsageError, summarize
from arm_passes.model.exported import Source, evaluating
from arm_passes.model.files import PathLike, check_file, check_writable
from arm_passes.model.shapes import format_shapes
from arm_passes.model.target import Target
from arm_passes.verification.inputs.model_files import open_source
from arm_passes.verification.inputs.plan import with_sizes
from arm_passes.verification.options import Options
from arm_passes.verification.report.report import Report
from arm_passes.verification.report.reproducer import PROGRAM, Evidence, read_reproducer, save_reproducer
from arm_passes.verification.report.stage_log import StageLog, Stopped
from arm_passes.verification.runners.pool import find_infer_shapes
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
    progress: Callable[[str], None] | None = None,
    **options: Any,
) -> Report:
    """Lower ``model`` once, run it at several sizes, and report each stage.

    ``model`` is a module, with ``args``, ``kwargs`` and ``dynamic_shapes`` as ``torch.export.export`` takes
    them; an exported program; or the path of a ``.py`` file, a ``.pt2`` file or a reproducer. ``options`` are
    the fields of ``Options``. ``progress`` is told each activity as it starts.

    A fault in the model's lowering goes into the report. Bad input raises ``UsageError``, a ``ValueError``.
    """
    settings = Options(**options)
    if not isinstance(model, torch.nn.Module) and (args or kwargs or dynamic_shapes):
        raise UsageError("args, kwargs and dynamic_shapes go with a module; a program or a file has its own")
    if settings.output is not None:
        check_writable(settings.output)
        check_writable(manifest_path(settings.output))
    find_infer_shapes()
    with contextlib.ExitStack() as stack:
        stack.enter_context(quiet(settings.verbose))
        # A model file draws its weights and inputs at random; the same seed must give the same ones.
        stack.enter_context(torch.random.fork_rng(devices=[]))
        torch.manual_seed(settings.seed % 2**63)

        if isinstance(model, (torch.nn.Module, ExportedProgram)):
            name, target = type(model).__name__, Target.named(settings.target, settings.stock)
            source = Source(model, args if isinstance(args, tuple) else (args,), kwargs or {}, dynamic_shapes)
        else:
            name, path = str(model), Path(model)
            if path.is_dir():
                settings, passes_from = read_reproducer(path, settings)
                if passes_from:
                    stack.enter_context(open_source(passes_from))
                path = path / PROGRAM
            check_file(path)
            target = Target.named(settings.target, settings.stock)
            source = stack.enter_context(open_source(path))

        report = Report(name, target.name, settings.stock)
        if stack.enter_context(evaluating(source.model)):
            report.notes.append("The module was in training mode; it was verified in evaluation mode.")
        evidence, bucketed = Evidence(), None
        with contextlib.suppress(Stopped):
            bucketed = run_stages(source, target, settings, StageLog(report, progress), evidence)
        if report.faults and settings.reproducers is not None and evidence.programs:
            _save_reproducer(report, settings, evidence, source.passes_from)
        if settings.output is not None:
            _write(report, bucketed, settings.output)
        return report


def _save_reproducer(report: Report, options: Options, evidence: Evidence, passes_from: Path | None) -> None:
    model, buckets = evidence.model, list(evidence.buckets.values())
    shapes = [
        each.shapes for each in report.faults if each.shapes and (not buckets or each.shapes in buckets)
    ]
    others = buckets or [model.space.shapes(model.space.example)]
    samples = with_sizes(model, evidence.samples, shapes or others, "", options)
    options = dataclasses.replace(options, buckets=list(map(format_shapes, buckets)))
    try:
        report.reproducer = str(
            save_reproducer(report, options, evidence.programs[evidence.replayed], samples, passes_from)
        )
    except OSError as error:
        report.notes.append(f"No reproducer was saved: {summarize(error)}")


def _write(report: Report, bucketed: BucketedProgram | None, path: PathLike) -> None:
    if bucketed is None or not report.ok:
        report.notes.append(f"{path} was not written.")
        return
    try:
        bucketed.save(path)
    except OSError as error:
        raise UsageError(f"cannot write {error.filename}: {error.strerror}") from error
    report.output = str(path)
