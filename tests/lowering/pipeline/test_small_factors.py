"""Constant factors below the smallest step of Arm's observers."""

import torch

from tests.assumptions.probe import Probe, check, each_probe

PIXELS = torch.linspace(0, 1, 224 * 224).view(1, -1)


@each_probe(
    {"image": ("int8 int16", Probe(lambda x: (x.mean(1), x.var(1), x.sum(1) / 50_176), PIXELS))},
    slow=["int16"],
)
def test_one_over_a_large_count(executor, quick_observers, probe, kind, on_cpu):
    check(executor, probe, kind, on_cpu)
