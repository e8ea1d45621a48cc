"""A batch norm trains as in float, and ships inside the delegate."""

import pytest
from torch import nn
from torch.nn import BatchNorm1d, BatchNorm2d, Conv1d, Conv2d, Sequential

from tests.passes.training.checks import (
    IMAGE,
    SEQUENCE,
    VECTOR,
    Net,
    assert_learns_and_ships,
    assert_learns_as_in_float,
    block,
    slow,
)

MODELS = {
    "conv2d": (lambda: block(eps=0.1, momentum=0.3), IMAGE),
    "conv1d": (
        lambda: Sequential(
            Conv1d(4, 4, 3, bias=False),
            BatchNorm1d(4),
            Conv1d(4, 4, 3, groups=4),
            BatchNorm1d(4, affine=False),
        ),
        SEQUENCE,
    ),
    "transposed": (lambda: Sequential(nn.ConvTranspose2d(4, 6, 2, groups=2), BatchNorm2d(6)), IMAGE),
    "linear": (lambda: Sequential(nn.Linear(4, 5, bias=False), BatchNorm1d(5), nn.ReLU()), VECTOR),
    "two readers": (
        lambda: Net(lambda m, x: m.norm(y := m.conv(x)) + y, conv=Conv2d(4, 3, 1), norm=BatchNorm2d(3)),
        IMAGE,
    ),
    "used twice": (lambda: Net(lambda m, x: m.block(m.block(x)), block=block()), IMAGE),
    "frozen": (lambda: block().eval(), IMAGE),
}


@pytest.mark.parametrize("name", MODELS)
def test_without_rounding_it_learns_as_the_float_model_does(name):
    assert_learns_as_in_float(*MODELS[name])


@pytest.mark.parametrize("name", ["conv1d", *slow("conv2d", "transposed", "linear", "two readers")])
def test_every_parameter_learns_and_the_result_is_one_delegate(executor, name):
    assert_learns_and_ships(executor, *MODELS[name])
