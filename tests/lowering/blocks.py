"""Blocks of transformers, which several tests lower."""

import torch
import torch.nn.functional as F
from torch import nn

from tests.case_kinds import Tokens
from tests.corpus import Case, One, T, _one
from tests.harness import CAST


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


ATTENTION = [
    _one("attention_with_mask", _causal, (1, "t", 8), T, _three),
    Tokens(
        "attention_on_tokens",
        _embedded_attention,
        ((1, "t"),),
        T,
        vocab={0: 16},
        on_cpu=(CAST,),
        is_slow=True,
    ),
    WithPositions(
        "cached_attention",
        CachedAttention,
        ((1, "t", 8), ("t",)),
        {"t": (1, 8)},
        on_cpu=(CAST,),
        is_slow=True,
    ),
]
