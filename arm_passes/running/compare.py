"""How far results are from a reference, and whether that is too far."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from arm_passes.model.words import format_error

STEPS = 3
_ATOL, _RTOL = 1e-3, 1e-4
_OF_THE_LARGEST = 1e-5


@dataclass(frozen=True)
class Tolerance:
    """An element passes if ``|actual - expected| <= atol + rtol * |expected|``, as in ``torch.isclose``.

    ``steps`` holds the quantization step of each output that has one. It sets the unit and the default.
    """

    atol: float | None = None
    rtol: float | None = None
    steps: Sequence[float | None] = ()

    @property
    def is_the_users(self) -> bool:
        return self.atol is not None or self.rtol is not None

    def step(self, index: int) -> float | None:
        return self.steps[index] if index < len(self.steps) else None

    def allowed(self, index: int, expected: torch.Tensor) -> torch.Tensor:
        size = expected.double().abs().nan_to_num(0, 0)
        if step := self.step(index):
            atol, rtol = (STEPS + 0.01) * step, 0.0  # Dequantizing leaves whole steps slightly off.
        elif expected.is_floating_point():
            limits = torch.finfo(expected.dtype)
            atol, rtol = _ATOL, max(_RTOL, 4 * limits.eps)
            if not self.is_the_users and size.numel():  # Small outputs get a small tolerance.
                atol = min(atol, max(_OF_THE_LARGEST, limits.eps) * float(size.max()) + limits.tiny)
        else:
            atol, rtol = 0.0, 0.0
        return (atol if self.atol is None else self.atol) + (rtol if self.rtol is None else self.rtol) * size


@dataclass(frozen=True)
class Difference:
    """``error`` is None if there is no finite distance. ``problem`` describes the first bad ``output``.

    ``excess`` is the largest distance as a multiple of what is allowed.
    """

    error: float | None
    problem: str = ""
    output: int = 0
    excess: float = 0


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def distance(actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """For each element. Where the model itself gives NaN, nothing is right or wrong."""
    actual, expected = _real(actual).double(), _real(expected).double()
    return torch.where((actual == expected) | expected.isnan(), 0.0, (actual - expected).abs())


def _compare_tensor(
    actual: torch.Tensor, expected: torch.Tensor, allowed: Any, step: float | None
) -> Difference:
    if actual.shape != expected.shape:
        return Difference(
            None, f"has shape {list(actual.shape)}, not {list(expected.shape)}", excess=math.inf
        )
    if actual.is_floating_point() != expected.is_floating_point():
        return Difference(None, f"is {actual.dtype}, not {expected.dtype}", excess=math.inf)
    apart = distance(actual, expected)
    if not apart.isfinite().all():
        return Difference(
            None, "holds NaN" if apart.isnan().any() else "is infinite on one side only", excess=math.inf
        )
    error = float(apart.max()) / (step or 1) if apart.numel() else 0.0
    if not (wrong := apart > allowed).any():
        return Difference(error)
    amount = format_error(float(apart[wrong].max()) / (step or 1), "steps" if step else "absolute")
    problem = f"is off by up to {amount}, in {int(wrong.sum())} of {apart.numel()} elements"
    return Difference(error, problem, excess=float((apart / allowed)[wrong].max()))


def compare(
    actual: Sequence[Any],
    expected: Sequence[Any],
    tolerance: Tolerance,
    names: Sequence[str] = (),
    slack: Sequence[Any] = (),
) -> Difference:
    """``slack`` is added to what the tolerance allows of each value."""
    if len(actual) != len(expected):
        return Difference(None, f"there are {len(actual)} outputs, not {len(expected)}", excess=math.inf)
    each = []
    for index, (got, due) in enumerate(zip(actual, expected, strict=True)):
        if all(isinstance(value, (torch.Tensor, int, float)) for value in (got, due)):
            got, due = torch.as_tensor(got), torch.as_tensor(due)
            allowed = tolerance.allowed(index, _real(due)) + (slack[index] if slack else 0)
            each.append(_compare_tensor(got, due, allowed, tolerance.step(index)))
        else:
            same = type(got) is type(due) and got == due
            each.append(
                Difference(0.0) if same else Difference(None, f"is {got!r}, not {due!r}", excess=math.inf)
            )
    errors = [difference.error for difference in each if difference.error is not None]
    error = max(errors, default=0.0) if len(errors) == len(each) else None
    for index, difference in enumerate(each):
        if difference.problem:
            name = (names or output_names(len(each)))[index]
            return Difference(error, f"{name} {difference.problem}", index, max(d.excess for d in each))
    return Difference(error)


def output_names(count: int) -> list[str]:
    return [f"output {index}" for index in range(count)] if count != 1 else ["the output"]


def decibels(actual: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> float:
    """The ratio of signal to noise over several calls, up to that of float32 itself."""
    pairs = [(got, due, due.isfinite()) for got, due in zip(actual, expected, strict=True)]
    signal = sum(float(due[finite].double().square().sum()) for _, due, finite in pairs)
    noise = sum(
        float(distance(got, due)[finite].nan_to_num(1e100).square().sum()) for got, due, finite in pairs
    )
    return max(-140.0, min(140.0, 10 * math.log10(max(signal, 1e-60) / noise))) if noise else 140.0
