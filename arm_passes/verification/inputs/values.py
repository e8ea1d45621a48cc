"""Makes inputs of a chosen size from the example."""

import zlib
from typing import Any

import torch

from arm_passes.model.errors import UsageError
from arm_passes.model.exported import Model
from arm_passes.model.samples import Sample, laid_out_as, tiled
from arm_passes.model.shapes import format_shapes
from arm_passes.model.sizes import Sizes


def is_mask(name: str, value: torch.Tensor) -> bool:
    """Whether an input says which positions count, so that other magnitudes would make no sense."""
    is_extreme = value.is_floating_point() and bool((value.abs() >= torch.finfo(value.dtype).max).any())
    return ("mask" in name or is_extreme) and value.unique().numel() <= 2


def _resize(
    name: str, example: torch.Tensor, shape: tuple[int, ...], generator: torch.Generator
) -> torch.Tensor:
    example = example.detach()
    if not example.numel():
        return example.new_zeros(shape)
    if example.is_floating_point() and example.isfinite().all() and not is_mask(name, example):
        low, high = example.min(), example.max()
        if low == high and example.numel() > 1:  # Constant inputs would hide most faults.
            return low + torch.rand(shape, generator=generator)
        if ((example != low) & (example != high)).any():
            return example.flatten()[torch.randint(example.numel(), shape, generator=generator)]
    return tiled(example, shape)  # Token ids, positions and masks are valid by their arrangement too.


def make_sample(model: Model, sizes: Sizes, why: str, seed: int, *, given: bool = False) -> Sample:
    """Inputs of ``sizes`` with values drawn from the example's. They depend on ``seed`` and sizes alone."""
    shapes = model.space.shapes(sizes)
    generator = torch.Generator().manual_seed(zlib.crc32(f"{seed} {list(shapes.values())}".encode()))
    inputs: list[Any] = []
    for name, example in zip(model.space.names, model.example, strict=True):
        if torch.is_tensor(example):
            inputs.append(laid_out_as(example, _resize(name, example, shapes[name], generator)))
        else:
            inputs.append(shapes[name][0] if name in shapes else example)
    return Sample(inputs, sizes, shapes, why, given)


def check_limit(model: Model, sizes: Sizes, limit: int) -> None:
    if (elements := model.space.elements(sizes)) > limit:
        raise UsageError(
            f"{format_shapes(model.space.shapes(sizes))} has {elements:,} elements in one input, "
            f"past the limit of {limit:,}; raise it with --max-elements"
        )
