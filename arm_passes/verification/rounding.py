"""How far float rounding alone can move a model's results.

A sum that cancels, or an argmax between near ties, differs far more than its size suggests once the order of
the additions changes. So the model is run with each inexact operator's result moved by a few roundings.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from arm_passes.model.graphs import short_name
from arm_passes.passes.base.reductions import reduced_axes
from arm_passes.running.compare import distance
from arm_passes.running.eager import Hook
from arm_passes.upstream.torch_private import pytree

_FLOAT32, _HALF = 16, 0.5  # in units of the type's epsilon
_MARGIN = 8
_LONG = 4096  # terms, from which the order of a sum matters more than a few roundings
# Each of these adds or subtracts 1 internally, so a result near 0 has the absolute error of one near 1.
_THROUGH_ONE = {"acos", "acosh", "asin", "asinh", "atanh", "celu", "elu", "erfc", "expm1", "gelu", "log1p"}
_THROUGH_ONE |= {"log_sigmoid", "log_softmax", "logit", "mish", "selu", "sinh", "softplus"}
_SUMS = ("conv", "linear", "matmul", "mm", "sum", "mean", "dot")


def _shaking(seed: int, sign: int) -> Hook:
    generator = torch.Generator().manual_seed(seed)

    def shake(value: Any, name: str, args: Sequence[Any]) -> Any:
        if not torch.is_tensor(value) or not value.is_floating_point() or not value.numel():
            return value
        some, size = value.flatten()[:: value.numel() // 256 + 1], value.float().abs().nan_to_num(0, 0)
        given = [
            each.flatten() for each in pytree.tree_leaves(args) if getattr(each, "dtype", 0) == value.dtype
        ]
        if (some == some.round()).all() or (given and torch.isin(some, torch.cat(given)).all()):
            return value  # Exact: whole numbers, or values that were only moved.
        if name.rstrip("_") in ("add", "mul", "sub") and value.dtype == torch.float32:
            size = size * (value != value.bfloat16())  # A result of so few bits has not been rounded.
        elif name.rstrip("_") in _THROUGH_ONE:
            size = size + 1 / _FLOAT32
        elif any(word in name for word in _SUMS):
            size = size + size.mean()
        roundings = (_HALF if value.element_size() == 2 else _FLOAT32) * torch.finfo(value.dtype).eps
        moved = value + sign * roundings * size * torch.randn(value.shape, generator=generator)
        return (value if name.endswith("_") else torch.empty_like(value)).copy_(moved)

    def hook(node: fx.Node, args: Sequence[Any], compute: Callable[[], Any]) -> Any:
        name = short_name(node)
        return shake(compute(), name, () if name.endswith("_") and name != "copy_" else args)

    return hook


def _summed_in_turn(x: torch.Tensor, axis: int) -> torch.Tensor:
    """numpy's running sum adds one term after the other in float32, as the reference model does."""
    return torch.from_numpy(x.numpy().cumsum(axis).take([-1], axis))


def _adding_in_turn(node: fx.Node, args: Sequence[Any], compute: Callable[[], Any]) -> Any:
    """A hook. torch adds in pairs; adding in turn drops the terms that are small beside the total so far."""
    name, result = short_name(node).lstrip("_"), compute()
    if name not in ("log_softmax", "mean", "softmax", "sum") or {result.dtype, args[0].dtype} != {
        torch.float32
    }:
        return result
    x, axes = args[0].detach(), reduced_axes(node)
    if all(x.shape[axis] < _LONG for axis in axes):
        return result
    if name in ("mean", "sum"):
        total = functools.reduce(_summed_in_turn, axes, x).reshape(result.shape)
        return total / (x.numel() // total.numel()) if name == "mean" else total
    weights = (x - x.amax(axes, keepdim=True)).exp()
    excess = weights.sum(axes, keepdim=True) / _summed_in_turn(weights, axes[0])
    return result * excess if name == "softmax" else result + excess.log()


def rounding_slack(run: Callable[[Hook], Sequence[Any]], expected: Sequence[Any]) -> list[Any]:
    """The extra tolerance for each of the ``expected`` values. ``run`` computes them again, given a hook."""
    runs = [run(_shaking(seed, sign)) for seed in range(2) for sign in (1, -1)] + [run(_adding_in_turn)]
    slack: list[Any] = []
    for due, *shaken in zip(expected, *runs, strict=True):
        if not torch.is_tensor(due) or not due.numel() or any(each.shape != due.shape for each in shaken):
            slack.append(0)
            continue
        moved = torch.stack([distance(each, due).nan_to_num(0, 0) for each in shaken]).amax(0)
        slack.append(_MARGIN * (moved + moved.median()) if due.is_floating_point() else moved * 2.0**62)
    return slack
