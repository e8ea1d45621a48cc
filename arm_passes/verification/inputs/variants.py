"""Values that the example never reaches: other signs, scales, tokens and masks, and each side of a branch."""

import contextlib
import dataclasses
import itertools
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from arm_passes.model.exported import Model
from arm_passes.model.graphs import short_name
from arm_passes.model.samples import Sample, laid_out_as
from arm_passes.model.sizes import user_placeholders
from arm_passes.symbolic.raw import all_nodes
from arm_passes.upstream.torch_private import pytree
from arm_passes.verification.inputs.comparisons import Comparisons, at_comparisons
from arm_passes.verification.inputs.long_runs import later_call, until_replaced
from arm_passes.verification.inputs.values import is_data, is_mask, tables_of

IN_RANGE = ("", "other tokens and masks", "negated values", "values at its comparisons")
"""The styles whose values are no larger than the example's."""

_CALLS = 3
_LARGE = 8
_THRESHOLDS = {"clamp", "clamp_max", "clamp_min", "clip", "ge", "gt", "hardtanh", "le", "lt", "threshold"}


def _other_integers(node: fx.Node, value: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    tables = tables_of(node) if value.dtype != torch.bool else []
    if tables:
        size = min(size for size, _ in tables)
        if (
            any(is_written for _, is_written in tables) and value.numel() <= size
        ):  # Writing twice to one position is undefined.
            return torch.randperm(size, generator=generator)[: value.numel()].reshape(value.shape)
        drawn = torch.randint(size, value.shape, generator=generator)
        drawn.view(-1)[0], drawn.view(-1)[-1] = 0, size - 1
        return drawn
    if not value.dim() or (value.is_floating_point() and not set(value.unique().tolist()) <= {0, 1}):
        return value
    if value.dtype == torch.bool or is_mask(node.name, value) or set(value.unique().tolist()) <= {0, 1}:
        # The first position stays, so that no row is masked whole.
        flipped = torch.rand(value.shape, generator=generator) < 0.4
        flipped[..., 0] = False
        return value.bool() ^ flipped
    low, high = int(value.min()), int(value.max())
    return torch.randint(
        low, min(2 * abs(high) + 2, torch.iinfo(value.dtype).max), value.shape, generator=generator
    )


def _largest_threshold(model: Model) -> float:
    nodes = (
        each for each in all_nodes(model.program.graph_module) if short_name(each).rstrip("_") in _THRESHOLDS
    )
    numbers = pytree.tree_leaves([(each.args, dict(each.kwargs)) for each in nodes])
    return max(
        (abs(each) for each in numbers if isinstance(each, (int, float)) and abs(each) < 1e6), default=0
    )


def _styles(model: Model, sample: Sample, generator: torch.Generator) -> Iterator[tuple[str, list[Any]]]:
    nodes = user_placeholders(model.program)
    data = [is_data(node.name, value) for node, value in zip(nodes, sample.inputs, strict=True)]
    for _ in range(2):
        yield (
            IN_RANGE[1],
            [
                _other_integers(node, each, generator)
                if torch.is_tensor(each) and each.numel() and not is_free
                else each
                for node, each, is_free in zip(nodes, sample.inputs, data, strict=True)
            ],
        )
    sizes = [float(each.abs().max()) for each, is_free in zip(sample.inputs, data, strict=True) if is_free]
    far = 4 * _largest_threshold(model) / (max(sizes, default=0) or 1)
    scales = {
        IN_RANGE[2]: -1.0,
        "large values": _LARGE,
        "large negated values": -_LARGE,
        "small values": 1 / 64,
    }
    scales |= (
        {"values past its thresholds": far, "negated values past its thresholds": -far}
        if far > _LARGE
        else {}
    )
    yield (
        "no negative values",
        [
            each.abs() if is_free and each.min() < 0 else each
            for each, is_free in zip(sample.inputs, data, strict=True)
        ],
    )
    for style, scale in scales.items():
        yield (
            style,
            [each * scale if is_free else each for each, is_free in zip(sample.inputs, data, strict=True)],
        )


def variants_of(model: Model, sample: Sample, seed: int) -> list[Sample]:
    """Samples of the same size. The model need not accept them."""
    found = [sample]
    for style, values in _styles(model, sample, torch.Generator().manual_seed(seed % 2**63)):
        pairs = zip(sample.inputs, values, strict=True)
        inputs = [old if old is new else laid_out_as(old, new) for old, new in pairs]
        if any(map(operator.is_not, inputs, sample.inputs)):
            found.append(dataclasses.replace(sample, inputs=inputs, style=style, given=False))
    watch = Comparisons(model)
    with contextlib.suppress(Exception):  # If the model refuses the sample, its trial says so.
        if watch.sources:
            watch.run(sample, {})
            found += [
                dataclasses.replace(x, style=IN_RANGE[3], given=False)
                for x in at_comparisons(model, sample, watch)
            ]
    if model.updates_state and not sample.then and len(then := until_replaced(model, sample)) >= _CALLS:
        style = "calls until its state is replaced"
        found.append(dataclasses.replace(sample, style=style, given=False, then=tuple(then)))
    return found[1:]


def cond_depth(module: fx.GraphModule) -> int:
    conds = module.graph.find_nodes(op="call_function", target=torch.ops.higher_order.cond)
    branches: Iterator[Any] = (module.get_submodule(each.target) for cond in conds for each in cond.args[1:3])
    return max((1 + cond_depth(each) for each in branches), default=0)


def branches_of(sample: Sample, depth: int) -> list[Sample]:
    """``sample`` down each path of ``cond``s nested ``depth`` deep, whatever their predicates say."""
    paths = itertools.product((True, False), repeat=min(depth, 3)) if depth else ()
    style = "a branch taken by force"
    return [dataclasses.replace(sample, style=style, given=False, forced=each) for each in paths]


def calls_of(model: Model, sample: Sample, has_state: bool) -> list[Sample]:
    """The calls to make in turn on one instance. They depend only on ``sample``, which a reproducer has."""

    if sample.then:
        return [sample, *sample.then]
    return [
        sample,
        *(later_call(model, sample, turn) for turn in range(1, _CALLS if has_state else 1)),
    ]
