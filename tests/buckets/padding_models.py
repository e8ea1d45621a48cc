"""Small models that can be padded, and others in which padding leaks."""

import math

import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    """Calls ``function`` with its input, of shape [batch, time, 4], and its layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


class Masked(Net):
    """Also takes a mask of shape [batch, time], in which ``keep`` marks a position that counts."""

    def __init__(self, function, *layers, keep=True, drop=False):
        super().__init__(function, *layers)
        self.keep, self.drop = keep, drop

    def forward(self, x, mask):
        return self.function(x, mask, *self.layers)


class Total(nn.Module):
    def __init__(self, summary):
        super().__init__()
        self.summary = summary
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.total.add_(self.summary(x))
        return x + 1


class Triangle(nn.Module):
    def __init__(self, diagonal):
        super().__init__()
        self.register_buffer("allowed", torch.ones(32, 32).tril(diagonal))

    def forward(self, x):
        n = x.shape[1]
        return (x @ x.mT).masked_fill(self.allowed[:n, :n] == 0, -math.inf).softmax(-1) @ x


def linear():
    return nn.Linear(4, 4)


def conv(*args, **kwargs):
    return nn.Conv1d(4, 4, *args, **kwargs)


def attend(x, allowed, fill=-math.inf):
    return (x @ x.mT / 2).masked_fill(~allowed, fill).softmax(-1) @ x


def attend_twice(x, allowed, layer):
    return attend(attend(layer(x), allowed), allowed)


def own_softmax(x, mask, layer):
    scores = layer(x) @ x.mT + (1 - mask[:, None]) * -1e4
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return weights / weights.sum(-1, keepdim=True) @ layer(x)


def sdpa(x, **options):
    heads = x.unflatten(2, (2, 2)).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads, heads, **options).transpose(1, 2).flatten(2)


def masked_mean(x, mask, layer):
    return (layer(x) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1e-9)


def multihead():
    return nn.MultiheadAttention(4, 2, batch_first=True)


def encoder():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


FLOATS, ADDED = {"keep": 1.0, "drop": 0.0}, {"keep": 0.0, "drop": -1e4}
INVERTED = {"keep": False, "drop": True}

SAFE = {
    "strided": lambda: Net(lambda x, a, b: b(a(x.mT).relu()), conv(2, 2), conv(2)),
    "frames": lambda: Net(lambda x, a: a(x).unfold(1, 4, 2).mean(-1), linear()),
    "same_padding_first": lambda: Net(lambda x, a: a(x.mT), conv(3, padding=1)),
    "causal": lambda: Net(lambda x, a, b: b(F.pad(a(x).mT, (4, 0))), linear(), conv(3, dilation=2)),
    "chomped": lambda: Net(lambda x, a, b: b(a(x).mT).relu()[..., :-2], linear(), conv(3, padding=2)),
    "replicated": lambda: Net(lambda x, a: a(F.pad(x.mT, (2, 0), mode="replicate")), conv(3)),
    "down_and_up": lambda: Net(lambda x, a, b: b(a(x.mT)), conv(2, 2), nn.ConvTranspose1d(4, 4, 2, 2)),
    "upsampled": lambda: Net(lambda x: F.interpolate(F.avg_pool1d(x.mT + 1, 2), scale_factor=2)),
    "per_token": lambda: Net(lambda x, a, b: b(F.gelu(a(x))).softmax(-1), linear(), nn.LayerNorm(4)),
    "batch_norm": lambda: Net(lambda x, a: F.glu(a(x.mT), 1).cumsum(2), nn.BatchNorm1d(4)),
    "positions": lambda: Net(lambda x, a: (x + a(torch.arange(x.shape[1])))[:, 1:], nn.Embedding(32, 4)),
    "first": lambda: Net(lambda x, a: (a(x)[:, 0], x.sum(1), x.relu().amax(1)), linear()),
    "causal_attention": lambda: Net(lambda x, a: sdpa(sdpa(a(x), is_causal=True), is_causal=True), linear()),
    "stored_triangle": lambda: Net(lambda x, a, b: b(b(a(x))), linear(), Triangle(0)),
    "sum_in_state": lambda: Total(lambda x: x.sum((0, 1))),
    "attention": lambda: Masked(lambda x, m, a: attend_twice(x, m[:, None], a), linear()),
    "own_softmax": lambda: Masked(own_softmax, linear(), **FLOATS),
    "sdpa": lambda: Masked(lambda x, m, a: sdpa(a(x), attn_mask=m[:, None, None]), linear()),
    "multihead": lambda: Masked(lambda x, m, a: a(x, x, x, key_padding_mask=m), multihead(), **INVERTED),
    "encoder": lambda: Masked(lambda x, m, a: a(x, src_key_padding_mask=m), encoder(), **INVERTED),
    "added_mask": lambda: Masked(lambda x, m: (x @ x.mT + m[:, None]).softmax(-1) @ x, **ADDED),
    "masked_mean": lambda: Masked(masked_mean, linear(), **FLOATS),
    "masked_max": lambda: Masked(lambda x, m, a: a(x).masked_fill(~m[..., None], -1e9).amax(1), linear()),
    "masked_conv": lambda: Masked(
        lambda x, m, a, b: b((a(x) * m[..., None]).mT), linear(), conv(3, padding=1)
    ),
}

# Each with the operator that the reason must name.
LEAKING = {
    "mean": ("mean", lambda: Net(lambda x: x.mean(1))),
    "maximum": ("amax", lambda: Net(lambda x, a: a(x).relu().amax(1), linear())),
    "sum_after_bias": ("sum", lambda: Net(lambda x, a: a(x).sum(1), linear())),
    "flip": ("flip", lambda: Net(lambda x: x.flip(1))),
    "same_padding": ("convolution", lambda: Net(lambda x, a, b: b(a(x).mT), linear(), conv(3, padding=1))),
    "short_chomp": ("convolution", lambda: Net(lambda x, a: a(x.mT + 1)[..., :-1], conv(3, padding=2))),
    "ceil_pool": ("avg_pool2d", lambda: Net(lambda x: F.avg_pool1d(x.mT, 2, ceil_mode=True))),
    "reflected": ("reflection_pad1d", lambda: Net(lambda x: F.pad(x.mT, (1, 1), mode="reflect"))),
    "last": ("select", lambda: Net(lambda x: x[:, -1])),
    "last_two": ("slice", lambda: Net(lambda x: x[:, -2:])),
    "size": ("div", lambda: Net(lambda x: x / x.shape[1])),
    "appended": ("cat", lambda: Net(lambda x: torch.cat([x, x[:, :1]], 1))),
    "interleaved": ("view", lambda: Net(lambda x: x.mT.flatten(1))),
    "unknown": ("_fft_r2c", lambda: Net(lambda x: torch.fft.rfft(x, dim=1).abs())),
    "softmax": ("_softmax", lambda: Net(lambda x: x.softmax(1))),
    "looks_ahead": ("_softmax", lambda: Triangle(1)),
    "state": ("amax", lambda: Total(lambda x: x.amax((0, 1)))),
    "weak_mask": ("_softmax", lambda: Masked(lambda x, m: attend(x, m[:, None], -5.0))),
    "masked_queries": ("_softmax", lambda: Masked(lambda x, m: attend(x, m[..., None], -1e9))),
    "masked_once": ("mean", lambda: Masked(lambda x, m: attend(x, m[:, None]).mean(1))),
    "nan_rows": (
        "softmax|bmm",
        lambda: Masked(lambda x, m, a: attend_twice(x, m[:, None] & m[..., None], a), linear()),
    ),
    "nan_times_zero": (
        "sum",
        lambda: Masked(lambda x, m: (x / x.norm(dim=2, keepdim=True) * m[..., None]).sum(1)),
    ),
}
