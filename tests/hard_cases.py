"""Programs that are easy to get wrong, or to leave on the CPU."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.linalg import vector_norm

from tests.corpus import BT, HW, IMAGE, SEQ, Case, One, T, Two, _layers, _one, _two

ROW, FROM_ONE = (1, "t", 4), {"t": (1, 16)}
SIGNAL, FRAMES = (1, 2, "t"), {"t": (12, 40)}


class Unbounded(Case):
    """Each dynamic axis is ``Dim.AUTO``, with no maximum."""

    def dynamic_shapes(self):
        return tuple({i: Dim.AUTO for i, e in enumerate(s) if not isinstance(e, int)} for s in self.shapes)


class Huge(Case):
    def dynamic_shapes(self):
        return ({1: Dim("t", min=4, max=10**12)},)


class Half(Case):
    """fp16 inputs close to ``shift``."""

    def inputs(self, sizes):
        return tuple(((x - self.shift) * 0.01 + self.shift).half() for x in super().inputs(sizes))


@dataclass(frozen=True)
class Tokens(Case):
    """Token ids in int64, as a tokenizer gives them."""

    def inputs(self, sizes):
        return tuple(x.long() if i in self.vocab else x for i, x in enumerate(super().inputs(sizes)))


class WithPositions(Case):
    """A second input holds the positions of the first one's tokens."""

    def inputs(self, sizes):
        return super().inputs(sizes)[0], torch.arange(sizes["t"])


class CachedAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.key = nn.Linear(8, 8)
        self.register_buffer("cache", torch.zeros(1, 16, 8))
        self.register_buffer("rotation", torch.randn(16, 8))

    def forward(self, x, positions):
        query = x * self.rotation[positions]
        self.cache[:, positions] = self.key(query)
        return query @ self.cache.transpose(1, 2) + x[..., :1]


def _attend(x, query, key, value, mask=None):
    heads = (layer(x).view(1, -1, 2, 4).transpose(1, 2) for layer in (query, key, value))
    return F.scaled_dot_product_attention(*heads, attn_mask=mask)


def _causal(x, *layers):
    index = torch.arange(x.shape[1])
    return _attend(x, *layers, mask=index[None] <= index[:, None])


def _three():
    return [nn.Linear(8, 8) for _ in range(3)]


def _embedded_attention():
    return One(lambda ids, table, *layers: _attend(table(ids), *layers), nn.Embedding(16, 8), *_three())


def _first_half(x):
    length = x.shape[1]
    return torch.where((torch.arange(length, dtype=torch.int32) < length / 2)[None, :, None], x, -x)


def _pyramid(x, first, second, head):
    fine = first(x).relu()
    merged = head(fine + F.interpolate(second(fine).relu(), size=fine.shape[-2:]))
    return F.interpolate(merged, size=x.shape[-2:], mode="bilinear")


def _global_pool():
    return One(lambda x: F.adaptive_avg_pool2d(x, 1))


def _positions(ids, words, places, project):
    return project(words(ids) + places(torch.arange(ids.shape[1]) + 2))


FAULTS = [
    _two("window_mean", lambda x, y: torch.cat([y, x], 1)[:, -3:].mean(1), ROW, (1, 1, 4), FROM_ONE),
    _one("first_eight", lambda x: x.flatten(1)[:, :8].tanh(), ROW, FROM_ONE),
    _one("tail_by_size", lambda x: x[:, x.shape[1] - 2 :].mean(1), ROW, FROM_ONE),
    _one("attention_with_mask", _causal, (1, "t", 8), T, _three),
    Tokens("attention_on_tokens", _embedded_attention, ((1, "t"),), T, vocab={0: 16}),
    _one("first_half", _first_half, SEQ, T),
    WithPositions("cached_attention", CachedAttention, ((1, "t", 8), ("t",)), {"t": (1, 8)}),
    _one(
        "scale_by_area", lambda x: x * (x.shape[2] * x.shape[3]) ** -0.5, IMAGE, {"h": (2, 16), "w": (2, 16)}
    ),
    Unbounded(
        "crop_to_other",
        lambda: Two(lambda x, y: x[:, : y.shape[1]] + y),
        ((1, "u", 4), ROW),
        {"t": (2, 12), "u": (2, 12)},
    ),
    _one("peak_normalize", lambda x: F.normalize(x, p=float("inf"), dim=1), SEQ, T),
    _one("clamp_between", lambda x: x.clamp(-x.sigmoid(), x.tanh().abs()), SEQ, T),
    _one("through_double", lambda x: (x.tanh().double() * 3).float() + x, SEQ, T),
    Tokens(
        "fill_columns",
        lambda: Two(lambda x, i: x.tanh().index_fill(1, i, 0.5)),
        (("b", 6), (2,)),
        {"b": (2, 8)},
        vocab={1: 6},
    ),
]
FLOAT_FAULTS = [
    Half("half_pool_count", _global_pool, ((1, 2, "h", "w"),), {"h": (8, 256), "w": (8, 256)}, shift=0.5),
    Half("half_pool_sum", _global_pool, ((1, 2, "h", "w"),), {"h": (8, 224), "w": (8, 224)}, shift=2.0),
    _one("shrink_signal", lambda x: F.interpolate(x, scale_factor=0.6), (1, 2, "t"), T),
    _one("log1p_negative", lambda x: torch.log1p(-x.sigmoid()), SEQ, T),
    _one("cast_truncates", lambda x: (x * 4.0).to(torch.int8), SEQ, T),
]

ON_THE_CPU = [
    _two("last_rows", lambda x, y: torch.cat([y, x], 1).tanh()[:, -x.shape[1] :], SEQ, (2, 3, 8), T),
    _one("second_half", lambda x: x[:, x.shape[1] // 2 :] * 2.0, (1, ("t", 2, 0), 4), T),
    _one("running_sum", lambda x: x.cumsum(1), SEQ, T),
    _one(
        "feature_pyramid",
        _pyramid,
        IMAGE,
        {"h": (16, 40), "w": (16, 40)},
        lambda: [nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, 2, 1), nn.Conv2d(8, 4, 1)],
    ),
    _one("resize_to_fixed", lambda x: F.interpolate(x, size=(12, 12), mode="bilinear"), IMAGE, HW),
    _one(
        "resize_corners",
        lambda x: F.interpolate(x, scale_factor=3, mode="bilinear", align_corners=True),
        IMAGE,
        HW,
    ),
    _layers("pool_to_three", lambda: [nn.AdaptiveAvgPool2d(3)], IMAGE, HW),
    _layers("dilated_max_pool", lambda: [nn.MaxPool2d(3, 2, 1, dilation=2)], IMAGE, HW, shift=-3.0),
    _layers(
        "same_even_kernel", lambda: [nn.Conv2d(3, 4, (6, 2), padding="same"), nn.ReLU()], IMAGE, HW, shift=1.5
    ),
    _layers(
        "analysis_synthesis",
        lambda: [nn.Conv1d(1, 6, 8, 4), nn.ConvTranspose1d(6, 1, 8, 4)],
        (1, 1, "t"),
        {"t": (16, 60)},
        shift=1.0,
    ),
    _one("rolled", lambda x: x.roll(2, 1) + x, SEQ, T),
    _one(
        "index_by_batch_and_time",
        lambda x: x[torch.arange(x.shape[0])[:, None], torch.arange(x.shape[1])[None]] * 2.0,
        ("b", "t"),
        BT,
    ),
    _one(
        "triangular_mask",
        lambda x: (x @ x.transpose(1, 2) + torch.full((x.shape[1],) * 2, -9.0).triu(1)).softmax(-1),
        SEQ,
        T,
    ),
    _one(
        "learned_positions",
        _positions,
        (1, "t"),
        T,
        lambda: [nn.Embedding(20, 6), nn.Embedding(64, 6), nn.Linear(6, 3)],
        vocab={0: 20},
    ),
    _layers("average_pool_1d", lambda: [nn.Conv1d(2, 4, 3), nn.Mish(), nn.AvgPool1d(2)], SIGNAL, FRAMES),
    _one(
        "statistics_pool",
        lambda x, c: torch.cat([c(x).mean(2), c(x).std(2)], 1),
        SIGNAL,
        FRAMES,
        lambda: [nn.Conv1d(2, 4, 3)],
    ),
    _layers("global_max_pool", lambda: [nn.Conv2d(3, 4, 3), nn.AdaptiveMaxPool2d(1)], IMAGE, HW),
]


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
    Huge("huge_maximum", lambda: One(lambda x: x[:, 1:].tanh() + x[:, :-1]), (ROW,), T),
]
FLOAT_WHOLE = [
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
