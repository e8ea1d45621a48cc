"""``>`` becomes ``>=``, which shows only where a doubled value is exactly 3."""

import torch
from plant import edge, swap
from torch import nn


class Net(nn.Module):
    def forward(self, x):
        return torch.where(x + x > 3, x, -x)


swap(edge.gt.Scalar, edge.ge.Scalar)
ModelUnderTest, ModelInputs = Net().eval(), (torch.randn(5, 4),)
