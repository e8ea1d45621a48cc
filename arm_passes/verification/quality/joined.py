"""Measures each part that a ``cat`` or a ``stack`` brings into an output.

A joined tensor has one scale. Beside pixel coordinates, probabilities all round to 0, and the SQNR of the
whole output does not show it. The float model is run with a label for each element, which names its part.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from arm_passes.lowering.provenance import source_line
from arm_passes.model.graphs import State
from arm_passes.model.samples import Sample
from arm_passes.passes.base import kinds
from arm_passes.passes.base.nodes import is_float, operator_of
from arm_passes.running.compare import decibels
from arm_passes.running.eager import EagerRunner
from arm_passes.upstream.torch_private import pytree

_JOINS = kinds.JOINS | {"column_stack", "concat", "concatenate", "dstack", "hstack", "vstack"}
_MOVES = kinds.MOVES | kinds.SPLITS | {"gather", "index", "index_select", "movedim", "mT", "swapaxes"}
_ELEMENTWISE = kinds.CASTS | {"dropout", "type_as"}
_FORCING = 4  # A scale that is this much too coarse for a part costs it two bits.


@dataclass(frozen=True)
class JoinedPart:
    """The SQNR of one operand of a join. ``cause`` names a join that forces a coarse scale on it."""

    name: str
    sqnr: float
    cause: str | None


def _is_move(node: fx.Node) -> bool:
    return operator_of(node) in _MOVES or node.target is operator.getitem


def _sources(node: fx.Node) -> list[fx.Node]:
    """The operands whose elements each keep a place of their own in the result."""
    if _is_move(node):
        return node.all_input_nodes[:1]
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    keeps_places = is_pointwise or operator_of(node) in _JOINS | _ELEMENTWISE
    return list(filter(is_float, node.all_input_nodes)) if keeps_places else []


def _peak(tensor: torch.Tensor) -> float:
    return float(tensor.abs().nan_to_num(0, 0, 0).max()) if tensor.numel() else 0.0


class _Labelling:
    """A hook for the float model. A label is a position in ``parts``; the innermost join gives it."""

    def __init__(self, graph: fx.Graph) -> None:
        self.outputs = pytree.tree_leaves(graph.output_node().args)
        self.followed = set(filter(is_float, self.outputs))
        for node in reversed(graph.nodes):
            if node in self.followed:
                self.followed.update(_sources(node))
        self.has_joins = any(operator_of(each) in _JOINS for each in self.followed)
        self.parts: dict[tuple[fx.Node, int], int] = {}
        self.labels: dict[fx.Node, Any] = {}
        self.join_peaks: dict[fx.Node, float] = defaultdict(float)
        self.part_peaks: dict[int, dict[fx.Node, float]] = defaultdict(lambda: defaultdict(float))

    def __call__(self, node: fx.Node, args: Sequence[Any], compute: Callable[[], Any]) -> Any:
        result = compute()
        if node not in self.followed:
            return result
        known = [self.labels[each] for each in _sources(node) if each in self.labels]
        if operator_of(node) in _JOINS:
            self.labels[node] = self._joined(node, args, result)
        elif known and _is_move(node):
            self.labels[node] = node.target(known[0], *args[1:], **node.kwargs)  # type: ignore[operator]
        elif whole := [each for each in known if each.shape == result.shape]:
            self.labels[node] = whole[0]
        return result

    def _joined(self, node: fx.Node, args: Sequence[Any], result: torch.Tensor) -> torch.Tensor:
        operands: Any = node.args[0]
        labels = []
        for at, (operand, value) in enumerate(zip(operands, args[0], strict=True)):
            if (own := self.labels.get(operand)) is None:
                number = self.parts.setdefault((node, at), len(self.parts))
                own = torch.full_like(value, number, dtype=torch.int32)
            for number in own.unique().tolist():
                peaks = self.part_peaks[number]
                peaks[node] = max(peaks[node], _peak(value[own == number].float()))
            labels.append(own)
        self.join_peaks[node] = max(self.join_peaks[node], _peak(result))
        return node.target(labels, *args[1:], **node.kwargs)  # type: ignore[operator]

    def cause(self, number: int) -> str | None:
        peaks = self.part_peaks[number]
        ratios = {join: self.join_peaks[join] / peak for join, peak in peaks.items() if peak}
        if (most := max(ratios.values(), default=0)) < _FORCING:
            return None
        join = next(each for each, ratio in ratios.items() if ratio >= most / 2)
        place = f" at {line.partition('  ')[0]}" if (line := source_line(join)) else ""
        return (
            f"The {operator_of(join)}{place} forces one scale on values up to {peaks[join]:.3g} "
            f"and values up to {self.join_peaks[join]:.3g}; return the parts apart, as separate outputs"
        )


def worst_parts(
    original: EagerRunner, runs: Sequence[Sequence[Sample]], actual: Sequence[Sequence[Any]]
) -> dict[int, JoinedPart]:
    """For each output that has parts, by position. ``actual`` has the outputs of each call in ``runs``."""
    labelling = _Labelling(original.graph.graph)
    if not labelling.has_joins:
        return {}
    pairs, results = defaultdict[tuple[int, int], list[Any]](list), iter(actual)
    for calls in runs:
        state: State = {}
        for call in calls:
            result = original.call(call, state, labelling)
            state = result.state or {}
            outputs = zip(labelling.outputs, next(results), result.outputs, strict=True)
            for at, (node, got, due) in enumerate(outputs):
                if (labels := labelling.labels.get(node)) is not None and got.shape == due.shape:
                    for number in labels.unique().tolist():
                        pairs[at, number].append((got[labels == number], due[labels == number]))
    worst, parts = dict[int, JoinedPart](), list(labelling.parts)
    for (at, number), found in pairs.items():
        if any(_peak(due) for _, due in found):  # Padding with zeros has no signal to lose.
            sqnr, (join, index) = round(decibels(*zip(*found, strict=True)), 1), parts[number]
            if at not in worst or sqnr < worst[at].sqnr:
                worst[at] = JoinedPart(f"part {index} of {join.name}", sqnr, labelling.cause(number))
    return worst
