"""Runs a quantized model in step with its TOSA, so that each operator is judged on the TOSA's own inputs.

TOSA and PyTorch round differently, and a later operator can turn one step into many. Here each quantized
tensor is replaced by its counterpart in the TOSA, if there is one within an operator's own rounding. Rounding
then cannot add up, while a wrong operator has no counterpart. Counterparts are found by value, so this relies
on nothing that a pass says of itself.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from arm_passes.model.graphs import is_dequantize, is_quantize, operator_name, short_name
from arm_passes.passes.base.kinds import CASTS, FILLS, JOINS, MOVES, PADS, SPLITS

_OWN_ROUNDING = 2  # steps: a multiplier and a shift may each round
_BIAS = 0.4  # steps, on average. Rounding down instead of to the nearest gives 0.5.
_MOVERS = MOVES | SPLITS | JOINS | PADS | CASTS | {"dropout", "getitem"}
_BIAS_IN_ALL = 1.0  # steps, summed over the operators that lean the same way
_FEWEST, _ENOUGH = 8, 100  # distinct values: for an operator to count, and to be judged on its own
_SURE = 6  # standard deviations


def layouts(candidate: torch.Tensor, shape: Sequence[int]) -> Iterator[torch.Tensor]:
    """``candidate`` in ``shape``, for each order in which TOSA may have stored the axes."""
    sizes = [size for size in shape if size != 1]
    for order in itertools.permutations(range(len(sizes))):
        stored = candidate.reshape([sizes[axis] for axis in order])
        yield stored.permute([order.index(axis) for axis in range(len(sizes))])


def _profile(tensor: torch.Tensor) -> torch.Tensor:
    """Quantiles, which no layout changes."""
    lowest = torch.iinfo(tensor.dtype).min
    counts = (tensor.flatten().int() - lowest).bincount().cumsum(0)
    ranks = torch.linspace(1, tensor.numel(), min(tensor.numel(), 65), dtype=torch.float64).round().long()
    return torch.searchsorted(counts, ranks) + lowest


@dataclass
class _Candidate:
    values: torch.Tensor
    profile: torch.Tensor
    is_claimed: bool = False


@dataclass(frozen=True)
class Stray:
    """An operator whose result differs from the TOSA's although it was given the TOSA's own inputs."""

    node: fx.Node
    problem: str


@dataclass(frozen=True)
class _Lean:
    """The sum of one operator's errors in steps, and of their squares, over ``count`` values."""

    node: fx.Node
    count: int
    total: float
    squares: float

    @property
    def mean(self) -> float:
        return self.total / self.count


def _leaning(leans: Sequence[_Lean], up: str, down: str) -> Stray | None:
    """An operator that errs to one side; or the worst of many that each do so a little."""
    for each in leans:
        if each.count >= _ENOUGH and abs(each.mean) > _BIAS:
            amount = f"{abs(each.mean):.1f} steps too {up if each.mean > 0 else down}"
            return Stray(each.node, f"is {amount} on average, on the TOSA's own inputs")
    steps, total = sum(each.mean for each in leans), sum(each.total for each in leans)
    if abs(steps) <= _BIAS_IN_ALL or total**2 <= _SURE**2 * sum(each.squares for each in leans):
        return None
    worst = max(leans, key=lambda each: each.total * steps)
    amount = f"too {up if steps > 0 else down}, and so are others: {abs(steps):.1f} steps in all"
    return Stray(worst.node, f"is slightly {amount}, on the TOSA's own inputs")


class InStep:
    """A hook for the interpreter of a quantized graph, given the ``inner`` tensors of its TOSA."""

    def __init__(self, inner: Iterable[torch.Tensor]) -> None:
        self._candidates: dict[Any, list[_Candidate]] = defaultdict(list)
        for each in inner:
            if each.dtype in (torch.int8, torch.uint8, torch.int16) and each.numel():
                self._candidates[each.dtype, each.numel()].append(_Candidate(each, _profile(each)))
        self._varying: set[fx.Node] = set()
        self._adrift: set[fx.Node] = set()
        self._absent: list[tuple[fx.Node, torch.Tensor]] = []
        self._offsets: list[_Lean] = []
        self._gains: list[_Lean] = []

    @property
    def stray(self) -> Stray | None:
        """The first operator whose result has no counterpart in the TOSA, or is biased.

        A missing counterpart is no fault if the operator was fused away. That is assumed if every tensor of
        that size in the TOSA is the counterpart of something else.
        """
        for node, expected in self._absent:
            alike = self._candidates[expected.dtype, expected.numel()]
            known = [each.profile for each in alike if each.is_claimed]
            if any(not any(torch.equal(each.profile, profile) for profile in known) for each in alike):
                return Stray(node, f"is more than {_OWN_ROUNDING} steps off, on the TOSA's own inputs")
        return _leaning(self._offsets, "high", "low") or _leaning(self._gains, "strong", "weak")

    def _counterpart(self, expected: torch.Tensor, exact: torch.Tensor) -> torch.Tensor | None:
        profile, integers = _profile(expected), expected.squeeze().int()
        alike = self._candidates[expected.dtype, expected.numel()]
        near = [each for each in alike if (profile - each.profile).abs().max() <= _OWN_ROUNDING]
        corner = (slice(0, 8),) * integers.dim()
        found = []
        for each in near:
            for layout in layouts(each.values, expected.shape):
                if (layout[corner] - integers[corner]).abs().max() <= _OWN_ROUNDING:
                    distance = (layout - integers).abs()
                    if distance.max() <= _OWN_ROUNDING:
                        found.append((int(distance.sum()), layout, each))
                    if found and not found[-1][0]:
                        break
        # If the TOSA's layout is no transpose of ours, match the elements by their sorted order.
        for each in () if found else near:
            ranked = torch.empty(expected.numel(), dtype=expected.dtype)
            ranked[exact.flatten().argsort()] = each.values.flatten().sort().values
            if (distance := (ranked - integers.flatten()).abs()).max() <= 1:
                found.append((int(distance.sum()), ranked, each))
        if not found:
            return None
        # One that stands for an earlier tensor, and is not equal, is more likely a near twin than ours.
        _, values, candidate = min(found, key=lambda each: (each[0] > 0 and each[2].is_claimed, each[0]))
        for each in near:
            each.is_claimed |= torch.equal(each.values, candidate.values)
        return torch.empty_like(expected).copy_(values.reshape(expected.shape))

    def _note_leans(
        self, node: fx.Node, actual: torch.Tensor, exact: torch.Tensor, quantization: Sequence[int]
    ) -> None:
        """Away from a tie, a right operator rounds as torch does, or errs to both sides equally often."""
        zero_point, least, most = quantization
        telling = (exact > least + 1) & (exact < most - 1) & ((exact % 1 - 0.5).abs() > 0.01)
        exact, actual = exact[telling][:4096], actual[telling][:4096]
        distinct, which = exact.unique(return_inverse=True)
        errors = torch.zeros_like(distinct).scatter_(0, which, actual - exact.round())
        for leans, signed in (
            (self._offsets, errors),
            (self._gains, errors * (distinct - zero_point).sign()),
        ):
            if len(errors) >= _FEWEST:
                leans.append(_Lean(node, len(errors), float(signed.sum()), float(signed.square().sum())))

    def __call__(self, node: fx.Node, args: Sequence[Any], compute: Callable[[], Any]) -> Any:
        sources = [] if short_name(node) in FILLS else node.all_input_nodes  # A fill reads only a shape.
        if any(
            each in self._varying or each.op == "placeholder" or _is_float_buffer(each) for each in sources
        ):
            self._varying.add(node)
        if not self._adrift.isdisjoint(sources):
            self._adrift.add(node)
        expected = compute()
        if not (is_quantize(node) and "per_tensor" in operator_name(node) and expected.numel()):
            return expected
        if expected.dtype not in (torch.int8, torch.uint8, torch.int16):
            return expected
        exact = args[0].float() / args[1] + args[2]
        operator, was_in_step = sources[0], node not in self._adrift and node in self._varying
        if (actual := self._counterpart(expected, exact)) is not None:
            self._adrift.discard(node)
            if was_in_step and expected.element_size() == 1:
                self._note_leans(operator, actual, exact, args[2:5])
            return actual if node in self._varying else expected
        if not computes(operator):
            return expected
        if was_in_step:
            self._absent.append((operator, expected))
        self._adrift.add(node)
        return expected


def _is_float_buffer(node: fx.Node) -> bool:
    """Constants are stored quantized, so one that is still to be quantized is state."""
    return node.op == "get_attr" and any(map(is_quantize, node.users))


def computes(node: fx.Node) -> bool:
    """False for an operator that only moves quantized values, which TOSA may do elsewhere or not at all."""
    operands = [each for each in node.all_input_nodes if torch.is_tensor(each.meta.get("val"))]
    parameters = {
        each.args[1:3] for each in (*operands, *node.users) if is_quantize(each) or is_dequantize(each)
    }
    only_moves = short_name(node) in _MOVERS and len(parameters) <= 1
    return node.op == "call_function" and not only_moves and not is_dequantize(node)
