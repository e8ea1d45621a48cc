"""Measures that say more than decibels: how often the top class stays the same, and the user's own."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from arm_passes.model.errors import UsageError, summarize
from arm_passes.model.exported import cloned
from arm_passes.passes.base import kinds
from arm_passes.passes.base.nodes import first_input, is_float, operator_of, same_shape, shape_of
from arm_passes.running.compare import output_names
from arm_passes.running.eager import EagerRunner
from arm_passes.upstream.torch_private import pytree
from arm_passes.verification.report.data import Metric

Outputs = Sequence[Sequence[Any]]
"""The flat outputs of each call."""

_SCORING = {"addmm", "linear", "log_softmax", "softmax"}


def _holds_class_scores(node: fx.Node) -> bool:
    """Rows of a fixed length, or the result of a linear or a softmax, as a language model gives."""
    shape = shape_of(node) if is_float(node) else []
    if not shape or not isinstance(shape[-1], int) or shape[-1] < 2:
        return False
    while operator_of(node) in kinds.MOVES | kinds.CASTS:
        node = first_input(node)
    if operator_of(node) in kinds.JOINS:
        return False
    return len(shape) == 2 or (operator_of(node) in _SCORING and same_shape(shape_of(node)[-1:], shape[-1:]))


def top_classes(original: EagerRunner, actual: Outputs, expected: Outputs) -> list[Metric]:
    """Of scores that rounding has made equal, the first wins, as it would in the application."""
    nodes, found = pytree.tree_leaves(original.graph.graph.output_node().args), []
    for at, (node, name) in enumerate(zip(nodes, output_names(len(nodes)), strict=True)):
        pairs = [(got[at], due[at]) for got, due in zip(actual, expected, strict=True)]
        if pairs and _holds_class_scores(node) and all(got.shape == due.shape for got, due in pairs):
            same = torch.cat([(got.argmax(-1) == due.argmax(-1)).flatten() for got, due in pairs])
            if total := len(same):
                share = int(same.sum()) / total
                text = (
                    f"The top class of {name} agrees with float in {int(same.sum())} of {total} ({share:.1%})"
                )
                found.append(Metric(f"top class of {name}", share, text))
    return found


def _numbers(result: Any) -> dict[str, float]:
    named = result if isinstance(result, Mapping) else {"": result}
    try:
        return {f"ModelMetric {name}".strip(): float(each) for name, each in named.items()}
    except (TypeError, ValueError, RuntimeError):
        raise UsageError(f"ModelMetric must return a number or a dict of them, not {result!r:.80}") from None


def users_metrics(
    metric: Callable[[Any, Any], Any], original: EagerRunner, actual: Outputs, expected: Outputs
) -> list[Metric]:
    """``metric`` gets the outputs of one call at a time, nested as the model returns them."""
    values, nesting = defaultdict[str, list[float]](list), original.model.program.call_spec.out_spec
    for pair in zip(expected, actual, strict=True):
        try:
            result = metric(*(pytree.tree_unflatten(cloned(list(each)), nesting) for each in pair))
        except Exception as error:
            raise UsageError(f"ModelMetric raised {summarize(error)}") from error
        for name, number in _numbers(result).items():
            values[name].append(number)
    means = {name: sum(each) / len(each) for name, each in values.items()}
    return [
        Metric(
            name, mean if math.isfinite(mean) else None, f"{name} is {mean:.4g}, as a mean over the samples"
        )
        for name, mean in means.items()
    ]
