"""Makes inputs of a chosen size from the example."""

import math
import zlib
from typing import Any

import torch
from torch import fx

from arm_passes.model.errors import UsageError
from arm_passes.model.exported import Model
from arm_passes.model.graphs import short_name
from arm_passes.model.samples import Sample, laid_out_as, tiled
from arm_passes.model.shapes import format_shapes
from arm_passes.model.sizes import Sizes, user_placeholders


def is_mask(name: str, value: torch.Tensor) -> bool:
    """Whether an input says which positions count, so that other magnitudes would make no sense."""
    is_extreme = value.is_floating_point() and bool((value.abs() >= torch.finfo(value.dtype).max).any())
    return ("mask" in name or is_extreme) and value.unique().numel() <= 2


def tables_of(placeholder: fx.Node) -> list[tuple[int, bool]]:
    """The size of each table that an input indexes, and whether it is written."""
    found, waiting, seen = [], [placeholder], set()
    while waiting:
        index = waiting.pop()
        for user in (each for each in index.users if each not in seen):
            seen.add(user)
            name, value = short_name(user), user.meta.get("val")
            if (
                name.startswith(("embedding", "index", "gather", "scatter", "take"))
                and user.args[0] is not index
            ):
                where: Any = user.args[1]
                axis = where if isinstance(where, int) else 0
                axis = where.index(index) if isinstance(where, (list, tuple)) and index in where else axis
                size = user.all_input_nodes[0].meta["val"].shape[axis]
                if isinstance(size, int):
                    found.append((size, name.startswith(("index_put", "index_copy", "scatter"))))
            elif torch.is_tensor(value) and value.dtype in (torch.int32, torch.int64):
                waiting.append(user)
    return found


def _resize(
    node: fx.Node, example: torch.Tensor, shape: tuple[int, ...], generator: torch.Generator
) -> torch.Tensor:
    example = example.detach()
    if not example.numel():
        return example.new_zeros(shape)
    if example.is_floating_point() and example.isfinite().all() and not is_mask(node.name, example):
        low, high = example.min(), example.max()
        if low == high and example.numel() > 1:  # Constant inputs would hide most faults.
            return low + torch.rand(shape, generator=generator)
        if ((example != low) & (example != high)).any():
            return example.flatten()[torch.randint(example.numel(), shape, generator=generator)]
    written = [size for size, is_written in tables_of(node) if is_written]
    if written and example.unique().numel() == example.numel():  # Writing twice to one place is undefined.
        return ((example.min() + torch.arange(math.prod(shape))) % min(written)).reshape(shape)
    return tiled(example, shape)  # Token ids, positions and masks may be invalid if shuffled.


def make_sample(model: Model, sizes: Sizes, why: str, seed: int, *, given: bool = False) -> Sample:
    """Inputs of ``sizes`` with values drawn from the example's. They depend on ``seed`` and sizes alone."""
    shapes = model.space.shapes(sizes)
    generator = torch.Generator().manual_seed(zlib.crc32(f"{seed} {list(shapes.values())}".encode()))
    inputs: list[Any] = []
    for node, example in zip(user_placeholders(model.program), model.example, strict=True):
        name = node.name
        if name in model.feedback:  # State is not drawn: a stream starts from the example's.
            inputs.append(laid_out_as(example, tiled(example, shapes[name])))
        elif torch.is_tensor(example):
            inputs.append(laid_out_as(example, _resize(node, example, shapes[name], generator)))
        else:
            inputs.append(shapes[name][0] if name in shapes else example)
    return Sample(inputs, sizes, shapes, why, given)


def check_limit(model: Model, sizes: Sizes, limit: int) -> None:
    if (elements := model.space.elements(sizes)) > limit:
        raise UsageError(
            f"{format_shapes(model.space.shapes(sizes))} has {elements:,} elements in one input, "
            f"past the limit of {limit:,}; raise it with --max-elements"
        )


def is_data(name: str, value: Any) -> bool:
    """Whether an input holds ordinary float values, which may be negated or scaled."""
    return (
        torch.is_tensor(value)
        and value.is_floating_point()
        and value.numel() > 0
        and not is_mask(name, value)
    )
