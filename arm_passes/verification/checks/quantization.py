"""Measures how much of the float model's signal is left after quantizing, and finds where it is lost."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import fx

from arm_passes.lowering.provenance import source_line
from arm_passes.model.graphs import Result, is_dequantize, is_quantize, operator_name, short_name
from arm_passes.model.samples import Sample
from arm_passes.passes.base.nodes import is_float
from arm_passes.running.compare import decibels, output_names
from arm_passes.running.eager import EagerRunner, Hook
from arm_passes.upstream.torch_private import pytree
from arm_passes.verification.quality.joined import JoinedPart, worst_parts
from arm_passes.verification.quality.metrics import Outputs, top_classes, users_metrics
from arm_passes.verification.report.data import POOR, Finding, Layer, Metric

_ANOTHER_MODEL = 10  # dB. Below this SQNR with unrounded activations, it is a different model.
_CLEAN = 45  # dB. The best SQNR of eight bits; a layer that reaches it has lost nothing.
_LOST_IN_A_PART = 6  # dB below the whole output. Short of that, the cause of the loss lies elsewhere.
_FEW_STEPS = 12
_LAYERS = 3
_OUTLIERS = "a few outliers take up its range; give it 16 bits, or keep it in float"


@dataclass(frozen=True)
class Quality:
    """``sqnr`` is in dB for each output. For an output such as an argmax, it is that of its float input."""

    sqnr: list[float | None]
    layers: list[Layer]
    findings: list[Finding]
    metrics: list[Metric]


def _is_activation(node: fx.Node) -> bool:
    return is_quantize(node) and "per_tensor.default" in operator_name(node)


def _recording(values: dict[fx.Node, list[torch.Tensor]], exact: bool) -> Hook:
    """Keeps each activation as the next layer gets it. With ``exact``, none is rounded or clipped."""

    def hook(node: fx.Node, args: Sequence[Any], compute: Callable[[], Any]) -> Any:
        if _is_activation(node):
            result = args[0].clone() if exact else compute()
            values[node].append(result if exact else (result.float() - args[2]) * args[1])
            return result
        return args[0].clone() if is_dequantize(node) and args[0].is_floating_point() else compute()

    return hook


def _is_swamped_by_a_mask(values: torch.Tensor, step: Any) -> bool:
    values = values[values.isfinite()].float()
    if not len(values) or (lowest := float(values.min())) > -50:
        return False
    rest = values[values > lowest / 2]
    return bool(len(rest) and len(values) - len(rest) > 1 and rest.std() * 4 < _FEW_STEPS * step)


def _cause(quantize: fx.Node, values: torch.Tensor) -> str | None:
    """What is wrong with the range that a layer's exact ``values`` are given."""
    step, zero, least, most = (float(each) for each in quantize.args[1:5])  # type: ignore[arg-type]
    values = values[values.isfinite()].float()
    values = values[:: len(values) // 1_000_000 + 1]
    if values.unique().numel() < _FEW_STEPS:
        return None
    outside = ((values / step + zero < least - 4) | (values / step + zero > most + 4)).float().mean()
    if outside > 0.01:
        return f"{float(outside):.0%} of its values lie outside the calibrated range; calibrate on more data"
    if _is_swamped_by_a_mask(values, step):
        return (
            f"a mask's fill value of about {float(values.min()):.3g} takes up its range; fill with -20 or so"
        )
    busy = values[values != 0]
    if len(busy) and float(busy.quantile(0.98) - busy.quantile(0.02)) < _FEW_STEPS * step:
        return _OUTLIERS
    return None


def _worst_layers(converted: EagerRunner, samples: Sequence[Sample]) -> list[Layer]:
    """The layers at which the SQNR falls most, and those whose range is taken up by a mask value."""
    exact, rounded = (
        defaultdict[fx.Node, list[torch.Tensor]](list),
        defaultdict[fx.Node, list[torch.Tensor]](list),
    )
    for sample in samples:
        converted.call(sample, {}, _recording(exact, True))
        converted.call(sample, {}, _recording(rounded, False))
    nodes = [node for graph in dict.fromkeys(each.graph for each in exact) for node in graph.nodes]
    pairs = ((node, rounded[node], due) for node, due in exact.items())
    own = {
        node: decibels(got, due)
        for node, got, due in pairs
        if [a.shape for a in got] == [b.shape for b in due]
    }
    # A layer's low SQNR counts only if its readers' is low too. A mean near 0 has a low SQNR, for example,
    # but does no harm.
    following: dict[fx.Node, float] = {}
    for node in reversed(nodes):
        following[node] = min((own.get(user, following[user]) for user in node.users), default=_CLEAN)
        following[node] = -math.inf if node.op == "output" else following[node]
    reached: dict[fx.Node, float] = {}
    falls, masked = [], []
    for node in nodes:
        before = reached[node] = min((reached[each] for each in node.all_input_nodes), default=_CLEAN)
        if node in own:
            reached[node] = min(max(own[node], following[node]), _CLEAN)
            cause = _cause(node, values := torch.cat([each.flatten() for each in exact[node]]))
            layer = node.all_input_nodes[0]
            if not cause and short_name(layer) in ("rsqrt", "reciprocal") and own[node] < POOR:
                cause = (
                    "it divides by a sum with few steps to it, as a norm or a softmax does; give it 16 bits"
                )
            found = Layer(layer.name, operator_name(layer), source_line(layer), round(own[node], 1), cause)
            if cause and _is_swamped_by_a_mask(values, node.args[1]):
                masked.append(found)
            if before > reached[node]:
                falls.append((before - reached[node], found))
    falls.sort(key=lambda each: -each[0])
    worst = [layer for _, layer in falls[:_LAYERS]]
    return worst if any(each in worst for each in masked) else worst + masked[:1]


def sqnr_of(actual: Sequence[Sequence[Any]], expected: Sequence[Sequence[Any]]) -> list[float | None]:
    found: list[float | None] = []
    for got, due in zip(zip(*actual, strict=True), zip(*expected, strict=True), strict=True):
        comparable = all(
            torch.is_tensor(a) and torch.is_tensor(b) and b.is_floating_point() and a.shape == b.shape
            for a, b in zip(got, due, strict=True)
        )
        found.append(round(decibels(got, due), 1) if comparable else None)
    return found


def _decision_behind(output: Any) -> fx.Node | None:
    """The nearest operator, such as an argmax, that makes an integer or boolean ``output`` from floats."""
    waiting = [output] if isinstance(output, fx.Node) and not is_float(output) else []
    for node in waiting:
        if not isinstance(node.meta.get("val"), (torch.Tensor, tuple, list)):
            continue  # A size does not depend on the values.
        if any(map(is_float, node.all_input_nodes)) and node.target is not torch.ops.higher_order.cond:
            return node
        waiting += [each for each in node.all_input_nodes if each not in waiting]
    return None


def _run(
    runner: EagerRunner, runs: Sequence[Sequence[Sample]], exact: bool = False
) -> tuple[Outputs, Outputs]:
    """The outputs of each call; and the same with the floats behind each integer or boolean output."""
    decisions = list(map(_decision_behind, pytree.tree_leaves(runner.graph.graph.output_node().args)))
    unrounded, seen = _recording(defaultdict(list), True), dict[fx.Node | None, Any]()

    def hook(node: fx.Node, args: Sequence[Any], compute: Callable[[], Any]) -> Any:
        if node in decisions:
            floats = [each for each in args if torch.is_tensor(each) and each.is_floating_point()]
            seen[node] = floats[0].flatten().clone() if floats else None
        return unrounded(node, args, compute) if exact else compute()

    outputs, signals = [], []
    for calls in runs:
        result = Result([])
        for call in calls:
            result = runner.call(
                call.after(result.outputs), result.state or {}, hook if exact or any(decisions) else None
            )
            outputs.append(result.outputs)
            signals.append(
                [seen.get(node, each) for node, each in zip(decisions, result.outputs, strict=True)]
            )
    return outputs, signals


@dataclass(frozen=True)
class Figures:
    """The SQNR of each output as a ``whole``, and of the worst of the ``parts`` that are joined in it."""

    whole: Sequence[float | None]
    parts: dict[int, JoinedPart]

    @property
    def sqnr(self) -> list[float | None]:
        return [
            min(each, self.parts[at].sqnr) if each is not None and at in self.parts else each
            for at, each in enumerate(self.whole)
        ]

    @property
    def worst(self) -> tuple[float, int]:
        return min(
            ((each, at) for at, each in enumerate(self.sqnr) if each is not None), default=(math.inf, -1)
        )

    @property
    def forcing_join(self) -> str | None:
        """What is wrong, if a join is to blame for the worst figure."""
        (worst, at), part = self.worst, self.parts.get(self.worst[1])
        return part.cause if part and worst < self.whole[at] - _LOST_IN_A_PART else None  # type: ignore[operator]

    def judge(self, least: float, advice: str) -> list[Finding]:
        """A fault below ``least``, and a warning below ``POOR``."""
        worst, at = self.worst
        if worst >= max(POOR, least):
            return []
        name = output_names(len(self.whole))[at]
        judged = f"below --min-sqnr {least:g}" if worst < least else "which is poor"
        if worst != self.whole[at]:
            name = f"in {name}, {self.parts[at].name}"
        sentences = [f"{name} has an SQNR of {worst:.1f} dB, {judged}", self.forcing_join, advice]
        return [Finding("quantize", ". ".join(filter(None, sentences)), fatal=worst < least)]


def check_quantization(
    original: EagerRunner,
    converted: EagerRunner,
    runs: Sequence[Sequence[Sample]],
    least: float,
    is_foreign: bool,
    suggests_16_bits: bool = False,
    metric: Callable[[Any, Any], Any] | None = None,
) -> Quality:
    """``runs`` has the calls on each instance. ``is_foreign`` is for a model that the user converted."""
    if original.model.updates_state:
        runs = [calls[: len(original.run_accepted_calls(calls))] for calls in runs]
    (actual, signals), (expected, float_signals) = _run(converted, runs), _run(original, runs)
    figures = Figures(sqnr_of(signals, float_signals), worst_parts(original, runs, actual))
    metrics = top_classes(original, actual, expected)
    if metric:
        metrics += users_metrics(metric, original, actual, expected)
    example = sum(each.numel() for each in original.model.example if torch.is_tensor(each))
    few = sorted((calls[0] for calls in runs), key=lambda each: abs(each.volume - example))[:2]
    layers = _worst_layers(converted, few)
    if figures.forcing_join:  # The larger part looks like outliers.
        layers = [replace(each, cause=None) if each.cause == _OUTLIERS else each for each in layers]
    if not figures.judge(least, ""):
        return Quality(figures.sqnr, layers, [], metrics)
    single = [[each] for each in few]
    alone = sqnr_of(_run(converted, single, exact=True)[1], _run(original, single)[1])
    by_weights = min((each for each in alone if each is not None), default=_CLEAN)
    advice = [f"At {each.node}, {each.cause}" for each in layers if each.cause][:2]
    if by_weights < POOR:
        advice.append(f"Rounding the weights alone leaves {by_weights:.1f} dB")
    if not advice and not figures.forcing_join:
        advice.append("The worst layers are listed; --calibration with real data may help")
    if suggests_16_bits:
        advice.append("Or try --activations 16" if figures.forcing_join else "Try --activations 16")
    findings = figures.judge(least, ". ".join(advice))
    if is_foreign and by_weights < _ANOTHER_MODEL:
        message = (
            "even with exact activations, the converted model does not compute what the float model does"
        )
        findings.insert(0, Finding("quantize", f"{message}; quantize it again with this release"))
    return Quality(figures.sqnr, layers, findings, metrics)
