import pytest
import torch
import torch.nn.functional as F

from tests.accuracy.checks import Of, prepared_operators, quantized, sqnr, tokens

EPS = 1e-2  # Large enough to show in the results.


def mean(x):
    return x.mean(-1, keepdim=True)


NORMS = {
    "layer": lambda m, x: F.layer_norm(x, (16,), m.w, m.w, EPS),
    "rms": lambda m, x: F.rms_norm(x, (16,), m.w, EPS),
    "group": lambda m, x: F.group_norm(x[0], 2, m.w, m.w, EPS),
    "cast": lambda m, x: m.w * (x * torch.rsqrt(mean(x.to(torch.float32).pow(2)) + EPS)),
    "weight first": lambda m, x: m.w * x / (EPS + mean(x * x)).sqrt(),
    "sum": lambda m, x: x * (x.square().sum(-1, keepdim=True) / 4 + EPS) ** -0.5,
    "by hand": lambda m, x: (x - (u := mean(x))) / torch.sqrt(mean((x - u) ** 2) + EPS),
    "variance": lambda m, x: (x - mean(x)) / torch.sqrt(x.var(-1, keepdim=True) + EPS),
}


def uneven(samples):
    for (x,) in samples:
        x[:, 0] *= 200
    return samples


@pytest.mark.parametrize("name", NORMS)
def test_each_spelling(name):
    operators = prepared_operators(Of(NORMS[name], w=torch.rand(16) + 0.5), uneven(tokens(2)))
    assert (operators["amax"], operators["rsqrt"]) == (1, 1)


def test_another_tensors_power_is_no_norm():
    module = Of(lambda m, x: x * torch.rsqrt(mean((x + 1) ** 2) + EPS))
    assert not prepared_operators(module, tokens(1))["amax"]


@pytest.mark.parametrize("name", ["layer", "rms"])
def test_a_large_token_does_not_drown_the_others(name):
    module = Of(NORMS[name], w=torch.ones(16))
    assert sqnr(quantized(module, uneven(tokens(8))), module, uneven(tokens(4, seed=1))) > 35
