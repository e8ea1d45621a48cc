"""Parameters learn behind views and arithmetic."""

import pytest
import torch
from torch import nn
from torch.nn import Conv1d, Conv2d

from tests.passes.training.checks import (
    IMAGE,
    SEQUENCE,
    VECTOR,
    Net,
    assert_learns_and_ships,
    assert_learns_as_in_float,
    slow,
)


def with_token(self, x):
    return torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.places[:5]


def low_rank(self, x):
    return nn.functional.linear(x, self.w.t() + self.a @ self.b, self.c.chunk(2)[1]) * self.gate.sigmoid()


def with_gain(self, x):
    return self.last(self.first(x) * self.gain.view(1, -1, 1, 1)) * self.direct


MODELS = {
    "gain": (
        lambda: Net(with_gain, first=Conv2d(4, 3, 1), last=Conv2d(3, 2, 1), gain=3, direct=(2, 1, 1)),
        IMAGE,
    ),
    "token": (lambda: Net(with_token, token=(1, 1, 6), places=(9, 6)), SEQUENCE),
    "low rank": (lambda: Net(low_rank, w=(4, 3), a=(3, 1), b=(1, 4), c=6, gate=()), VECTOR),
    "weight norm": (lambda: nn.utils.parametrizations.weight_norm(Conv1d(4, 3, 3)), SEQUENCE),
    "encoder": (lambda: nn.TransformerEncoderLayer(6, 2, 8, dropout=0.0, batch_first=True), SEQUENCE),
}


@pytest.mark.parametrize("name", MODELS)
def test_without_rounding_it_learns_as_the_float_model_does(name):
    assert_learns_as_in_float(*MODELS[name])


@pytest.mark.parametrize("name", ["token", *slow("gain", "weight norm")])
def test_every_parameter_learns_and_the_result_is_one_delegate(executor, name):
    assert_learns_and_ships(executor, *MODELS[name])
