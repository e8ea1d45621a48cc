"""Measures how large each channel of a float model's residual sums gets."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import fx

from arm_passes.passes.accuracy.residuals import PEAKS, Peaks, residual_sums


class _Measuring(fx.Interpreter):
    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module)
        self.sums = residual_sums(module.graph)
        self.channels: dict[fx.Node, torch.Tensor] = {}
        self.tokens: dict[fx.Node, list[torch.Tensor]] = defaultdict(list)

    def run_node(self, n: fx.Node) -> Any:
        result = super().run_node(n)
        if n in self.sums and result.numel():
            sizes = result.abs().flatten(0, -2)
            self.channels[n] = sizes.amax(0).maximum(self.channels.get(n, sizes[0]))
            self.tokens[n].append(sizes.amax(1))
        return result


def measure_channels(module: fx.GraphModule, samples: Iterable[Sequence[Any]]) -> None:
    """Gives the residual sums of ``module`` their ``Peaks``. It may write to the flat ``samples``."""
    measuring = _Measuring(module)
    for inputs in samples if measuring.sums else ():
        measuring.run(*inputs, enable_io_processing=False)
    for node, channels in measuring.channels.items():
        usual = float(torch.cat(measuring.tokens[node]).median())
        if usual > 0 and channels.isfinite().all():
            node.meta[PEAKS] = Peaks(channels, usual)
