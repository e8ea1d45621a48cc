"""One call's inputs: read from what the user gives, and fitted to a size."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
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
    ``cond``, by its depth. ``then`` has the calls that follow on the same instance, if they are chosen.
    ``feedback`` pairs the position of an input with that of the output which the call before passes to it.
    """

    inputs: list[Any]
    sizes: Sizes
    shapes: Shapes
    why: str
    given: bool = False
    style: str = ""
    forced: tuple[bool, ...] = ()
    then: tuple["Sample", ...] = ()
    feedback: tuple[tuple[int, int], ...] = ()

    def after(self, outputs: Sequence[Any]) -> "Sample":
        """This sample as it follows a call that gave ``outputs``. State of another size starts anew."""
        inputs = list(self.inputs)
        for position, index in self.feedback if outputs else ():
            if outputs[index].shape == inputs[position].shape:
                inputs[position] = laid_out_as(inputs[position], outputs[index])
        return replace(self, inputs=inputs)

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
    if converted.isnan().any():
        raise UsageError(f"{name} holds a NaN")
    return laid_out_as(example, converted) if tensor.dim() == example.dim() else converted


def _leaves(stored: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each value in ``stored``, with the keys and indices that lead to it from the outermost dict."""
    if isinstance(stored, Mapping):
        for key, each in stored.items():
            yield from _leaves(each, (*keys, str(key)))
    elif isinstance(stored, (list, tuple)):
        for key, each in zip(getattr(stored, "_fields", range(len(stored))), stored, strict=True):
            yield from _leaves(each, keys and (*keys, str(key)))
    elif len(parts := pytree.tree_leaves(stored)) == 1:
        yield keys, parts[0]
    else:  # A container that is registered with torch, such as a dataclass.
        yield from _leaves(parts, keys)


def inputs_named(model: Model, keys: tuple[str, ...]) -> list[str]:
    """The inputs that nested ``keys`` may mean: ``("pair", "a")`` and ``("a",)`` both mean ``pair["a"]``."""
    args, kwargs = pytree.tree_unflatten(model.example, model.program.call_spec.in_spec)
    signature = model.program.module_call_graph[0].signature
    names = (signature and signature.forward_arg_names) or map(str, range(len(args)))
    paths = [path for path, _ in _leaves({**dict(zip(names, args, strict=False)), **kwargs})]
    named = list(zip(model.space.names, paths, strict=True))
    found = [name for name, path in named if path == keys]
    if not found and not keys[0].isdecimal():
        found = [name for name, path in named if path[-len(keys) :] == keys]
    return found or [model.space.input_name("_".join(keys))]


def _by_input(model: Model, stored: Any) -> dict[str, Any]:
    """Values in a dict go by their keys, at any depth. The others take the remaining inputs in order."""
    values, unnamed = {}, []
    for keys, value in _leaves(stored):
        if not keys:
            unnamed.append(value)
        elif free := [each for each in inputs_named(model, keys) if each not in values]:
            values[free[0]] = value
        else:
            raise UsageError(f"a sample gives {'.'.join(keys)} twice")
    names = [each for each in model.space.names if each not in values]
    if len(unnamed) != len(names):
        names = [each for each in names if each in model.space.dimensions]
    if len(unnamed) != len(names):
        names = [each for each in names if each not in model.feedback]
    if (unnamed or not values) and len(unnamed) != len(names):
        raise UsageError(
            f"a sample must hold just the program's inputs ({', '.join(model.space.dimensions)}), "
            f"but has {len(values) + len(unnamed)}"
        )
    return values | dict(zip(names, unnamed, strict=False))


def to_sample(model: Model, stored: Any, why: str) -> Sample:
    """``stored`` is a tensor, a tuple of inputs, or a dict by input name; nested as the model takes them."""
    space = model.space
    values = {name: model.example[space.names.index(name)] for name in model.feedback} | _by_input(
        model, stored
    )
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


def check_calibration_data(model: Model, samples: Sequence[Sample]) -> None:
    if not samples:
        raise UsageError("the calibration data holds no sample")
    for name, *values in zip(model.space.names, *(each.inputs for each in samples), strict=True):
        is_float = torch.is_tensor(values[0]) and values[0].is_floating_point() and values[0].numel() > 0
        if is_float and name not in model.feedback and not any(each.any() for each in values):
            raise UsageError(
                f"{name} is zero in all of the calibration data, so no range can be found for it; "
                "include the values that it takes in use, or name it with --feedback if it is state"
            )


def resized(model: Model, inputs: Sequence[Any], shapes: Shapes) -> list[Any]:
    """Flat ``inputs``, cropped or repeated to ``shapes``."""
    return [
        laid_out_as(example, tiled(each.detach(), shapes[name])) if torch.is_tensor(example) else example
        for name, example, each in zip(model.space.names, model.example, inputs, strict=True)
    ]
