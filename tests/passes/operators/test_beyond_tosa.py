"""Uses of an operator that TOSA's own form of it does not take."""

import torch
import torch.nn.functional as F
from torch import nn

from tests.passes.matrix import IMAGE, SQUARE, case, check_one_delegate, in_every_mode


def put(x):
    y = x.clone()
    y[torch.tensor([[3], [0]]), torch.tensor([[4, 0, 2]])] = x[:2, :3] * 2
    return y


def put_columns(x):
    y = x.clone()
    y[:, torch.tensor([[3, 1], [0, 4]])] = x[:, :4].view(-1, 2, 2) * 2
    return y


def deconvolution(name, *window, **options):
    layers = lambda: [nn.ConvTranspose2d(3, 2, *window, **options)]  # noqa: E731
    return case(name, lambda x, layer: layer(x), IMAGE, ranges=SQUARE, layers=layers)


@in_every_mode(
    deconvolution("dilated_deconv", 3, 2, 1, 1, dilation=2),
    deconvolution("dilated_past_its_stride", (2, 3), 1, 1, (2, 0), dilation=(3, 1)),
    case(
        "sixteenth", lambda x: F.interpolate(x, scale_factor=1 / 16), ("b", 2, 32, 48), ranges={"b": (2, 4)}
    ),
    case("put_broadcast_indices", put, ("t", 5)),
    case("put_columns", put_columns, ("t", 5)),
    quick=["dilated_deconv-float", "sixteenth-float", "put_broadcast_indices-float"],
)
def test_one_delegate(executor, case, target, static):
    check_one_delegate(executor, case, target, static)
