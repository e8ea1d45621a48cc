"""What our quantizer converts can be exported with the named dimensions that the float model takes."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests import harness
from tests.corpus import _layers, _one

WAVE, LENGTHS = (1, 2, "t"), {"t": (12, 40)}


def _after_stride(name, function, layers=lambda: ()):
    """``function`` of a tensor whose length is a quotient, about which torch can prove little."""
    return _one(
        name,
        lambda x, conv, *rest: function(conv(x), *rest),
        WAVE,
        LENGTHS,
        lambda: [nn.Conv1d(2, 4, 3, 2), *layers()],
    )


def _written(index, value=lambda part: part * 2):
    def function(x):
        y = x.tanh()
        y[index] = value(x[index])
        return y

    return function


def _attend(x, **options):
    heads = x.transpose(1, 2).unsqueeze(1)
    return F.scaled_dot_product_attention(heads, heads, heads, **options)


LOWERED = [
    _layers(
        "analysis_synthesis",
        lambda: [nn.Conv1d(2, 6, 8, 4), nn.ConvTranspose1d(6, 1, 8, 4)],
        WAVE,
        {"t": (16, 60)},
    ),
    _layers("average_pool", lambda: [nn.Conv1d(2, 4, 3), nn.Mish(), nn.AvgPool1d(2)], WAVE, LENGTHS),
]
EXPORTED = [
    _after_stride("padded_pool", lambda x: F.avg_pool1d(x, 3, 2, 1)),
    _after_stride("unbatched_pool", lambda x: F.avg_pool1d(x[0], 2)),
    _after_stride("adaptive_pool", lambda x: F.adaptive_avg_pool1d(x, 1)),
    _after_stride(
        "grouped_deconv", lambda x, up: up(x), lambda: [nn.ConvTranspose1d(4, 6, 4, 2, 1, groups=2)]
    ),
    _after_stride("same_padding", lambda x, conv: conv(x), lambda: [nn.Conv1d(4, 4, 2, padding="same")]),
    _after_stride("triangle", lambda x: x.tril()),
    _after_stride("square_triangle", lambda x: (x.mT @ x).triu(1)),
    _after_stride("causal_attention", lambda x: _attend(x, is_causal=True)),
    _after_stride("masked_attention", lambda x: _attend(x, attn_mask=x[0, :1] > 0)),
    _after_stride("masked_softmax", lambda x: x.masked_fill(x[:, :1] > 9, -torch.inf).softmax(-1)),
    _after_stride("view_as", lambda x: x.tanh().view_as(x)),
    _after_stride("expand_as", lambda x: x[:, :1].expand_as(x) + x),
    _after_stride("narrow", lambda x: x.narrow(2, 1, x.shape[2] - 2)),
    _after_stride("deviation", lambda x: x.std(-1, keepdim=True) + x),
    _after_stride("write_front", _written((..., slice(0, 2)))),
    _after_stride("write_back", _written((..., slice(-2, None)))),
    _after_stride("write_channel", _written((slice(None), 1))),
    _after_stride("write_position", _written((..., 1))),
    *(
        _one(name, _written((slice(None), index), *value), (2, "t", 3), {"t": (4, 12)})
        for name, index, *value in [
            ("one_left_behind", slice(1, 3)),
            ("one_left_before", slice(-3, None)),
            ("one_left_by_position", 2),
            ("last_position", -1),
            ("filled", slice(0, 3), lambda _: 0.5),
        ]
    ),
]


@pytest.mark.parametrize("case", LOWERED, ids=lambda case: case.name)
def test_lowered(executor, quick_observers, case):
    harness.export(case, case.build().eval())
    assert harness.check(executor, case, harness.INT8).cpu_targets == []


@pytest.mark.slow
@pytest.mark.parametrize("case", EXPORTED, ids=lambda case: case.name)
def test_exported(quick_observers, case):
    harness.export(case, case.build().eval())
    harness.prepare(case, harness.INT8, least_sqnr=None)
