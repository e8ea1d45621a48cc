"""The second link: how much of the float model's signal is left after quantizing, and where it is lost."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from arm_passes.lowering.provenance import source_line
from arm_passes.model.graphs import is_dequantize, is_quantize, operator_name, short_name
from arm_passes.model.samples import Sample
from arm_passes.verification.compare import decibels, output_names
from arm_passes.verification.report.data import POOR, Finding, Layer
from arm_passes.verification.runners.eager import EagerRunner, Hook

_ANOTHER_MODEL = 10  # dB, with exact activations
_CLEAN = 45  # dB: all that eight bits give, so a fall to here is no loss of a layer's own
_FEW_STEPS = 12
_LAYERS = 3


@dataclass(frozen=True)
class Quality:
    """``sqnr`` is in dB for each output, None for one that is no float tensor."""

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
    lowest = float(values.min())
    rest = values[values > lowest / 2]
    if lowest <= -50 and len(rest) and len(values) - len(rest) > 1 and rest.std() * 4 < _FEW_STEPS * step:
        return f"a mask's fill value of about {lowest:.3g} takes up its range; fill with -20 or so"
    busy = values[values != 0]
    if len(busy) and float(busy.quantile(0.98) - busy.quantile(0.02)) < _FEW_STEPS * step:
        return "a few outliers take up its range; give it 16 bits, or keep it in float"
    return None


def _worst_layers(converted: EagerRunner, samples: Sequence[Sample]) -> list[Layer]:
    """Those at which the SQNR falls most, and those whose range has a known fault."""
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
    # A loss counts as far as it lasts: a mean near 0 has hardly any signal, and takes none from what follows.
    following: dict[fx.Node, float] = {}
    for node in reversed(nodes):
        following[node] = min((own.get(user, following[user]) for user in node.users), default=_CLEAN)
        following[node] = -math.inf if node.op == "output" else following[node]
    reached: dict[fx.Node, float] = {}
    falls = []
    for node in nodes:
        before = reached[node] = min((reached[each] for each in node.all_input_nodes), default=_CLEAN)
        if node in own:
            reached[node] = min(max(own[node], following[node]), _CLEAN)
            cause = _cause(node, torch.cat([each.flatten() for each in exact[node]]))
            layer = node.all_input_nodes[0]
            if not cause and short_name(layer) in ("rsqrt", "reciprocal") and own[node] < POOR:
                cause = (
                    "it divides by a sum with few steps to it, as a norm or a softmax does; give it 16 bits"
                )
            found = Layer(layer.name, operator_name(layer), source_line(layer), round(own[node], 1), cause)
            falls += [(before - reached[node], found)] * (before > reached[node] or "mask" in (cause or ""))
    falls.sort(key=lambda each: -each[0])
    worst = [layer for _, layer in falls[:_LAYERS]]
    masked = [layer for _, layer in falls if "mask" in (layer.cause or "")]
    return worst + masked[: not any(each in worst for each in masked)]


def _sqnr(actual: Sequence[Sequence[Any]], expected: Sequence[Sequence[Any]]) -> list[float | None]:
    found: list[float | None] = []
    for got, due in zip(zip(*actual, strict=True), zip(*expected, strict=True), strict=True):
        comparable = all(
            torch.is_tensor(b) and b.is_floating_point() and a.shape == b.shape
            for a, b in zip(got, due, strict=True)
        )
        found.append(round(decibels(got, due), 1) if comparable else None)
    return found


def check_quantization(
    original: EagerRunner,
    converted: EagerRunner,
    runs: Sequence[Sequence[Sample]],
    least: float | None,
    is_foreign: bool,
) -> Quality:
    """``runs`` has the calls on each instance. ``is_foreign`` is for a model that the user converted."""
    floats, results = (
        [each.outputs for calls in runs for each in side.run_calls(calls)] for side in (original, converted)
    )
    sqnr = _sqnr(results, floats)
    example = sum(each.numel() for each in original.model.example if torch.is_tensor(each))
    few = sorted((calls[0] for calls in runs), key=lambda each: abs(each.volume - example))[:2]
    layers, findings = _worst_layers(converted, few), []
    figures = [
        (each, name) for each, name in zip(sqnr, output_names(len(sqnr)), strict=True) if each is not None
    ]
    worst, name = min(figures, default=(None, ""))
    if worst is not None and worst < max(POOR, least or POOR):
        unrounded = [converted.call(each, {}, _recording(defaultdict(list), True)).outputs for each in few]
        alone = _sqnr(unrounded, [original.call(each, {}).outputs for each in few])
        by_weights = min((each for each in alone if each is not None), default=_CLEAN)
        causes = [f"At {each.node}, {each.cause}" for each in layers if each.cause][:2]
        causes += [f"Rounding the weights alone leaves {by_weights:.1f} dB"] * (by_weights < POOR)
        advice = ". ".join(causes or ["The worst layers are listed; --calibration with real data may help"])
        is_fatal = least is not None and worst < least
        judged = (
            f"below --min-sqnr {least:g}"
            if is_fatal
            else "which is poor: the lowering may be right, the model is not"
        )
        findings.append(
            Finding("quantize", f"{name} has an SQNR of {worst:.1f} dB, {judged}. {advice}", fatal=is_fatal)
        )
        if is_foreign and by_weights < _ANOTHER_MODEL:
            message = (
                "even with exact activations, the converted model does not compute what the float model does"
            )
            findings.append(Finding("quantize", f"{message}; quantize it again with this release"))
    elif worst is None and least is not None:
        findings.append(Finding("quantize", "--min-sqnr has no float output to measure", fatal=False))
    return Quality(sqnr, layers, findings)
