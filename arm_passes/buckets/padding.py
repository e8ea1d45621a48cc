"""Finds out whether padding an input up to a bucket leaves the model's results as they are."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from arm_passes.buckets.manifest import Crop, Padding
from arm_passes.buckets.parts import Part
from arm_passes.buckets.runner import cropped, padded
from arm_passes.model.errors import summarize
from arm_passes.model.exported import Model
from arm_passes.model.graphs import Result, returned_nodes
from arm_passes.model.quantize import output_steps
from arm_passes.model.samples import resized
from arm_passes.model.shapes import Shapes, format_shapes
from arm_passes.model.sizes import Sizes, evaluate, expression

_LINE = 17  # sizes in a row: enough for each remainder of the strides in a small network
_LARGEST_DIVISOR = 512


def _cases(model: Model, buckets: Sequence[Shapes]) -> Iterator[tuple[Sizes, Shapes]]:
    """Sizes below each bucket, down to the smallest. The cheapest come first."""
    space, seen = model.space, list(buckets)
    for index, bucket in enumerate(sorted(buckets, key=lambda each: sum(map(math.prod, each.values())))):
        top, low = space.solve(bucket), space.smallest
        steps = range(1, _LINE) if index == 0 else (1, 2, 3)
        near = [{**top, symbol: top[symbol] - step} for step in steps for symbol in top]
        for sizes in (*near, {s: (top[s] + low[s]) // 2 for s in top}, low):
            if (
                all(sizes[s] >= low[s] for s in top)
                and space.shapes(sizes) not in seen
                and space.admits(sizes)
            ):
                seen.append(space.shapes(sizes))
                yield sizes, bucket


def _formula(pairs: set[tuple[int, int]]) -> tuple[int, int, int] | None:
    """Scale, offset and divisor that give the second of each pair from the first."""
    (first, low), (last, high) = min(pairs), max(pairs)
    for divisor in range(1, _LARGEST_DIVISOR + 1) if last > first else ():
        scale = max(1, round(divisor * (high - low) / (last - first)))
        offsets = [size * divisor - scale * given for given, size in pairs]
        if max(offsets) - min(offsets) < divisor:
            return scale, max(offsets), divisor
    return None


def _crops(model: Model, seen: Sequence[tuple[Shapes, list[Any]]]) -> list[Crop] | None:
    """From the shapes of the inputs and of the outputs in some calls."""
    space, crops = model.space, []
    axes = [(name, axis) for name in space.dynamic_inputs for axis in range(len(space.dimensions[name]))]
    for index, shape in enumerate(seen[0][1]):
        for axis in range(len(shape or ())):
            if len({shapes[index][axis] for _, shapes in seen}) == 1:
                continue
            fits = (
                (each, _formula({(given[each[0]][each[1]], out[index][axis]) for given, out in seen}))
                for each in axes
            )
            if (found := next((each for each in fits if each[1]), None)) is None:
                return None
            crops.append(Crop(f"output_{index}", axis, *found[0], *found[1]))  # type: ignore[misc]
    return crops


def _declared_sizes(model: Model, buckets: Sequence[Shapes]) -> list[tuple[Shapes, list[Any]]]:
    """The same for every size up to the buckets', as far as the exported program knows them."""
    space = model.space
    values = [getattr(each, "meta", {}).get("val") for each in returned_nodes(model.program)]
    shapes = [list(map(expression, each.shape)) if torch.is_tensor(each) else None for each in values]
    symbols = {symbol for each in shapes for size in each or () for symbol in size.free_symbols}
    top = {s: max(space.solve(each)[s] for each in buckets) for s in space.ranges}
    lines = (
        {**top, s: size}
        for s in symbols & top.keys()
        for size in range(space.smallest[s], top[s] + 1)[:_LARGEST_DIVISOR]
    )
    known = symbols <= top.keys()
    return [
        (space.shapes(sizes), [each and [evaluate(size, sizes) for size in each] for each in shapes])
        for sizes in lines
        if known
    ]


def _is_close(actual: Any, expected: Any, step: float | None) -> bool:
    if not torch.is_tensor(expected) or not expected.is_floating_point() or not expected.numel():
        return bool(torch.equal(actual, expected) if torch.is_tensor(expected) else actual == expected)
    rounding = max(1e-4, 4 * torch.finfo(expected.dtype).eps) * float(expected.abs().nan_to_num(0, 0).max())
    atol = 3.01 * step if step else rounding
    return actual.shape == expected.shape and torch.allclose(actual, expected, 0, atol, equal_nan=True)


def _masks(model: Model) -> dict[str, list[tuple[float, float]]]:
    """For each input that may be a mask: what may keep a position, each with what would then drop one."""
    found: dict[str, list[tuple[float, float]]] = {}
    for name in model.space.dynamic_inputs:
        example = model.example[model.space.names.index(name)]
        values = set(example.unique()[:3].tolist())
        if example.is_floating_point() and len(values) <= 2 and ("mask" in name or values == {0, 1}):
            lowest = max(min(values), torch.finfo(example.dtype).min)
            found[name] = [(0, lowest)] if lowest < 0 else [(1, 0), (0, 1), (0, -1e4)]
        elif (
            not example.is_floating_point()
            and values <= {0, 1}
            and ("mask" in name or example.dtype == torch.bool or len(values) == 2)
        ):
            found[name] = [(1, 0), (0, 1)]
    return found


def _inputs(model: Model, shapes: Shapes, padding: Padding) -> list[Any]:
    """The example's values in another order, under masks that keep everything."""
    generator, inputs = torch.Generator().manual_seed(0), resized(model, model.example, shapes)
    for name, each in zip(model.space.names, inputs, strict=True):
        if name in padding.masks:
            each.fill_(padding.masks[name])
        elif torch.is_tensor(each) and each.is_floating_point() and name in model.space.dynamic_inputs:
            mixed = each.flatten()[torch.randperm(each.numel(), generator=generator)].reshape(each.shape)
            each.copy_(
                mixed if mixed.min() < mixed.max() else mixed + torch.rand(each.shape, generator=generator)
            )
    return inputs


def _padded(model: Model, inputs: Sequence[Any], bucket: Shapes, padding: Padding) -> list[Any]:
    named = zip(model.space.names, inputs, strict=True)
    return [
        padded(each, bucket[name], padding.values.get(name, 0)) if name in bucket else each
        for name, each in named
    ]


def _change(
    actual: Result, expected: Result, padding: Padding, shapes: Shapes, steps: Sequence[Any] = ()
) -> str:
    outputs = cropped(actual.outputs, shapes, padding)
    for index, (got, due, step) in enumerate(itertools.zip_longest(outputs, expected.outputs, steps)):
        if not _is_close(got, due, step):
            return f"output {index}"
    state = {} if steps else expected.state or {}
    return next(
        (name for name, due in state.items() if not _is_close((actual.state or {}).get(name), due, None)), ""
    )


def _try(model: Model, converted: Model, buckets: Sequence[Shapes], padding: Padding) -> Padding:
    seen, pending = [], []
    for sizes, bucket in _cases(model, buckets):
        inputs = _inputs(model, shapes := model.space.shapes(sizes), padding)
        where = f"padding {format_shapes(shapes)} to {format_shapes(bucket)} changes"
        small, large = model.call(inputs), model.call(_padded(model, inputs, bucket, padding))
        sides = [
            (each, [getattr(value, "shape", None) for value in result.outputs])
            for each, result in ((shapes, small), (bucket, large))
        ]
        seen += sides
        # Cropped to its own shape for now; whether a formula gives that shape is settled at the end.
        own = [
            b[tuple(map(slice, a.shape))] if torch.is_tensor(a) else b
            for a, b in zip(small.outputs, large.outputs, strict=True)
        ]
        if changed := _change(replace(large, outputs=own), small, padding, shapes):
            return Padding(False, f"{where} {changed}")
        pending.append((inputs, shapes, bucket, where))
    if not seen:
        return Padding(False, "no size lies below a bucket")
    if (crops := _crops(model, [*seen, *_declared_sizes(model, buckets)])) is None:
        return Padding(False, "an output's size does not follow from one of an input's")
    padding = replace(padding, crops=tuple(crops))
    steps = output_steps(converted.program)
    for inputs, shapes, bucket, where in (
        pending[:: len(pending) // 4 + 1] if any(steps) and converted.space.ranges else ()
    ):
        small, large = converted.call(inputs), converted.call(_padded(model, inputs, bucket, padding))
        changed = _change(large, small, padding, shapes, steps)
        if changed and not _is_as_near(cropped(large.outputs, shapes, padding), small.outputs, model(inputs)):
            return Padding(False, f"once quantized, {where} {changed}")
    return padding


def _is_as_near(first: Sequence[Any], second: Sequence[Any], due: Sequence[Any]) -> bool:
    """Whether ``first`` is as near to ``due`` as ``second``, to 3 dB, as when rounding adds up."""
    triples = (each for each in zip(first, second, due, strict=True) if torch.is_tensor(each[2]))
    return all(
        (a.float() - c.float()).square().sum() <= 2 * (b.float() - c.float()).square().sum()
        for a, b, c in triples
    )


def check_padding(model: Model, parts: Sequence[Part]) -> Padding | None:
    """On the float ``model``, and on the converted one if that takes any size. None for a static model."""
    space, buckets = model.space, [each for part in parts for each in part.buckets.values()]
    if not (space.ranges and buckets):
        return None
    axes: dict[Any, list[tuple[str, int]]] = defaultdict(list)
    for name, dimensions in space.dimensions.items():
        for axis, size in enumerate(dimensions):
            axes[size] += [(name, axis)] * bool(size.free_symbols)
    if sum(map(bool, axes.values())) > len(space.ranges) or not all(
        size.is_Symbol for size in axes if axes[size]
    ):
        return Padding(False, "its sizes are derived from others")
    tied, masks = tuple(tuple(each) for each in axes.values() if len(each) > 1), _masks(model)
    first = None
    for choice in itertools.islice(itertools.product(*masks.values()), 9):
        kept, dropped = (
            {name: pair[side] for name, pair in zip(masks, choice, strict=True)} for side in (0, 1)
        )
        values = dict.fromkeys(space.dynamic_inputs, 0.0) | dropped
        try:
            found = _try(
                model,
                parts[0].converted,
                buckets,
                Padding(True, "", space.smallest_shapes, values, kept, tied),
            )
        except Exception as error:
            found = Padding(False, f"the model does not run on padded inputs: {summarize(error)}")
        if found.unchanged:
            return found
        first = first or found
    return first
