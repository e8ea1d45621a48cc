"""Chooses the range of each 16-bit activation, from what calibration saw and from the operators around it."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import fx
from torchao.quantization.pt2e import MinMaxObserver

from arm_passes.passes.accuracy.norms import is_inverse_peak
from arm_passes.passes.base.interpolation import HALF, SEGMENT, codes, evaluate, misses, rounded
from arm_passes.passes.base.known_values import KnownValues
from arm_passes.passes.base.nodes import aten, first_input, operands, shape_of
from arm_passes.symbolic.canonical import is_dynamic
from arm_passes.symbolic.ranges import bounds
from arm_passes.symbolic.raw import graph_modules
from arm_passes.upstream.arm import TABLE_OPERATORS, aten_op

LEAST_STEP = 2**-24
_HEADROOM = 2  # Inputs that calibration has not seen go a little further.
_SUM_HEADROOM = 8  # A sum over a dynamic axis grows with inputs that are longer than those seen.
_WIDEST_SPREAD = 4096  # Between the largest and the smallest inverse peak of a norm.
_LEAST_TABLE_SQNR = 45  # dB, for the result of an operator that is made coarser to fit a TABLE.
_TABLES = {aten_op(each) for each in TABLE_OPERATORS}


class RangeObserver(MinMaxObserver):
    """Records the extremes and the mean square of the finite values that pass."""

    squares: torch.Tensor
    count: torch.Tensor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register_buffer("squares", torch.zeros((), dtype=torch.float64))
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        values = x.detach().float()
        squares = values.square().sum()
        if not squares.isfinite():
            values = values[values.isfinite()]
            squares = values.double().square().sum()
        self.squares += squares
        self.count += values.numel()
        super().forward(values)
        return x

    @property
    def reach(self) -> float:
        """The largest magnitude that is not clipped."""
        return max(-float(self.min_val), float(self.max_val))

    def set_reach(self, reach: float) -> None:
        self.min_val.fill_(-reach)
        self.max_val.fill_(reach)

    @property
    def step(self) -> float:
        return float(self.calculate_qparams()[0])


class _Ranges:
    """The observers of one graph. Operators that only move values share one among several tensors."""

    def __init__(self, module: fx.GraphModule) -> None:
        self.observers: dict[fx.Node, RangeObserver] = {}
        self.calls: dict[RangeObserver, list[fx.Node]] = defaultdict(list)
        for node in module.graph.find_nodes(op="call_module"):
            if (
                isinstance(observer := module.get_submodule(str(node.target)), RangeObserver)
                and observer.count
            ):
                self.observers[node] = observer
                self.calls[observer].append(node)
        self.constants = KnownValues(module)
        self.seen = {each: (float(each.min_val), float(each.max_val)) for each in self.calls}

    def before(self, node: fx.Node) -> RangeObserver | None:
        return self.observers.get(first_input(node)) if node.all_input_nodes else None

    def after(self, node: fx.Node) -> RangeObserver | None:
        return self.observers.get(next(iter(node.users))) if len(node.users) == 1 else None

    def producers(self, observer: RangeObserver) -> list[fx.Node]:
        """The operators and inputs that bring new values to ``observer``."""
        sources = dict.fromkeys(map(first_input, self.calls[observer]))
        return [
            each
            for each in sources
            if each not in self.constants
            and each not in self.observers
            and not any(self.observers.get(operand) is observer for operand in each.all_input_nodes)
        ]


def _widen_sum(node: fx.Node, source: RangeObserver, result: RangeObserver) -> None:
    shape = shape_of(first_input(first_input(node)))
    terms = math.prod(shape[axis] for axis in operands(node)["dim"] or range(len(shape))) if shape else 1
    if is_dynamic([terms]):
        most = source.reach * bounds(terms)[1]
        result.set_reach(max(result.reach, min(most, result.reach * _SUM_HEADROOM)))


def _clip_flat_ends(
    node: fx.Node, source: RangeObserver, result: RangeObserver, seen: tuple[float, float]
) -> None:
    """Gives up the inputs beyond which the result no longer changes, as ``exp`` does below -12."""
    inputs = torch.linspace(-source.reach, source.reach, 2 * HALF + 1)
    results = evaluate(node, inputs).clamp(-result.reach, result.reach)
    low, high = (min(seen[0], 0) * _HEADROOM, max(seen[1], 0) * _HEADROOM)
    matters = torch.where(inputs < 0, results - results[0], results - results[-1]).abs() > result.step / 4
    needed = inputs[matters & (inputs >= low) & (inputs <= high)]
    if len(needed) and not results[[0, -1]].isnan().any():
        source.set_reach(min(source.reach, max(float(needed.abs().max()), source.reach / SEGMENT)))


def _fit_table(node: fx.Node, source: RangeObserver, result: RangeObserver) -> None:
    """Gives the result fewer, larger steps if a ``TABLE`` is then right, and if that loses little."""
    real = evaluate(node, codes() * source.step)
    coarsest = math.sqrt(12 * float(result.squares / result.count)) * 10 ** (-_LEAST_TABLE_SQNR / 20)
    if not len(misses(rounded(real, result.step, 0, result.quant_min, result.quant_max))):
        return
    # The result bends where it is clipped, and a TABLE can only bend at a knot.
    heights = real[::SEGMENT].abs()
    higher = heights[(heights >= result.reach) & (heights <= 2 * result.reach)]
    reach, levels = float(higher.min()) if len(higher) else result.reach, result.quant_max
    while levels and (step := float(torch.tensor(reach) / levels)) <= coarsest:
        if step >= LEAST_STEP and not len(misses(rounded(real, step, 0, -levels, levels))):
            result.set_reach(reach)
            result.quant_min, result.quant_max = -levels, levels
            return
        levels = levels * 7 // 8


def choose_ranges(prepared: fx.GraphModule) -> None:
    """Changes each ``RangeObserver`` of a calibrated model. Call it once."""
    for module in graph_modules(prepared):
        ranges = _Ranges(module)
        for observer in filter(ranges.producers, ranges.calls):
            observer.set_reach(observer.reach * _HEADROOM)
        for node in module.graph.nodes:
            source, result = ranges.before(node), ranges.after(node)
            if node.op != "call_function" or source is None or result is None or source is result:
                continue
            if node.target is aten.sum.dim_IntList:
                _widen_sum(node, source, result)
            elif is_inverse_peak(node):
                result.set_reach(min(result.reach, ranges.seen[result][0] * _WIDEST_SPREAD))
            elif node.target in _TABLES and len(node.all_input_nodes) == 1:
                if [user for call in ranges.calls[source] for user in call.users] == [node]:
                    _clip_flat_ends(node, source, result, ranges.seen[source])
                if ranges.producers(result) == [node]:
                    _fit_table(node, source, result)
