"""How far outputs are from a reference, and whether that is too far."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from arm_passes.verification.report.text import format_error

STEPS = 3
_ATOL, _RTOL = 1e-3, 1e-4


@dataclass(frozen=True)
class Tolerance:
    """An element passes if ``|actual - expected| <= atol + rtol * |expected|``, as in ``torch.isclose``.

    ``steps`` holds the quantization step of each output that has one. It sets the unit and the default.
    """

    atol: float | None = None
    rtol: float | None = None
    steps: Sequence[float | None] = ()

    def step(self, index: int) -> float | None:
        return self.steps[index] if index < len(self.steps) else None

    def inside(self, outputs: Sequence[Any]) -> "Tolerance":
        """The tolerance for the ``outputs`` of a delegate, where int8 is still integers."""
        steps = [1.0 if each.dtype in (torch.int8, torch.uint8, torch.int16) else None for each in outputs]
        if not any(steps):
            return Tolerance(self.atol, self.rtol, self.steps if len(self.steps) == len(outputs) else ())
        step = min(filter(None, self.steps), default=None)
        return Tolerance(self.atol / step if self.atol is not None and step else None, None, steps)

    def bounds(self, index: int, dtype: torch.dtype) -> tuple[float, float]:
        if step := self.step(index):
            atol, rtol = (STEPS + 0.01) * step, 0.0  # Dequantizing leaves whole steps slightly off.
        elif dtype.is_floating_point:
            atol, rtol = _ATOL, max(_RTOL, 4 * torch.finfo(dtype).eps)
        else:
            atol, rtol = 0.0, 0.0
        return atol if self.atol is None else self.atol, rtol if self.rtol is None else self.rtol


@dataclass(frozen=True)
class Difference:
    """``error`` is None if there is no finite distance. ``problem`` describes the first bad ``output``."""

    error: float | None
    problem: str = ""
    output: int = 0


def _compare_tensor(
    actual: torch.Tensor, expected: torch.Tensor, index: int, tolerance: Tolerance
) -> Difference:
    if actual.shape != expected.shape:
        return Difference(None, f"has shape {list(actual.shape)}, not {list(expected.shape)}")
    if actual.is_floating_point() != expected.is_floating_point():
        return Difference(None, f"is {actual.dtype}, not {expected.dtype}")
    atol, rtol = tolerance.bounds(index, expected.dtype)
    actual, expected = actual.double(), expected.double()
    if actual.isnan().any() or expected.isnan().any():
        if not expected.isnan().any():
            return Difference(None, "holds NaN")
        return Difference(None, "cannot be compared: the model itself gives NaN (--inputs takes valid ones)")
    distance = torch.where(actual == expected, 0.0, (actual - expected).abs())
    if distance.isinf().any():
        return Difference(None, "is infinite on one side only")
    step = tolerance.step(index)
    error = float(distance.max()) / (step or 1) if distance.numel() else 0.0
    wrong = int((~torch.isclose(actual, expected, rtol=rtol, atol=atol)).sum())
    if not wrong:
        return Difference(error)
    amount = format_error(error, "steps" if step else "absolute")
    return Difference(error, f"is off by up to {amount}, in {wrong} of {expected.numel()} elements")


def compare(actual: Sequence[Any], expected: Sequence[Any], tolerance: Tolerance) -> Difference:
    """NaN never passes, not even on both sides."""
    if len(actual) != len(expected):
        return Difference(None, f"there are {len(actual)} outputs, not {len(expected)}")
    each = []
    for index, (got, due) in enumerate(zip(actual, expected, strict=True)):
        if all(isinstance(value, (torch.Tensor, int, float)) for value in (got, due)):
            each.append(_compare_tensor(torch.as_tensor(got), torch.as_tensor(due), index, tolerance))
        else:
            same = type(got) is type(due) and got == due
            each.append(Difference(0.0) if same else Difference(None, f"is {got!r}, not {due!r}"))
    errors = [difference.error for difference in each if difference.error is not None]
    error = max(errors, default=0.0) if len(errors) == len(each) else None
    for index, difference in enumerate(each):
        if difference.problem:
            name = f"output {index}" if len(each) > 1 else "the output"
            return Difference(error, f"{name} {difference.problem}", index)
    return Difference(error)
