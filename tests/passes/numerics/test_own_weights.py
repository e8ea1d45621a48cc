"""A scale after a convolution whose weight has other readers."""

import torch
from torch import nn

from arm_passes.passes.numerics.own_weights import OwnWeightsPass
from tests import harness
from tests.corpus import HW, IMAGE, Case, _one
from tests.passes.checks import (
    TARGETS_AND_SHAPES,
    check_alone,
    check_whole,
)


def tied():
    first, second = nn.Conv2d(3, 4, 3), nn.Conv2d(3, 4, 3)
    second.weight = first.weight
    return first, second


@TARGETS_AND_SHAPES
def test_each_use_of_a_weight_keeps_its_scale(executor, target, static):
    case = _one("", lambda x, a, b: (a(x) * 2.0, a(x.tanh()) * -3.0, b(x) * 0.5), IMAGE, HW, tied)
    check_whole(executor, case, target, static)


class Fading(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)
        self.register_buffer("gain", torch.full((1, 4, 1, 1), 2.0))

    def forward(self, x):
        y = self.conv(x) * self.gain
        self.gain.copy_(self.gain * 0.9)
        return y


def test_a_scale_that_the_model_updates_is_not_folded(executor):
    harness.check(executor, Case("", Fading, (IMAGE,), HW), harness.INT8)


def test_alone():
    check_alone(OwnWeightsPass, _one("", lambda x, a, b: (a(x) * 2.0, b(x) * 0.5), IMAGE, HW, tied))
