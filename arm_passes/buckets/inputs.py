"""From what the user gives to the input shapes of each bucket, and to tensors of those shapes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from arm_passes.buckets.errors import UsageError
from arm_passes.buckets.manifest import Shapes, format_shapes
from arm_passes.buckets.sizes import SizeSpace, example_inputs

__all__ = ["BucketInputs", "ShapeSpec", "laid_out_as", "tiled"]

ShapeSpec = str | Sequence[int] | Sequence[Sequence[int]] | Mapping[str, Sequence[int]]

_STAND_INS = 8  # samples that are resized for a bucket which has none of its own


def laid_out_as(example: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """A copy of ``tensor`` with the dtype and memory format of ``example``."""
    return torch.empty_permuted(tensor.shape, example.dim_order(), dtype=example.dtype).copy_(tensor)


def tiled(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """``tensor`` cropped or repeated to ``shape``, which keeps images, token ids and masks plausible."""
    for axis, size in enumerate(shape):
        tensor = tensor.index_select(axis, torch.arange(size) % tensor.shape[axis])
    return tensor


def _is_shape(value: Any) -> bool:
    return isinstance(value, (tuple, list)) and all(isinstance(size, Integral) for size in value)


class BucketInputs:
    """``buckets`` maps the name of each method to the shapes of all its tensor inputs."""

    def __init__(self, program: ExportedProgram, specs: Iterable[ShapeSpec]) -> None:
        self._in_spec = program.call_spec.in_spec
        self.example = example_inputs(program)
        self.space = space = SizeSpace(program, self.example)
        for name in space.dimensions:
            if not torch.is_tensor(self.example[space.names.index(name)]):
                raise UsageError(f"input {name} is a dynamic integer; buckets go by the shapes of tensors")
        self.buckets: dict[str, Shapes] = {}
        for spec in [specs] if isinstance(specs, (str, Mapping)) else specs:
            shapes = self._complete(self._read(spec))
            sizes = ("x".join(map(str, shapes[name])) for name in space.dynamic_inputs)
            self.buckets["_".join(("forward", *sizes))] = shapes
        if not self.buckets and space.ranges:
            raise UsageError(f"no bucket is given for {', '.join(map(space.describe, space.dynamic_inputs))}")
        self.buckets = self.buckets or {"forward": space.shapes({})}

    def _read(self, spec: Any) -> Shapes:
        space = self.space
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

    def _complete(self, given: Shapes) -> Shapes:
        """Inputs that are left out must be static, or tied to those that are given."""
        space = self.space
        sizes = space.solve(given)
        settled = {
            symbol for name in given for each in space.dimensions[name] for symbol in each.free_symbols
        }
        for name, dimensions in space.dimensions.items():
            if any(each.free_symbols - settled for each in dimensions):
                raise UsageError(
                    f"the bucket {format_shapes(given)} lacks a shape for {space.describe(name)}"
                )
        return space.shapes(sizes)

    def resized(self, inputs: Sequence[Any], shapes: Shapes) -> list[Any]:
        """Flat ``inputs``, cropped or repeated to ``shapes``."""
        return [
            laid_out_as(example, tiled(each.detach(), shapes[name])) if name in shapes else example
            for name, example, each in zip(self.space.names, self.example, inputs, strict=True)
        ]

    def arguments(self, inputs: Sequence[Any]) -> tuple[tuple, dict[str, Any]]:
        """Flat ``inputs`` as positional and keyword arguments."""
        return pytree.tree_unflatten(list(inputs), self._in_spec)

    def covering(self, samples: Iterable[Any]) -> Iterator[list[Any]]:
        """``samples`` as flat inputs, and then some of them resized for each bucket that none of them fits.

        The range of a sum or of ``x * n`` grows with the size, so a bucket that calibration never saw
        would saturate.
        """
        unseen = list(self.buckets.values())
        stand_ins: list[list[Any]] = []
        for sample in samples:
            inputs, shapes = self._flatten(sample)
            unseen = [each for each in unseen if each != shapes]
            if len(stand_ins) < _STAND_INS:
                stand_ins.append(inputs)
            yield self.resized(inputs, shapes)  # A copy: the model may update its inputs.
        if not stand_ins:
            raise UsageError("the calibration data holds no sample")
        yield from (self.resized(inputs, shapes) for shapes in unseen for inputs in stand_ins)

    def _flatten(self, sample: Any) -> tuple[list[Any], Shapes]:
        space = self.space
        if isinstance(sample, Mapping) and all(map(torch.is_tensor, sample.values())):
            values = {space.tensor_name(str(name)): value for name, value in sample.items()}
        else:
            leaves = pytree.tree_leaves(sample)
            names = space.names if len(leaves) == len(space.names) else list(space.dimensions)
            values = dict(zip(names, leaves, strict=True)) if len(leaves) == len(names) else {}
        inputs = [values.get(name, example) for name, example in zip(space.names, self.example, strict=True)]
        for name in space.dimensions:
            value, example = values.get(name), self.example[space.names.index(name)]
            if not torch.is_tensor(value) or value.is_floating_point() != example.is_floating_point():
                raise UsageError(
                    f"a calibration sample must hold just the program's inputs ({', '.join(space.names)}), "
                    f"with {name} a {example.dtype} tensor"
                )
        shapes = {name: tuple(values[name].shape) for name in space.dimensions}
        try:
            space.solve(shapes)
        except UsageError as error:
            raise UsageError(f"in a calibration sample, {error}") from error
        return inputs, shapes
