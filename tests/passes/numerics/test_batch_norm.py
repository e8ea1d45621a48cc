"""Float batch norms that stock fuses wrongly."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from arm_passes.passes.numerics.batch_norm import DecomposeBatchNormPass
from tests import harness
from tests.corpus import HW, IMAGE, _layers, _one
from tests.harness import FLOAT
from tests.passes.checks import check_alone, check_declined_alone, each_case


def norm(channels=4, **options):
    layer = nn.BatchNorm2d(channels, **options)
    for each in (layer.running_mean, layer.running_var, *layer.parameters()):
        each.data.uniform_(0.3, 3)
    return layer


def frozen(layer):
    """The layer with buffers for parameters."""
    for name, value in list(layer.named_parameters()):
        delattr(layer, name)
        layer.register_buffer(name, value.detach())
    return layer


def two_norms(x, conv, fine, coarse):
    return fine(conv(x)), coarse(conv(F.avg_pool2d(x, 2)))


def read_before_norm(x, conv, layer):
    y = conv(x)
    return torch.cat([layer(y) + y, layer(conv(x * 2))], 1)


@pytest.mark.parametrize("static", [False, pytest.param(True, marks=pytest.mark.slow)])
@each_case(
    _one("two_norms", two_norms, IMAGE, HW, lambda: [nn.Conv2d(3, 4, 3), norm(), norm()]),
    _one("read_before_norm", read_before_norm, IMAGE, HW, lambda: [nn.Conv2d(3, 4, 3, bias=False), norm()]),
    _layers("buffers", lambda: [frozen(nn.Conv2d(3, 4, 3)), norm(), nn.ReLU(), frozen(norm())], IMAGE, HW),
    _layers("transposed", lambda: [nn.ConvTranspose2d(3, 3, 3, 2), norm(3, affine=False)], IMAGE, HW),
    _layers("grouped", lambda: [nn.ConvTranspose2d(4, 6, 3, 2, groups=2), norm(6)], (1, 4, "h", "w"), HW),
)
def test_batch_norm(lowered, case, static):
    lowered(DecomposeBatchNormPass, case, FLOAT, static)


def test_alone():
    check_alone(DecomposeBatchNormPass, _layers("", lambda: [frozen(norm(3))], IMAGE, HW))


def test_a_norm_of_a_norm(lowered):
    lowered(DecomposeBatchNormPass, _layers("", lambda: [norm(3), norm(3)], IMAGE, HW), FLOAT, static=True)


def test_a_use_of_the_saved_statistics_is_declined():
    def statistics(x, layer):
        operator = torch.ops.aten._native_batch_norm_legit_no_training
        return operator(x, None, None, layer.running_mean, layer.running_var, 0.1, 1e-5)

    case = _one("", statistics, IMAGE, HW, lambda: [norm(3)])
    check_declined_alone("its saved statistics are used", DecomposeBatchNormPass, case)


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("scale", [lambda y, layer: layer(y), lambda y, _: y * 4.0], ids=["norm", "factor"])
def test_a_scale_is_not_folded_into_weights_that_meet_the_lowest_float(executor, scale, static):
    def layers():
        conv, layer = nn.Conv2d(3, 1, 1), nn.BatchNorm2d(1)
        conv.weight.data = torch.tensor([0.5, -0.5, -0.125]).view(1, 3, 1, 1)
        layer.weight.data.fill_(4.0)
        return [conv, layer]

    def filled(x, conv, layer):
        return F.relu6(scale(conv(x.masked_fill(x[:, :1] > 0, torch.finfo().min)), layer))

    harness.check_delegated(executor, _one("", filled, IMAGE, HW, layers), FLOAT, static)
