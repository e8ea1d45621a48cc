"""``arm_passes.verify``."""

import contextlib
import logging
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from arm_passes.buckets.manifest import manifest_path
from arm_passes.verification.buckets import BucketSession
from arm_passes.verification.errors import UsageError
from arm_passes.verification.formats import check_writable
from arm_passes.verification.ledger import Ledger
from arm_passes.verification.loading import Source, check_file, open_source
from arm_passes.verification.model import evaluating
from arm_passes.verification.options import Options, PathLike
from arm_passes.verification.pool import find_infer_shapes
from arm_passes.verification.report import Report
from arm_passes.verification.reproducer import PROGRAM, read_reproducer
from arm_passes.verification.session import Session
from arm_passes.verification.targets import parse_target

__all__ = ["quiet", "verify"]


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
            name, target = type(model).__name__, parse_target(settings.target)
            source = Source(model, args if isinstance(args, tuple) else (args,), kwargs or {}, dynamic_shapes)
        else:
            name, path = str(model), Path(model)
            if path.is_dir():
                settings, passes_from = read_reproducer(path, settings)
                if passes_from:
                    stack.enter_context(open_source(passes_from))
                path = path / PROGRAM
            check_file(path)
            target = parse_target(settings.target)
            source = stack.enter_context(open_source(path))

        report = Report(name, target.name, settings.stock)
        if stack.enter_context(evaluating(source.model)):
            report.notes.append("The module was in training mode; it was verified in evaluation mode.")
        session = BucketSession if settings.is_bucketed else Session
        session(Ledger(report, progress), target, settings).run(source)
        return report
