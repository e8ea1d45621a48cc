"""``compile_buckets``: the command's pipeline, for a program and a compile spec in memory."""

import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram

from arm_passes.buckets.choice import ShapeSpec
from arm_passes.buckets.errors import BucketError
from arm_passes.buckets.program import BucketedProgram
from arm_passes.model.errors import UsageError
from arm_passes.model.exported import Recipe, Source, evaluating
from arm_passes.model.quantize import why_not_to_quantize
from arm_passes.model.shapes import format_shapes
from arm_passes.model.target import Target
from arm_passes.verification.inputs.recipe import check_quantizing, split_calibration
from arm_passes.verification.options import LONGEST_TIMEOUT, Options
from arm_passes.verification.report.data import ReportData
from arm_passes.verification.report.stage_log import StageLog
from arm_passes.verification.report.text import describe
from arm_passes.verification.verify import Pipeline


def _refusal(report: ReportData) -> BucketError:
    fault = report.faults[0]
    message = f"at {format_shapes(fault.shapes)}, {fault.message}" if fault.shapes else fault.message
    if fault.stage == "lower":
        reasons = dict.fromkeys(f"{each.operator}: {each.reason}" for each in report.cpu_operators)
        message = "; ".join([message, *list(reasons)[:3]])
    return BucketError("\n".join([message, *describe(fault)]), fault.shapes)


def compile_buckets(
    program: ExportedProgram | torch.nn.Module,
    compile_spec: Any,
    shapes: Iterable[ShapeSpec],
    *,
    calibration: Iterable[Any] | str | None = None,
    quantizer: Any = None,
    args: tuple = (),
    dynamic_shapes: Any = None,
    progress: Callable[[str], None] | None = None,
    **options: Any,
) -> BucketedProgram:
    """Lowers ``program`` to one static method for each of ``shapes``, and checks it as ``verify-arm`` does.

    A bucket is the shape of the only dynamic input, a shape for each input, or a dict from names to shapes.
    A module comes with example ``args`` and ``dynamic_shapes``. ``calibration`` yields real samples at any
    size in range, each a tensor, a tuple or a dict; or it is "example". ``options`` are those of ``verify``.

    Raises ``UsageError`` for bad input, and ``BucketError`` for whatever the command reports as a fault.
    """
    if not isinstance(program, ExportedProgram) and not (isinstance(program, torch.nn.Module) and args):
        kind = type(program).__name__
        raise UsageError(
            f"the program must come from torch.export.export, or be a module with args, not be a {kind}"
        )
    if options.keys() & {"target", "output", "header", "pte", "reproducers"}:
        raise UsageError(
            "target, output, header, pte and reproducers are for verify; call save() on the result"
        )
    specs = [shapes] if isinstance(shapes, (str, Mapping)) else list(shapes)
    files, samples = split_calibration(calibration)
    unlimited: dict[str, Any] = {
        "max_elements": sys.maxsize,
        "timeout": LONGEST_TIMEOUT,
        "calibration_files": files,
    }
    settings = Options(
        buckets=specs or [{}], **unlimited | options
    )  # A static model's bucket needs no shape.
    if any(settings.vela_settings.values()):
        raise UsageError(f"set {', '.join(settings.vela_settings)} in the compile spec, not as options")
    source, target = Source(program, args, {}, dynamic_shapes, Recipe(quantizer)), Target.of(compile_spec)
    why = why_not_to_quantize(program, target.spec, settings.quantizes or quantizer is not None)
    if why and (quantizer is not None or samples is not None):
        raise UsageError(f"calibration and quantizer would have no effect: the program {why}")
    check_quantizing(source, target, settings, needs_data=samples is None)
    log = StageLog(ReportData(type(program).__name__, target.name), progress, stops_at_a_fault=True)
    pipeline = Pipeline(source, target, settings, log, calibration=samples, executes_vgf=False)
    with evaluating(program):
        pipeline.run()
    if pipeline.program is None:
        raise _refusal(log.report)
    for finding in log.report.findings:
        warnings.warn(finding.message, stacklevel=2)
    return pipeline.program
