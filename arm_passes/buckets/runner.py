"""Runs a bucketed program on inputs of any size."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from arm_passes.buckets.errors import NoBucketError
from arm_passes.buckets.manifest import Bucket, Manifest, Padding
from arm_passes.model.shapes import Shapes, format_shapes

Execute = Callable[[str, Sequence[torch.Tensor]], Sequence[Any]]


def padded(tensor: torch.Tensor, shape: Sequence[int], value: float) -> torch.Tensor:
    whole = torch.empty_permuted(tuple(shape), tensor.dim_order(), dtype=tensor.dtype).fill_(value)
    whole[tuple(map(slice, tensor.shape))] = tensor
    return whole


def cropped(outputs: Sequence[Any], shapes: Shapes, padding: Padding) -> list[Any]:
    """``outputs`` as they would be for inputs of ``shapes``."""
    outputs = list(outputs)
    for crop in padding.crops:
        index, size = int(crop.output.removeprefix("output_")), shapes[crop.input][crop.input_axis]
        outputs[index] = outputs[index].narrow(crop.axis, 0, crop.size(size))
    return outputs


class Runner:
    """Picks the smallest bucket that holds the inputs, pads them up to it, and crops the outputs.

    ``execute`` runs a method, by its name, on a list of tensors.
    """

    def __init__(self, manifest: Manifest, execute: Execute) -> None:
        self.manifest, self._execute = manifest, execute

    @classmethod
    def load(cls, pte: str | os.PathLike[str]) -> "Runner":
        """Runs ``pte`` with ``executorch.runtime``; one for TOSA or Ethos-U through ``register_backends``."""
        from arm_passes.running.runtime.methods import LoadedMethods

        manifest = Manifest.load(pte)
        return cls(manifest, LoadedMethods(Path(pte).read_bytes(), manifest.shares_state).execute)

    def _with_masks(self, given: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """A mask that is left out keeps every position."""
        padding, inputs = self.manifest.padding or Padding(False), {}
        for port in self.manifest.inputs:
            if port.name in given:
                inputs[port.name] = given[port.name]
            elif port.name in padding.masks:
                shape = list(padding.smallest[port.name])
                for group in padding.tied:
                    sizes = [given[name].shape[axis] for name, axis in group if name in given]
                    for axis in (axis for name, axis in group if name == port.name and sizes):
                        shape[axis] = sizes[0]
                dtype = torch.float32 if port.integers else getattr(torch, port.dtype)
                inputs[port.name] = torch.full(shape, padding.masks[port.name], dtype=dtype)
        return inputs

    def _bucket(self, shapes: Shapes) -> Bucket:
        padding, buckets = self.manifest.padding, self.manifest.buckets
        if exact := [each for each in buckets if each.inputs == shapes]:
            return exact[0]
        known = "; ".join(format_shapes(each.inputs) for each in buckets)
        refusal = f"no bucket takes {format_shapes(shapes)}; the buckets are {known}"
        if not (padding and padding.unchanged):
            why = padding.reason if padding else "this manifest does not say that padding is safe"
            raise NoBucketError(f"{refusal}, and inputs cannot be padded: {why}")
        if not padding.derived:
            raise NoBucketError(
                f"{refusal}, and inputs cannot be padded: an earlier release wrote this manifest, and called "
                "padding safe after trying only a few inputs. Build the buckets again."
            )

        def holds(bucket: Bucket) -> bool:
            sides = ((padding.smallest[name], shape, bucket.inputs[name]) for name, shape in shapes.items())
            return all(
                len(shape) == len(most)
                and all(a <= b <= c for a, b, c in zip(least, shape, most, strict=True))
                for least, shape, most in sides
            )

        if not (larger := list(filter(holds, buckets))):
            raise NoBucketError(f"{refusal}, and can be padded to from {format_shapes(padding.smallest)}")
        if any(len({shapes[name][axis] for name, axis in group}) > 1 for group in padding.tied):
            raise NoBucketError(f"{format_shapes(shapes)} differ on an axis that the model ties together")
        for name, steps in padding.steps.items():
            for axis, (size, least, step) in enumerate(
                zip(shapes[name], padding.smallest[name], steps, strict=True)
            ):
                if (size - least) % step:
                    raise NoBucketError(
                        f"{refusal}, and axis {axis} of {name} goes from {least} in steps of {step}"
                    )
        return min(larger, key=lambda each: sum(map(math.prod, each.inputs.values())))

    def __call__(self, /, *inputs: torch.Tensor, **named: torch.Tensor) -> list[Any]:
        """The flat outputs. Float tensors stand for the integers of a program that takes and gives those."""
        ports = {port.name: port for port in self.manifest.inputs}
        given = dict(zip(ports, inputs, strict=False)) | named
        tensors = self._with_masks(given)
        if len(given) != len(inputs) + len(named) or not given.keys() <= ports.keys() == tensors.keys():
            raise TypeError(f"give each of the program's tensor inputs once: {', '.join(ports)}")
        shapes = {name: tuple(each.shape) for name, each in tensors.items()}
        bucket, padding, operands = self._bucket(shapes), self.manifest.padding or Padding(False), []
        for name, tensor in tensors.items():
            if integers := ports[name].integers:
                if tensor.dtype == getattr(torch, integers.dtype):
                    tensor = integers.dequantize(tensor)
                elif not tensor.is_floating_point():
                    raise TypeError(
                        f"{name} is {tensor.dtype}, but the program takes {integers.dtype} steps of "
                        f"{integers.scale:g}: give those, or the float values that the model takes"
                    )
                tensor = tensor.float()
            tensor = padded(tensor, bucket.inputs[name], padding.values.get(name, 0))
            tensor = integers.quantize(tensor) if integers else tensor
            order = bucket.input_dim_orders.get(name, tensor.dim_order())
            operands.append(torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype).copy_(tensor))
            if operands[-1].dtype != getattr(torch, ports[name].dtype):
                raise TypeError(f"{name} is {tensor.dtype}, but the program takes {ports[name].dtype}")
        outputs = list(self._execute(bucket.method, operands))
        for port in (each for each in self.manifest.outputs if each.integers):
            index = int(port.name.removeprefix("output_"))
            outputs[index] = port.integers.dequantize(outputs[index])  # type: ignore[union-attr]
        return outputs if bucket.inputs == shapes else cropped(outputs, shapes, padding)
