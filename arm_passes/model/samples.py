"""One call's inputs: read from what the user gives, and fitted to a size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from arm_passes.model.errors import UsageError
from arm_passes.model.exported import Model
from arm_passes.model.shapes import Shapes
from arm_passes.model.sizes import Sizes
from arm_passes.upstream.torch_private import pytree


@dataclass(frozen=True)
class Sample:
    """Flat inputs, and why they are run. ``given`` ones come from the user, so the model must accept them.

    ``style`` says how the values differ from typical ones. ``forced`` replaces the predicate of each
    ``cond``, by its depth.
    """

    inputs: list[Any]
    sizes: Sizes
    shapes: Shapes
    why: str
    given: bool = False
    style: str = ""
    forced: tuple[bool, ...] = ()

    @property
    def volume(self) -> int:
        return sum(map(math.prod, self.shapes.values()))


def laid_out_as(example: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """A copy of ``tensor`` with the dtype and memory format of ``example``."""
    return torch.empty_permuted(tensor.shape, example.dim_order(), dtype=example.dtype).copy_(tensor)


def tiled(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """``tensor`` cropped or repeated to ``shape``, which keeps images, token ids and masks plausible."""
    for axis, size in enumerate(shape):
        tensor = tensor.index_select(axis, torch.arange(size) % tensor.shape[axis])
    return tensor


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


def to_sample(model: Model, stored: Any, why: str) -> Sample:
    """``stored`` is a tensor, a tuple of inputs, or a dict by input name."""
    space = model.space
    if isinstance(stored, Mapping) and not any(
        isinstance(each, (dict, list, tuple)) for each in stored.values()
    ):
        values = {space.input_name(str(name)): value for name, value in stored.items()}
    else:
        leaves = pytree.tree_leaves(stored)
        names = space.names if len(leaves) == len(space.names) else list(space.dimensions)
        if len(leaves) != len(names):
            raise UsageError(
                f"a sample must hold just the program's inputs ({', '.join(names)}), but has {len(leaves)}"
            )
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


def resized(model: Model, inputs: Sequence[Any], shapes: Shapes) -> list[Any]:
    """Flat ``inputs``, cropped or repeated to ``shapes``."""
    return [
        laid_out_as(example, tiled(each.detach(), shapes[name])) if torch.is_tensor(example) else example
        for name, example, each in zip(model.space.names, model.example, inputs, strict=True)
    ]
