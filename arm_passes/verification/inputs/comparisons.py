"""Inputs on which each of a model's comparisons is true, false, and at a tie, as ``ids == 0`` is for a 0."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx

from arm_passes.model.exported import Model
from arm_passes.model.graphs import State, short_name
from arm_passes.model.samples import Sample, laid_out_as
from arm_passes.passes.base.kinds import COMPARISONS
from arm_passes.running.eager import EagerRunner
from arm_passes.verification.inputs.values import is_mask

_MOST_RUNS, _MOST_SAMPLES = 48, 6


class Comparisons:
    """Runs a model. ``signs`` has the signs that the difference of each comparison's operands has had."""

    def __init__(self, model: Model) -> None:
        self._runner, self.runs = EagerRunner(model), 0
        self.signs: dict[fx.Node, set[int]] = defaultdict(set)
        self.differences: dict[fx.Node, torch.Tensor] = {}
        sources: dict[fx.Node, set[fx.Node]] = {}
        for node in self._runner.graph.graph.nodes:
            tensors = (each for each in node.all_input_nodes if not short_name(each).startswith("sym_"))
            sources[node] = (
                set().union(*map(sources.__getitem__, tensors)) if node.op == "call_function" else {node}
            )
        self.sources = {
            node: found for node, found in sources.items() if short_name(node).rstrip("_") in COMPARISONS
        }
        self.placeholders = self._runner.graph.graph.find_nodes(op="placeholder")

    def _hook(self, node: fx.Node, args: Sequence[Any], compute: Callable[[], Any]) -> Any:
        if node in self.sources and torch.is_tensor(args[0]):
            other = torch.as_tensor(args[1], dtype=torch.result_type(*args[:2]))
            self.differences[node] = (args[0].double() - other.double()).flatten()
        return compute()

    def run(self, sample: Sample, state: State, counts: bool = True) -> tuple[State, bool]:
        """The new state, and whether a comparison had a new outcome. That is remembered if it ``counts``."""
        self.differences, self.runs = {}, self.runs + 1
        state = self._runner.call(sample, state, self._hook).state or {}
        seen = {
            node: {int(x) for x in each[~each.isnan()].sign().unique()}
            for node, each in self.differences.items()
        }
        is_new = any(not signs <= self.signs[node] for node, signs in seen.items())
        for node, signs in seen.items() if counts else ():
            self.signs[node] |= signs
        return state, is_new


def _with(sample: Sample, index: int, value: torch.Tensor) -> Sample:
    inputs = list(sample.inputs)
    inputs[index] = laid_out_as(inputs[index], value.to(inputs[index].dtype))
    return dataclasses.replace(sample, inputs=inputs)


def _root(watch: Comparisons, node: fx.Node, sample: Sample, index: int) -> float | None:
    """By the secant method, the value at which ``node`` has a tie if input ``index`` holds nothing else."""

    def difference(value: float) -> float:
        watch.run(
            _with(sample, index, torch.full(sample.inputs[index].shape, value, dtype=torch.float64)),
            {},
            False,
        )
        return float(watch.differences[node][-1])

    earlier, value = 1.0, 2.0
    try:
        before, now = difference(earlier), difference(value)
        for _ in range(4):
            if now != 0:
                earlier, value = value, value - now * (value - earlier) / (now - before)
                before, now = now, difference(value)
    except Exception:  # The model refuses these values, or the difference does not change.
        return value if abs(value) < 1e30 else None
    return value if abs(value) < 1e30 else None


def _candidates(watch: Comparisons, node: fx.Node, sample: Sample, index: int) -> Iterator[Sample]:
    given = sample.inputs[index]
    if (root := _root(watch, node, sample, index)) is not None:
        root, step = (root, max(abs(root) / 8, 1 / 64)) if given.is_floating_point() else (round(root), 1)
        # Every other element, and never the first, so that a row is not masked whole.
        places = torch.arange(given.numel()).view(given.shape)
        is_planted = (places % 2 == 1) & (places % (given.shape or [1])[-1] > 0)
        for offsets in (places // 2 % 3 - 1, places * 0):
            yield _with(sample, index, torch.where(is_planted, root + step * offsets.double(), given))
        for offset in (step, -step, 0):  # For a comparison of a sum or a maximum.
            yield _with(sample, index, torch.full(given.shape, root + offset, dtype=torch.float64))
    yield _with(
        sample, index, given.round() if given.is_floating_point() else given // 2 % 2
    )  # Neighbours tie.
    for other in sample.inputs:
        if (
            torch.is_tensor(other)
            and other is not given
            and (other.shape, other.dtype) == (given.shape, given.dtype)
        ):
            yield _with(
                sample,
                index,
                torch.where(torch.arange(given.numel()).view(given.shape) % 2 == 0, other, given),
            )


def at_comparisons(model: Model, sample: Sample, watch: Comparisons) -> list[Sample]:
    """Variants of ``sample``, each of which gives some comparison an outcome that ``watch`` has not seen."""
    found = []
    for node, sources in watch.sources.items():
        for index, (name, given) in enumerate(zip(model.space.names, sample.inputs, strict=True)):
            is_free = (
                torch.is_tensor(given)
                and given.numel()
                and given.dtype != torch.bool
                and not is_mask(name, given)
            )
            if not is_free or watch.placeholders[index] not in sources or len(watch.signs[node]) == 3:
                continue
            for candidate in _candidates(watch, node, sample, index) if watch.runs < _MOST_RUNS else ():
                try:
                    if len(watch.signs[node]) < 3 and watch.run(candidate, {})[1]:
                        found.append(candidate)
                except Exception:  # The model refuses these values.
                    continue
    return found[:_MOST_SAMPLES]
