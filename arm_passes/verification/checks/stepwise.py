"""Runs a quantized model in step with its TOSA, so that each operator is judged on the TOSA's own inputs.

TOSA and PyTorch round differently, and a later operator can turn one step into many. Here each quantized
tensor is replaced by its counterpart in the TOSA, if there is one within an operator's own rounding. Rounding
then cannot add up, while a wrong operator has no counterpart and shows in the outputs. Counterparts are found
by value, so this relies on nothing that a pass says of itself.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import fx

from arm_passes.model.graphs import call_with_control_flow, is_quantize

_OWN_ROUNDING = 2  # steps: a multiplier and a shift may each round


def _layouts(candidate: torch.Tensor, shape: Sequence[int]) -> Iterator[torch.Tensor]:
    """``candidate`` in ``shape``, for each order in which TOSA may have stored the axes."""
    sizes = [size for size in shape if size != 1]
    for order in itertools.permutations(range(len(sizes))):
        stored = candidate.reshape([sizes[axis] for axis in order])
        yield stored.permute([order.index(axis) for axis in range(len(sizes))])


class _Counterparts:
    def __init__(self, tensors: Iterable[torch.Tensor]) -> None:
        self._waiting: dict[Any, list[tuple[torch.Tensor, torch.Tensor]]] = defaultdict(list)
        for each in tensors:
            if each.dtype in (torch.int8, torch.int16):
                self._waiting[each.dtype, each.numel()].append((each, self._profile(each)))

    @staticmethod
    def _profile(tensor: torch.Tensor) -> torch.Tensor:
        """Quantiles, which no layout changes."""
        return tensor.flatten().sort().values[:: max(1, tensor.numel() // 64)].int()

    def nearest(self, expected: torch.Tensor) -> torch.Tensor:
        """The tensor that is nearest to ``expected``, if it is within rounding; otherwise ``expected``."""
        profile, wide = self._profile(expected), expected.squeeze().int()
        corner = (slice(0, 8),) * wide.dim()
        best, least = expected, None
        for candidate, other in self._waiting[expected.dtype, expected.numel()]:
            if (profile - other).abs().max() > _OWN_ROUNDING:
                continue
            for layout in _layouts(candidate, expected.shape):
                if (layout[corner] - wide[corner]).abs().max() > _OWN_ROUNDING:
                    continue
                distance = (layout - wide).abs()
                if distance.max() <= _OWN_ROUNDING and (least is None or distance.sum() < least):
                    best, least = (
                        torch.empty_like(expected).copy_(layout.reshape(expected.shape)),
                        distance.sum(),
                    )
                if least == 0:
                    return expected
        return best


class _InStep(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, counterparts: _Counterparts) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._counterparts = counterparts

    def run_node(self, node: fx.Node) -> Any:
        value = super().run_node(node)
        if isinstance(value, fx.GraphModule):
            return lambda *operands: _InStep(value, self._counterparts).run(*operands)
        return self._counterparts.nearest(value) if is_quantize(node) else value

    def call_function(self, target: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        return call_with_control_flow(target, args, kwargs)


def run_in_step(module: fx.GraphModule, inputs: Sequence[Any], inner: Iterable[torch.Tensor]) -> Any:
    """The result of a quantized ``module``, given the ``inner`` tensors of its TOSA for the same inputs."""
    with torch.no_grad():
        return _InStep(module, _Counterparts(inner)).run(*inputs)
