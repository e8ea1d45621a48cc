"""Programs with writes, state, layouts and rarer operators, each of which must become one delegate."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.linalg import vector_norm

from tests.corpus import HW, IMAGE, SEQ, Case, One, T, _layers, _one, _two
from tests.hard_cases import FRAMES, ROW, SIGNAL, Half, Huge, Unbounded


class Counter(nn.Module):
    """Updates one buffer in place and one by copy, and reads both."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(2, 2, 3)
        self.register_buffer("tail", torch.zeros(1, 2, 2))
        self.register_buffer("total", torch.full((1, 2), 0.125))

    def forward(self, x):
        frames = torch.cat([self.tail, x], 2)
        self.tail.copy_(frames[:, :, -2:])
        self.total.mul_(0.9).add_(self.conv(frames).relu().mean(2))
        return self.total * 1.5


def _written(x):
    y = x.tanh()
    y[:, 1:3] = 0.5
    y[0, :, ::2] += x[1, :, 1::2]
    y.transpose(0, 2)[3].mul_(2.0)
    return y


def _nested_cond(x):
    def inner(x):
        return torch.cond(x[0, 0, 0] > 0, lambda x: x.tanh() * 2.0, lambda x: x.sigmoid() + x, (x,))

    return torch.cond(x[0, 0, 1] > 0, inner, lambda x: x * 0.5 - 1.0, (x,))


def _gather_signed(x, i):
    return x.tanh()[:, i - 3]


class ChannelsLast(Case):
    def inputs(self, sizes):
        return tuple(x.contiguous(memory_format=torch.channels_last) for x in super().inputs(sizes))


def _conv_relu():
    return One(lambda x, conv: conv(x).relu(), nn.Conv2d(16, 4, 3, padding=1))


WHOLE = [
    _one("written_in_place", _written, SEQ, T),
    Case("streaming", Counter, (SIGNAL,), FRAMES),
    _layers("grouped_transposed", lambda: [nn.ConvTranspose2d(4, 6, 3, 2, groups=2)], (1, 4, "h", "w"), HW),
    ChannelsLast("channels_last", _conv_relu, ((1, 16, "h", "w"),), HW),
    _two("negative_indices", _gather_signed, SEQ, (5,), T, vocab={1: 6}),
    _one("logit_crossed", lambda x: x.sigmoid().logit(0.7) + x, SEQ, T),
    _one("scattered_row", lambda x: x.select_scatter(x[:, 0].tanh(), 1, -1) * 2.0, SEQ, T),
    _one("narrowed", lambda x: x.narrow(1, 1, x.shape[1] - 2) * 2.0, SEQ, T),
    _one("lower_triangle", lambda x: (x @ x.mT).tril(-1), SEQ, T),
    _one("adaptive_maximum", lambda x: F.adaptive_max_pool2d(x.tanh(), (3, 5)), IMAGE, HW),
    _one("nearest_to_fixed", lambda x: F.interpolate(x.tanh(), size=(46, 7)), IMAGE, HW),
    _one("nearest_by_fraction", lambda x: F.interpolate(x.tanh(), scale_factor=(0.6, 1.7)), IMAGE, HW),
    _one(
        "bilinear_by_fraction",
        lambda x: F.interpolate(x.tanh(), scale_factor=1.3, mode="bilinear"),
        IMAGE,
        HW,
    ),
    _one("filled_like", lambda x: x + torch.ones_like(x).cumsum(1) / x.shape[1], SEQ, T),
    _one("scalar_arithmetic", lambda x: 3.0 - (x.amax() + 1.0) * 0.5 / 4.0, SEQ, T),
    _one("scaled_difference", lambda x: torch.rsub(x, 1.0, alpha=3.0), SEQ, T),
    _one("count_of_nonzeros", lambda x: vector_norm(x.sign().relu(), 0, 1, dtype=torch.float32), SEQ, T),
    _one("count_in_float", lambda x: (x.sign() > 0.5).sum(1, dtype=torch.float32), SEQ, T),
    _one("least_magnitude", lambda x: vector_norm(x.abs() + 1.0, -torch.inf, 1), SEQ, T),
    _one("pooled_features", lambda x: F.max_pool1d(x.tanh(), 3, 2, 1), ("b", 4, 9), {"b": (2, 8)}),
    Unbounded("rolled_past_the_minimum", lambda: One(lambda x: x.tanh().roll((3, -5), (1, 1))), (ROW,), T),
    _two("slope_for_each_position", F.prelu, SEQ, ("t",), T),
    _one("negated_maximum", lambda x: -F.max_pool2d(x, 4, 1), IMAGE, HW),
    _one("sum_of_one", lambda x: x.tanh().cumsum(0), ROW, T),
    _one("size_alone", lambda x: torch.scalar_tensor(x.shape[1] - 1), SEQ, T),
    _one("flat_attention", lambda x: F.scaled_dot_product_attention(x, x.tanh(), x).flatten(), SEQ, T),
    Unbounded(
        "halves", lambda: One(lambda x: x.tanh().unflatten(2, (2, -1))), ((1, 2, ("h", 2, 0), "w"),), HW
    ),
    Huge("huge_maximum", lambda: One(lambda x: x[:, 1:].tanh() + x[:, :-1]), (ROW,), T),
]
FLOAT_WHOLE = [
    _one("centered", lambda x: torch.fft.fftshift(x.tanh()) + torch.fft.ifftshift(x, 1), SEQ, T),
    _one(
        "inverse_functions",
        lambda x: x.tanh().asin() + x.tanh().acos() * (x * 50.0).asinh() + x.expm1(),
        SEQ,
        T,
    ),
    _one(
        "signed_powers",
        lambda x: (x.abs() * -1.0 - 0.5) ** (x * 2.0).round().clamp(-2, 3) + (x - 9.0) ** -2,
        SEQ,
        T,
    ),
    _one("whole_quotients", lambda x: (x.round() * 41.0) // 41.0 + (x.round() * 47.0) % 47.0, SEQ, T),
    _one(
        "cross_entropy",
        lambda x: F.binary_cross_entropy(x.sigmoid(), x.cos().abs(), reduction="none"),
        SEQ,
        T,
    ),
    Half(
        "half_group_norm",
        lambda: One(lambda x: F.group_norm(x * 1.0, 1)),
        ((1, 2, "h", "w"),),
        {"h": (8, 224), "w": (8, 224)},
    ),
]
WITH_BRANCHES = [_one("nested_cond", _nested_cond, SEQ, T)]
