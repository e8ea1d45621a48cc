"""The layers and functions that lines of a generated graph call, beside torch's own."""

import torch
import torch.nn.functional as F
from torch import nn


class Attend(nn.Module):
    def __init__(self, width, mask):
        super().__init__()
        self.parts, self.mask = nn.ModuleList(nn.Linear(width, 4) for _ in range(3)), mask

    def forward(self, x):
        index = torch.arange(x.shape[-2])
        mask = index[None] <= index[:, None] + 1 if self.mask == "band" else None
        return F.scaled_dot_product_attention(
            *(f(x) for f in self.parts), mask, is_causal=self.mask == "causal"
        )


class Remember(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.full((1,), 0.25))

    def forward(self, x):
        y = x + self.level
        self.level.mul_(0.5).add_(x.flatten().amax(0, True))
        return y


def write(x, axis, start):
    y = x.clone()
    y.narrow(axis, start, 1).mul_(-0.5)
    return y


def places(x, axis):
    """The positions along an axis, in int64, shaped to broadcast."""
    return torch.arange(x.shape[axis]).view([-1 if each == axis else 1 for each in range(x.dim())])


NAMESPACE = {"torch": torch, "F": F, "nn": nn} | {
    each.__name__: each for each in (Attend, Remember, write, places)
}
