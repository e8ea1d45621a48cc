import pytest
import torch
from torch import nn

from arm_passes.passes.accuracy import residuals
from tests.accuracy.checks import check_lowered, prepared_operators, quantized, sqnr, tokens


class Stream(nn.Module):
    """Its second layer makes one channel of a marked token ``outlier`` times the usual size."""

    def __init__(self, norm, outlier):
        super().__init__()
        torch.manual_seed(0)
        self.norm, self.layers = norm(32, elementwise_affine=False), nn.ModuleList()
        self.layers.extend(nn.Linear(32, 32) for _ in range(3))
        self.layers[1].weight.data[5, 0] = outlier

    def forward(self, x):
        first, second, third = self.layers
        y = x + first(x)
        y = y + second(x)
        y = y + third(self.norm(y))
        return self.norm(y + x)


def marked(samples):
    for (x,) in samples:
        x[..., 0] = 0
        x[:, 0, 0] = 1
    return samples


@pytest.mark.parametrize("norm", [pytest.param(nn.LayerNorm, marks=pytest.mark.slow), nn.RMSNorm])
def test_a_massive_channel(norm, monkeypatch):
    module, seen, unseen = Stream(norm, 3000), marked(tokens(8, 32)), marked(tokens(4, 32, seed=1))
    module.layers[1].weight.data[5, 1:] = 0
    prepared_operators(module, seen[:2])
    scaled = sqnr(quantized(module, seen), module, unseen)
    monkeypatch.setattr(residuals, "_LEAST_SPREAD", float("inf"))
    assert scaled > sqnr(quantized(module, seen), module, unseen) + 6


def test_an_even_stream_costs_nothing():
    samples = marked(tokens(2, 32))
    even, uneven = (prepared_operators(Stream(nn.RMSNorm, each), samples)["mul"] for each in (1, 3000))
    assert even < uneven


@pytest.mark.slow
def test_lowered(executor):
    samples = marked(tokens(4, 32))
    check_lowered(executor, quantized(Stream(nn.LayerNorm, 3000), samples), samples[:2])
