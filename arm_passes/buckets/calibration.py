"""What a written program may be calibrated on. Scales from a placeholder fit no real input."""

from collections.abc import Sequence

import torch

from arm_passes.model.errors import UsageError
from arm_passes.model.exported import Model
from arm_passes.model.samples import Sample

NEEDS_DATA = (
    "a program that is quantized for deployment needs real calibration data: give samples with "
    "--calibration FILE, or calibration=[...] in Python. To try the flow on the example inputs alone, give "
    '--calibration example, or calibration="example"'
)


def check_calibration_data(model: Model, samples: Sequence[Sample]) -> None:
    if not samples:
        raise UsageError("the calibration data holds no sample")
    for name, *values in zip(model.space.names, *(each.inputs for each in samples), strict=True):
        is_float = torch.is_tensor(values[0]) and values[0].is_floating_point() and values[0].numel() > 0
        if is_float and not any(each.any() for each in values):
            raise UsageError(
                f"{name} is zero in all of the calibration data, so no range can be found for it; "
                "include the values that it takes in use"
            )
