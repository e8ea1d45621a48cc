"""Float batch norms that stock fuses wrongly."""

import torch
import torch.nn.functional as F
from torch import nn

from tests.corpus import HW, IMAGE, _layers, _one
from tests.passes.checks import STATIC_AND_DYNAMIC, check_whole, each_case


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


@STATIC_AND_DYNAMIC
@each_case(
    _one("two_norms", two_norms, IMAGE, HW, lambda: [nn.Conv2d(3, 4, 3), norm(), norm()]),
    _one("read_before_norm", read_before_norm, IMAGE, HW, lambda: [nn.Conv2d(3, 4, 3, bias=False), norm()]),
    _layers("buffers", lambda: [frozen(nn.Conv2d(3, 4, 3)), norm(), nn.ReLU(), frozen(norm())], IMAGE, HW),
    _layers("transposed", lambda: [nn.ConvTranspose2d(3, 3, 3, 2), norm(3, affine=False)], IMAGE, HW),
    _layers("grouped", lambda: [nn.ConvTranspose2d(4, 6, 3, 2, groups=2), norm(6)], (1, 4, "h", "w"), HW),
)
def test_batch_norm(executor, case, static):
    check_whole(executor, case, static=static)
