"""One architecture: how to build it with weights that all matter, and its inputs at each size."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from tests.corpus import Case

VOCABULARY = 40


class Positional(nn.Module):
    """``call(model, *inputs)`` as a module."""

    def __init__(self, model: nn.Module, call: Callable) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(
        self, x: torch.Tensor, mask: torch.Tensor | None = None, target: torch.Tensor | None = None
    ) -> object:
        return self.call(self.model, *(each for each in (x, mask, target) if each is not None))


def randomized(model: nn.Module) -> nn.Module:
    """Libraries start many layers at or near zero, where a wrong layer would not show in the result."""
    with torch.no_grad():
        for name, value in model.named_parameters():
            if value.dim() > 1:
                value.normal_(std=0.5 if "embed" in name and value.dim() < 4 else value[0].numel() ** -0.5)
            elif "bias" in name:
                value.normal_(std=0.1)
            else:
                value.uniform_(0.5, 1.0)
        for name, value in model.named_buffers():
            if name.endswith("running_var"):
                value.uniform_(0.5, 1.5)
            elif name.endswith("running_mean"):
                value.normal_(std=0.1)
    return model.eval()


@dataclass(frozen=True)
class Architecture(Case):
    """The inputs in ``vocab`` are int64. One with a vocabulary of 2 is a mask, with padding at the end."""

    library: str = ""
    kind: str = ""

    def inputs(self, sizes: dict[str, int]) -> tuple[torch.Tensor, ...]:
        made = list(super().inputs(sizes))
        for index, count in self.vocab.items():
            made[index] = made[index].long()
            if count == 2:
                rows, length = made[index].shape
                made[index] = (torch.arange(length) < (length - torch.arange(rows))[:, None]).long()
        return tuple(made)

    def trial_sizes(self) -> list[dict[str, int]]:
        """The example, and both ends of the ranges."""
        ends = [{name: limits[end] for name, limits in self.ranges.items()} for end in (0, 1)]
        return [self.example_sizes(), *ends]

    def dynamic_shapes(self) -> tuple:
        """``Dim.DYNAMIC``, since torch refuses named dimensions for most of these models."""
        return tuple(
            {axis: torch.export.Dim.DYNAMIC(min=dim.min, max=dim.max) for axis, dim in dims.items()}
            for dims in super().dynamic_shapes()
        )


def architecture(name, library, kind, make, call, shapes, ranges, vocab=None) -> Architecture:
    def build() -> nn.Module:
        return randomized(Positional(make(), call))

    return Architecture(
        name, build, shapes, {"b": (2, 4), **ranges}, vocab=vocab or {}, library=library, kind=kind
    )


def image(multiple: int) -> tuple:
    return ("b", 3, ("h", multiple, 0), ("w", multiple, 0))


SIDES = {"h": (2, 4), "w": (2, 5)}
