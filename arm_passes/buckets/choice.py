"""The input shapes of each bucket, and calibration data that reaches them all."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

import torch

from arm_passes.model.errors import UsageError
from arm_passes.model.exported import Model
from arm_passes.model.samples import Sample, resized
from arm_passes.model.shapes import Shapes, format_shapes
from arm_passes.model.sizes import SizeSpace

ShapeSpec = str | Sequence[int] | Sequence[Sequence[int]] | Mapping[str, Sequence[int]]

_STAND_INS = 8  # How many samples are resized for a bucket that no sample fits.


def _is_shape(value: Any) -> bool:
    return isinstance(value, (tuple, list)) and all(isinstance(size, Integral) for size in value)


def _read(space: SizeSpace, spec: Any) -> Shapes:
    if isinstance(spec, str):
        return space.read(spec)
    if _is_shape(spec):
        spec = {space.input_name("input") if len(space.dynamic_inputs) == 1 else "0": spec}
    elif isinstance(spec, (tuple, list)):
        spec = dict(enumerate(spec))
    if not isinstance(spec, Mapping) or not all(map(_is_shape, spec.values())):
        raise UsageError(
            f"cannot read the bucket {spec!r:.80}; give a list of buckets, each a shape such as "
            "(1, 3, 32, 32) or a dict from input names to shapes"
        )
    return {space.tensor_name(str(name)): tuple(map(int, shape)) for name, shape in spec.items()}


def _complete(space: SizeSpace, given: Shapes) -> Shapes:
    """Adds the shapes of the inputs that are left out, which must be static or tied to the given ones."""
    if not given and space.ranges:
        raise UsageError(f"no bucket is given for {', '.join(map(space.describe, space.dynamic_inputs))}")
    sizes = space.solve(given)
    settled = {symbol for name in given for each in space.dimensions[name] for symbol in each.free_symbols}
    for name, dimensions in space.dimensions.items():
        if any(each.free_symbols - settled for each in dimensions):
            raise UsageError(f"the bucket {format_shapes(given)} lacks a shape for {space.describe(name)}")
    return space.shapes(sizes)


def read_buckets(model: Model, specs: Iterable[ShapeSpec]) -> dict[str, Shapes]:
    """The name of each method, and the shapes of all its tensor inputs."""
    space, buckets = model.space, {}
    for name in space.dimensions:
        if not torch.is_tensor(model.example[space.names.index(name)]):
            raise UsageError(f"input {name} is a dynamic integer; buckets go by the shapes of tensors")
    for spec in specs:
        shapes = _complete(space, _read(space, spec))
        buckets[
            "_".join(("forward", *("x".join(map(str, shapes[name])) for name in space.dynamic_inputs)))
        ] = shapes
    return buckets


def covering(model: Model, samples: Iterable[Sample], buckets: Iterable[Shapes]) -> Iterator[list[Any]]:
    """The inputs of ``samples``, and then some of them resized for each bucket that none of them fits.

    The range of a sum or of ``x * n`` grows with the size, so a bucket that calibration never saw would
    saturate.
    """
    unseen = list(buckets)
    stand_ins: list[list[Any]] = []
    for sample in samples:
        unseen = [each for each in unseen if each != sample.shapes]
        if len(stand_ins) < _STAND_INS:
            stand_ins.append(sample.inputs)
        yield sample.inputs
    yield from (resized(model, inputs, shapes) for shapes in unseen for inputs in stand_ins)
