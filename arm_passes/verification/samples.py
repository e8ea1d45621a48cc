"""Inputs to run: made from the example for a chosen size, or read from the user's files."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from arm_passes.buckets.inputs import laid_out_as, tiled
from arm_passes.buckets.sizes import Sizes
from arm_passes.verification.errors import UsageError, summarize
from arm_passes.verification.loading import check_file
from arm_passes.verification.model import Model
from arm_passes.verification.report import Shapes, format_shapes

__all__ = ["Sample", "check_limit", "make_sample", "read_samples"]


@dataclass(frozen=True)
class Sample:
    """Flat inputs, and why they are run. ``given`` ones come from the user, so the model must accept them."""

    inputs: list[Any]
    sizes: Sizes
    shapes: Shapes
    why: str
    given: bool = False


def _resize(example: torch.Tensor, shape: tuple[int, ...], generator: torch.Generator) -> torch.Tensor:
    example = example.detach()
    if not example.numel():
        return example.new_zeros(shape)
    if example.is_floating_point() and example.isfinite().all():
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
            inputs.append(laid_out_as(example, _resize(example, shapes[name], generator)))
        else:
            inputs.append(shapes[name][0] if name in shapes else example)
    return Sample(inputs, sizes, shapes, why, given)


def check_limit(model: Model, sizes: Sizes, limit: int) -> None:
    if (elements := model.space.elements(sizes)) > limit:
        raise UsageError(
            f"{format_shapes(model.space.shapes(sizes))} has {elements:,} elements in one input, "
            f"past the limit of {limit:,}; raise it with --max-elements"
        )


def _read(path: Path) -> Any:
    check_file(path)
    try:
        if path.suffix.lower() == ".npy":
            return np.load(path)
        if path.suffix.lower() == ".npz":
            with np.load(path) as archive:
                return {name.removeprefix("arr_"): archive[name] for name in archive}
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise UsageError(
            f"cannot read {path}: it must hold only tensors, from torch.save, numpy.save or numpy.savez "
            f"({summarize(error, limit=80)})"
        ) from error


def _conform(name: str, value: Any, example: Any) -> Any:
    if not torch.is_tensor(example):
        return value
    try:
        if isinstance(value, np.ndarray):
            value = value.astype(value.dtype.newbyteorder("="))
        tensor = torch.as_tensor(value).detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"{name} is not a tensor of numbers") from error
    converted = tensor.to(example.dtype)
    # Integers for a float input are most likely pixels that were never scaled.
    if tensor.is_floating_point() != example.is_floating_point() or not (
        tensor.is_floating_point() or torch.equal(converted.to(tensor.dtype), tensor)
    ):
        raise UsageError(f"{name} is {tensor.dtype}, but the model takes {example.dtype}")
    return laid_out_as(example, converted) if tensor.dim() == example.dim() else converted


def _to_sample(model: Model, stored: Any, why: str) -> Sample:
    space = model.space
    if isinstance(stored, dict) and not any(
        isinstance(each, (dict, list, tuple)) for each in stored.values()
    ):
        values = {space.input_name(str(name)): value for name, value in stored.items()}
    else:
        leaves = pytree.tree_leaves(stored)
        names = space.names if len(leaves) == len(space.names) else list(space.dimensions)
        if len(leaves) != len(names):
            raise UsageError(f"a sample has {len(leaves)} inputs, but the model takes {', '.join(names)}")
        values = dict(zip(names, leaves, strict=True))
    if missing := [name for name in space.dimensions if name not in values]:
        raise UsageError(f"a sample lacks {', '.join(missing)}")
    inputs = {
        name: _conform(name, values[name], example) if name in space.dimensions else example
        for name, example in zip(space.names, model.example, strict=True)
    }
    shapes = {
        name: tuple(inputs[name].shape) if torch.is_tensor(inputs[name]) else (int(inputs[name]),)
        for name in space.dimensions
    }
    return Sample(list(inputs.values()), space.solve(shapes), shapes, why, given=True)


def read_samples(model: Model, path: Path) -> list[Sample]:
    """A file holds one sample or a list of them; a sample is a tensor, a tuple, or a dict by input name."""
    stored = _read(path)
    several_inputs = len(model.space.dimensions) > 1
    one = not isinstance(stored, list) or (several_inputs and stored and all(map(torch.is_tensor, stored)))
    if not one and not stored:
        raise UsageError(f"{path} holds no sample")
    try:
        return [_to_sample(model, each, path.name) for each in ([stored] if one else stored)]
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
