"""Derives from a model's graph whether its inputs can be padded up to a bucket. See docs/padding.md."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import torch

from arm_passes.buckets.manifest import Crop, Padding
from arm_passes.buckets.padding.ranges import MASKED
from arm_passes.buckets.padding.sizes import Refusal, Size, crop_formula, simplest, tabulate, varies
from arm_passes.buckets.padding.walk import Graph
from arm_passes.buckets.parts import Part
from arm_passes.model.errors import summarize
from arm_passes.model.exported import Model
from arm_passes.model.graphs import returned_nodes
from arm_passes.model.shapes import Shapes
from arm_passes.model.sizes import SizeSpace, expression
from arm_passes.symbolic.declared import affine

_SPREAD = 8
_MOST_MASKS = 3  # Each mask multiplies the number of interpretations to try.


def check_padding(model: Model, parts: Sequence[Part]) -> Padding | None:
    """Follows the graph of the float ``model``, and that of the quantized one. None for a static model."""
    buckets = [each for part in parts for each in part.buckets.values()]
    if not (model.space.ranges and buckets):
        return None
    try:
        if not all(part.original.space.ranges for part in parts):
            raise Refusal("the model is exported once for each bucket, so no graph covers the sizes between")
        return _derive(model, parts[0].converted, buckets)
    except Refusal as refusal:
        return Padding(False, str(refusal), derived=True)
    except Exception as error:  # The buckets are right without padding, so they are still built.
        return Padding(False, f"the model's graph could not be followed: {summarize(error)}", derived=True)


def _derive(model: Model, converted: Model, buckets: Sequence[Shapes]) -> Padding:
    space = model.space
    tied = _tied_axes(model)
    symbols = _sizes_below(space, buckets)
    shapes = {name: tuple(tabulate(x, symbols) for x in dims) for name, dims in space.dimensions.items()}
    graph = Graph(model, shapes)
    values, masks = _padding_values(model, graph)
    crops = _crops(graph, shapes)
    if converted is not model:
        try:
            Graph(converted, shapes).follow(values, masks)
        except Refusal as refusal:
            raise Refusal(f"once the model is quantized, {refusal}") from None
    # If a mask may as well keep the padding, the graph does not tell which of its values keeps a position.
    masks = {name: keep for name, keep in masks.items() if _refusal(graph, {**values, name: keep}, masks)}
    smallest = {name: tuple(int(np.min(size)) for size in shape) for name, shape in shapes.items()}
    steps = {
        name: tuple(form[1] if (form := affine(each)) else 1 for each in dims)
        for name, dims in space.dimensions.items()
    }
    return Padding(True, "", smallest, values, masks, tied, crops, steps, derived=True)


def _tied_axes(model: Model) -> tuple[tuple[tuple[str, int], ...], ...]:
    """The groups of input axes that have one size."""
    space, axes = model.space, defaultdict(list)
    for name in space.dynamic_inputs:
        if not torch.is_tensor(model.example[space.names.index(name)]):
            raise Refusal(f"the input {name} is a number that varies, and only tensors can be padded")
        for axis, size in enumerate(space.dimensions[name]):
            if size.free_symbols:
                axes[size].append((name, axis))
    if len(axes) > len(space.ranges) or not all(map(affine, axes)):
        raise Refusal("the size of one input axis is computed from that of another")
    return tuple(tuple(each) for each in axes.values() if len(each) > 1)


def _sizes_below(space: SizeSpace, buckets: Sequence[Shapes]) -> dict[Any, Size]:
    """The values of each symbol to check: from the largest bucket down, for as long as export allows."""
    solved = [space.solve(each) for each in buckets]
    symbols = {}
    for axis, (symbol, least) in enumerate(space.smallest.items()):
        top = max(solved, key=itemgetter(symbol))
        sizes = itertools.takewhile(
            lambda size: space.admits({**top, symbol: size}),  # noqa: B023
            range(top[symbol], least - 1, -1),
        )
        shape = [-1 if each == axis else 1 for each in range(len(space.ranges))]
        symbols[symbol] = simplest(np.array(sorted(sizes)).reshape(shape))
    if not any(map(varies, symbols.values())):
        raise Refusal("the exported graph does not hold for the sizes just below the largest bucket")
    # Export can also assume something of two sizes together, such as that one is the larger.
    choices = [np.ravel(each).tolist() for each in symbols.values()]
    spread = [sorted({*each[:: len(each) // _SPREAD + 1], *each[:2], *each[-2:]}) for each in choices]
    if not all(space.admits(dict(zip(symbols, each, strict=True))) for each in itertools.product(*spread)):
        raise Refusal("the exported graph holds for only some combinations of the sizes below the buckets")
    return symbols


def _mask_readings(model: Model) -> dict[str, list[tuple[float, float]]]:
    """For each input that may be a mask, its possible meanings as (value that keeps, value that drops)."""
    found: dict[str, list[tuple[float, float]]] = {}
    for name in model.space.dynamic_inputs:
        example = model.example[model.space.names.index(name)]
        seen = set(example.unique()[:3].tolist())
        has_two_values = seen == {0, 1} or (len(seen) == 2 and max(seen) == 0 and min(seen) <= MASKED)
        is_likely = "mask" in name or example.dtype == torch.bool or has_two_values
        if is_likely and len(model.space.dynamic_inputs) > 1:
            found[name] = [(1, 0), (0, 1)]
            if example.is_floating_point():
                found[name].append((0, torch.finfo(example.dtype).min))
    return dict(itertools.islice(found.items(), _MOST_MASKS))


def _refusal(graph: Graph, values: dict[str, float], masks: dict[str, float]) -> Refusal | None:
    try:
        graph.follow(values, masks)
    except Refusal as refusal:
        return refusal
    return None


def _padding_values(model: Model, graph: Graph) -> tuple[dict[str, float], dict[str, float]]:
    """What to pad each input with, and the value that keeps a position for each mask."""
    readings, refusals = _mask_readings(model), []
    for choice in itertools.product(*readings.values()):
        masks = {name: keep for name, (keep, _) in zip(readings, choice, strict=True)}
        dropped = {name: drop for name, (_, drop) in zip(readings, choice, strict=True)}
        values = dict.fromkeys(model.space.dynamic_inputs, 0.0) | dropped
        if refusal := _refusal(graph, values, masks):
            refusals.append((graph.progress, refusal))
            continue
        return values, masks
    # Report the reading of the masks that got furthest through the graph.
    raise max(refusals, key=lambda each: each[0])[1]


def _crops(graph: Graph, shapes: dict[str, tuple[Size, ...]]) -> tuple[Crop, ...]:
    given = [(name, axis, x) for name, shape in shapes.items() for axis, x in enumerate(shape) if varies(x)]
    crops = []
    for index, node in enumerate(returned_nodes(graph.program)):
        result = getattr(node, "meta", {}).get("val")
        for axis, expr in enumerate(map(expression, getattr(result, "shape", ()))):
            if not varies(tabulate(expr, graph.symbols)):
                continue
            for name, input_axis, size in given:
                if formula := crop_formula(expr, graph.symbols, size):
                    crops.append(Crop(f"output_{index}", axis, name, input_axis, *formula))
                    break
            else:
                raise Refusal(f"no crop gives the size of output {index} on axis {axis} from one input size")
    return tuple(crops)
