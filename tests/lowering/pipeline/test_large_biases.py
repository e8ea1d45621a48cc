"""A bias of more than 2**31 times the product of its layer's steps."""

import torch
import torch.nn.functional as F

from tests.assumptions.probe import SQUARE, Probe, check, each_probe

LAYER = Probe(
    lambda m, x: F.linear(x * 0.01, m.weight, m.bias),
    SQUARE,
    weight=torch.linspace(-0.01, 0.01, 16).view(SQUARE),
    bias=torch.tensor([300.0, -200, 1, 0]),
)


@each_probe({"linear": ("int8 int16", LAYER)}, slow=["int16"])
def test_it_is_not_clipped(executor, quick_observers, probe, kind, on_cpu):
    check(executor, probe, kind, on_cpu)
