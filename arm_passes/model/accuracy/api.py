"""``arm_passes.quantize``."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram

from arm_passes.model import quantize as steps
from arm_passes.model.errors import UsageError
from arm_passes.model.exported import Model
from arm_passes.model.samples import check_calibration_data, to_sample
from arm_passes.model.target import Target


def quantize(
    program: ExportedProgram, compile_spec: Any, calibration: Iterable[Any], activations: int = 8
) -> ExportedProgram:
    """The float ``program`` in integers, with the same inputs and ranges. ``program`` is left as it is.

    ``calibration`` yields real samples at any size in range, each a tuple of inputs, a tensor or a dict.
    Weights get 8 bits. ``activations`` is 8 for Arm's symmetric int8, or 16 for the recipe that transformers
    need; see docs/accuracy.md. Bad input raises a ``ValueError``.
    """
    if not isinstance(program, ExportedProgram):
        raise UsageError(f"the program must come from torch.export.export, not be a {type(program).__name__}")
    if steps.is_quantized(program):
        raise UsageError("the program is already quantized")
    quantizer = Target.of(compile_spec).quantizer(activations=activations)
    if isinstance(calibration, str | Mapping | torch.Tensor) or not isinstance(calibration, Iterable):
        kind = type(calibration).__name__
        raise UsageError(f"calibration must yield samples, as in [(x1,), (x2,)], and not be a {kind}")
    model = Model(program)
    samples = [to_sample(model, each, "calibration") for each in calibration]
    check_calibration_data(model, samples)
    return steps.quantize(model, quantizer, [each.inputs for each in samples]).program
