"""Runs a quantized model in step with a file that has other scales.

The file's scales are not known, but each of its integer tensors is a rounded, clipped, rising linear function
of an exact activation. That function is found by least squares, and the activation then takes the file's
rounding and clipping. Any difference that remains has another cause, such as other weights.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import fx

from arm_passes.model.graphs import is_dequantize, is_quantize, operator_name, short_name
from arm_passes.verification.stepwise import Stray, computes, layouts

_OWN_ROUNDING = 2.5  # The error that one operator may have, in int8 steps.
_LEAST_POINTS, _LEAST_SPREAD = 8, 16  # A fit needs so many unclipped elements, which span so many steps.
_PROBES, _TRIED = 1024, 8
_ALIKE = 0.9  # Tensors with a higher correlation are taken to be the same activation.


def _fit(exact: torch.Tensor, integers: torch.Tensor) -> tuple[int, float, torch.Tensor] | None:
    """How many elements are not clipped, the negated error, and ``integers`` on the scale of ``exact``."""
    limits, exact, steps = torch.iinfo(integers.dtype), exact.double(), integers.double()
    free = (steps > limits.min + 1) & (steps < limits.max) & exact.isfinite()
    x, y = exact[free], steps[free]
    if len(x) < _LEAST_POINTS or y.max() - y.min() < _LEAST_SPREAD:
        return None
    slope = ((x - x.mean()) * (y - y.mean())).sum() / (x - x.mean()).square().sum()
    offset = y.mean() - slope * x.mean()
    error = float(((slope * exact + offset).clamp(limits.min, limits.max) - steps).abs().max())
    is_fit = slope > 0 and error <= _OWN_ROUNDING * 256 ** (integers.element_size() - 1)
    return (len(x), -error, (steps - offset) / slope) if is_fit else None


def _has_weights(node: fx.Node) -> bool:
    """Whether ``node`` is a layer with weights, or the activation that is fused into one."""
    sources = (node, *node.all_input_nodes[:1])
    return any(short_name(each).startswith(("conv", "linear", "embedding")) for each in sources)


class Fitted:
    """A hook for the interpreter of a quantized graph, given the ``inner`` tensors of the file's run.

    An activation without a counterpart stays exact. ``stray`` is the first layer with weights that has the
    file's own inputs, and whose result is much like one of the file's tensors without fitting any.
    """

    def __init__(self, inner: Iterable[torch.Tensor]) -> None:
        self.stray: Stray | None = None
        self._candidates = defaultdict(list)
        for each in inner:
            if each.dtype in (torch.int8, torch.uint8, torch.int16):
                self._candidates[each.numel()].append(each)
        self._found: dict[fx.Node, torch.Tensor] = {}
        self._adrift: set[fx.Node] = set()

    def _likeliest(self, exact: torch.Tensor) -> list[tuple[float, torch.Tensor]]:
        places = torch.randint(exact.numel(), (_PROBES,), generator=torch.Generator().manual_seed(0))
        probes = torch.unravel_index(places, exact.shape)
        views = [view for each in self._candidates[exact.numel()] for view in layouts(each, exact.shape)]
        rows = torch.stack([each[probes].double() for each in (exact, *views)]).nan_to_num(0, 0, 0)
        rows = torch.nn.functional.normalize(rows - rows.mean(1, keepdim=True))
        scored = zip((rows[1:] @ rows[0]).tolist(), views, strict=True)
        return sorted(scored, key=lambda each: -each[0])[:_TRIED]

    def _activation(self, node: fx.Node, exact: torch.Tensor) -> torch.Tensor:
        operator = node.all_input_nodes[0]
        likeliest = self._likeliest(exact.squeeze()) if exact.numel() >= _LEAST_POINTS else []
        fits = [fit for _, view in likeliest if (fit := _fit(exact.squeeze(), view))]
        if fits:
            self._adrift.discard(node)
            self._found[node] = torch.empty_like(exact).copy_(
                max(fits, key=lambda f: f[:2])[2].view_as(exact)
            )
            return self._found[node].clone()
        # A tensor that does not even fit itself is too small or too flat to tell anything by.
        is_telling = likeliest and likeliest[0][0] > _ALIKE and _fit(likeliest[0][1], likeliest[0][1])
        if is_telling and _has_weights(operator) and node not in self._adrift:
            self.stray = self.stray or Stray(
                operator, "is not what its weights give, on the file's own inputs"
            )
        if computes(operator) or operator.op != "call_function":
            self._adrift.add(node)
        return exact

    def _hook(self, activation: Callable[[fx.Node, torch.Tensor], torch.Tensor]) -> Callable[..., Any]:
        def hook(node: fx.Node, args: Sequence[Any], compute: Callable[[], Any]) -> Any:
            if not self._adrift.isdisjoint(node.all_input_nodes):
                self._adrift.add(node)
            if is_quantize(node) and "per_tensor.default" in operator_name(node):
                return activation(node, args[0].clone())
            return args[0].clone() if is_dequantize(node) and args[0].is_floating_point() else compute()

        return hook

    def fitting(self) -> Callable[..., Any]:
        return self._hook(self._activation)

    def with_noise(self, coarser: float, seed: int) -> Callable[..., Any]:
        """After ``fitting``: rounds at random each activation that has no counterpart.

        The steps are this model's own, made ``coarser`` by that factor.
        """
        generator = torch.Generator().manual_seed(seed)

        def activation(node: fx.Node, exact: torch.Tensor) -> torch.Tensor:
            if node in self._found:
                return self._found[node].clone()
            step: Any = node.args[1]
            return exact + (torch.rand(exact.shape, generator=generator) - 0.5) * step * coarser

        return self._hook(activation)
