"""Measures how much of the float model's signal is left after quantizing, and finds where it is lost."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from arm_passes.lowering.provenance import source_line
from arm_passes.model.graphs import State, is_dequantize, is_quantize, operator_name, short_name
from arm_passes.model.samples import Sample
from arm_passes.passes.base.nodes import is_float
from arm_passes.running.compare import decibels, output_names
from arm_passes.running.eager import EagerRunner, Hook
from arm_passes.upstream.torch_private import pytree
from arm_passes.verification.report.data import POOR, Finding, Layer

_ANOTHER_MODEL = 10  # dB. Below this SQNR with unrounded activations, it is a different model.
_CLEAN = 45  # dB. The best SQNR of eight bits; a layer that reaches it has lost nothing.
_FEW_STEPS = 12
_LAYERS = 3


@dataclass(frozen=True)
class Quality:
    """``sqnr`` is in dB for each output. For an output such as an argmax, it is that of its float input."""

    sqnr: list[float | None]
    layers: list[Layer]
    findings: list[Finding]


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
        return "a few outliers take up its range; give it 16 bits, or keep it in float"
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


def _signals(runner: EagerRunner, calls: Sequence[Sample], exact: bool = False) -> list[list[Any]]:
    """The outputs of each call, with the floats behind each integer or boolean output in its place."""
    decisions = list(map(_decision_behind, pytree.tree_leaves(runner.graph.graph.output_node().args)))
    unrounded, seen = _recording(defaultdict(list), True), dict[fx.Node | None, Any]()

    def hook(node: fx.Node, args: Sequence[Any], compute: Callable[[], Any]) -> Any:
        if node in decisions:
            floats = [each for each in args if torch.is_tensor(each) and each.is_floating_point()]
            seen[node] = floats[0].flatten().clone() if floats else None
        return unrounded(node, args, compute) if exact else compute()

    signals: list[list[Any]] = []
    state: State = {}
    for call in calls:
        result = runner.call(call, state, hook if exact or any(decisions) else None)
        signals.append([seen.get(node, each) for node, each in zip(decisions, result.outputs, strict=True)])
        state = result.state or {}
    return signals


def judge_sqnr(sqnr: Sequence[float | None], least: float, advice: str) -> list[Finding]:
    """A fault below ``least``, and a warning below ``POOR``."""
    named = zip(sqnr, output_names(len(sqnr)), strict=True)
    worst, name = min(((each, name) for each, name in named if each is not None), default=(math.inf, ""))
    if worst >= max(POOR, least):
        return []
    judged = f"below --min-sqnr {least:g}" if worst < least else "which is poor"
    message = f"{name} has an SQNR of {worst:.1f} dB, {judged}. {advice}"
    return [Finding("quantize", message, fatal=worst < least)]


def check_quantization(
    original: EagerRunner,
    converted: EagerRunner,
    runs: Sequence[Sequence[Sample]],
    least: float,
    is_foreign: bool,
) -> Quality:
    """``runs`` has the calls on each instance. ``is_foreign`` is for a model that the user converted."""
    if original.model.updates_state:
        runs = [calls[: len(original.run_accepted_calls(calls))] for calls in runs]
    sqnr = sqnr_of(
        *([each for calls in runs for each in _signals(side, calls)] for side in (converted, original))
    )
    example = sum(each.numel() for each in original.model.example if torch.is_tensor(each))
    few = sorted((calls[0] for calls in runs), key=lambda each: abs(each.volume - example))[:2]
    layers = _worst_layers(converted, few)
    if not judge_sqnr(sqnr, least, ""):
        return Quality(sqnr, layers, [])
    unrounded = [_signals(converted, [each], exact=True)[0] for each in few]
    alone = sqnr_of(unrounded, [_signals(original, [each])[0] for each in few])
    by_weights = min((each for each in alone if each is not None), default=_CLEAN)
    causes = [f"At {each.node}, {each.cause}" for each in layers if each.cause][:2]
    if by_weights < POOR:
        causes.append(f"Rounding the weights alone leaves {by_weights:.1f} dB")
    advice = ". ".join(causes or ["The worst layers are listed; --calibration with real data may help"])
    findings = judge_sqnr(sqnr, least, advice)
    if is_foreign and by_weights < _ANOTHER_MODEL:
        message = (
            "even with exact activations, the converted model does not compute what the float model does"
        )
        findings.insert(0, Finding("quantize", f"{message}; quantize it again with this release"))
    return Quality(sqnr, layers, findings)
