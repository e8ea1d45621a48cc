"""Programs that are easy to get wrong, or to leave on the CPU."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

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
