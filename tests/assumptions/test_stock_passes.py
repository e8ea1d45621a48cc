"""Programs that break what a stock pass assumes. docs/assumptions.md lists the assumptions.

Those that needed a pass of ours are in that pass's test file. `make test-assumptions` runs these.
"""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.assumptions.probe import SQUARE, Probe, check, each_probe, integers

BOTH = "float int8"


def _dead_channels():
    layer = nn.Linear(4, 4).requires_grad_(False)
    layer.weight[0] *= 1e-7
    layer.weight[1] = 0
    layer.bias[:2] = 2
    return layer


def _one_constant_at_two_scales(x):
    counts, fill = torch.arange(4.0), torch.full_like(x, 0.7)
    return x * counts, torch.cat([counts, x[0] * 5]), x * fill, torch.cat([fill, x * 5])


def _functions_of_constants(x):
    ramp = torch.linspace(-2, 2, 4)
    return x * ramp.clamp(-1, 1), x + ramp.relu(), x + F.elu(ramp, 2.0), x * ramp.softmax(0), x - ramp.neg()


def _constant_indices(x):
    picks = torch.arange(1, 3, dtype=torch.int32)
    return (
        x.index_select(0, picks),
        x[picks],
        x.index_put((picks,), x[:2] * 2),
        x.slice_scatter(x[:2], 0, 0, 4, 2),
    )


FOLDS = {
    "constant_at_two_scales": ("int8", Probe(_one_constant_at_two_scales, SQUARE)),
    "functions_of_constants": (BOTH, Probe(_functions_of_constants, SQUARE)),
    "constant_indices": ("int8", Probe(_constant_indices, SQUARE)),
    "scalar_buffer": (BOTH, Probe(lambda m, x: x * m.gain, SQUARE, gain=torch.tensor(0.3))),
    "scale_of_higher_rank": (
        "float",
        Probe(
            lambda m, x: m.conv(x) * m.gain,
            (1, 2, 4),
            conv=lambda: nn.Conv1d(2, 2, 3),
            gain=torch.full((1, 1, 1, 1), 2.0),
        ),
    ),
    "equal_numbers": ("float", Probe(lambda x: (1 / (x * 0.0), 1 / (x * -0.0)), torch.ones(2))),
    "disjoint_clamps": (BOTH, Probe(lambda x: x.clamp(-1, 0).clamp(0.5, 1), SQUARE)),
    "one_tensor_twice_before_a_conv": (
        BOTH,
        Probe(
            lambda m, a, b: m.conv(torch.cat([a, b, a], 1)),
            (1, 2, 1, 1),
            (1, 2, 1, 1),
            conv=lambda: nn.Conv2d(6, 2, 1),
        ),
    ),
}
SCALES = {
    "dead_channels": ("int8 int16", Probe(lambda m, x: m.linear(x * 0.1), SQUARE, linear=_dead_channels)),
    "all_zero": ("int8 int16", Probe(lambda x: ((x - 9).relu() * x + x, (x * 0).exp()), SQUARE)),
    "far_scales": ("int8 int16", Probe(lambda x, y: torch.maximum(x * 3000, y * 0.001), SQUARE, SQUARE)),
    "two_negations": ("int8 int16", Probe(lambda x: (-x, torch.cat([-x, x * 0.5])), SQUARE)),
    "fixed_range": ("int8", Probe(lambda x: ((x * 0.2).asin(), x * 2), SQUARE)),
    "integers_as_floats": (
        "int8",
        Probe(lambda x, i: x * i.float(), SQUARE, torch.tensor([1, -2, 3, 4], dtype=torch.int8)),
    ),
}
DECOMPOSITIONS = {
    "masked_row": (
        BOTH,
        Probe(
            lambda q, mask: F.scaled_dot_product_attention(q, q, q, mask),
            (1, 1, 2, 4),
            torch.tensor([[True, False], [False, False]]),
        ),
    ),
    "channel_multiplier": (
        BOTH,
        Probe(lambda m, x: m.conv(x), (1, 2, 4, 4), conv=lambda: nn.Conv2d(2, 6, 3, groups=2)),
    ),
    "mean_of_five_axes": (BOTH, Probe(lambda x: (x.mean((0, 1)), x.mean(1, True)), (2, 2, 2, 2, 2))),
    "far_logits": (BOTH, Probe(lambda x: (x * 40).log_softmax(-1), SQUARE)),
    "negative_index": (BOTH, Probe(lambda x, i, v: x.index_put((i,), v), SQUARE, integers(-1, 0), (2, 4))),
    "alpha": (
        BOTH,
        Probe(lambda x, y: (torch.add(x, y, alpha=3), torch.sub(x, y, alpha=-2)), SQUARE, SQUARE),
    ),
    "infinity_in_a_window": (
        "float",
        Probe(
            lambda x: (x.cumsum(2), F.avg_pool1d(x, 2), x.softmax(2), x.log_softmax(2), x.round(), F.elu(x)),
            torch.tensor([[[1, -math.inf, 3, -1]]]),
        ),
    ),
    "nan": (
        "float",
        Probe(
            lambda x: (x.relu(), x.amax(), torch.maximum(x, -x), x.sign()), torch.tensor([1, math.nan, -1])
        ),
    ),
}
# Stock refuses each of these or raises on it, so the operator stays on the CPU.
REFUSED = {
    "unsaved_scalar": (
        "float",
        Probe(lambda m, x: x.sum() * m.gain, SQUARE, gain=torch.tensor(0.3)),
        "Non-persistent",
    ),
    "relu6_in_a_wider_cat": (
        "int8",
        Probe(
            lambda m, x: torch.cat([F.relu6(m.linear(x * 9)), x.abs() * 9]),
            SQUARE,
            linear=lambda: nn.Linear(4, 4),
        ),
        "not quantized",
    ),
    "crossed_clamp": ("float", Probe(lambda x: x.clamp(1, -1), SQUARE), "max_val"),
    "variance_of_one": ("float", Probe(lambda x: x.var(1), (4, 1)), "division by zero"),
    "pool_without_a_batch": ("float", Probe(lambda x: F.avg_pool2d(x, 2), (2, 4, 4)), "unpack"),
    "computed_weight": ("int8", Probe(lambda x, w: F.linear(x, w + 1), SQUARE, SQUARE), "param type"),
    "sum_of_booleans": ("float", Probe(torch.add, *torch.eye(2, dtype=torch.bool).clone()), "torch.bool"),
}


@each_probe(FOLDS | SCALES | DECOMPOSITIONS, marks=pytest.mark.sweep)
def test_it_is_lowered_rightly(executor, quick_observers, probe, kind, on_cpu):
    check(executor, probe, kind, on_cpu)


@each_probe(REFUSED, marks=pytest.mark.sweep)
def test_it_stays_on_the_cpu(executor, quick_observers, probe, kind, on_cpu):
    check(executor, probe, kind, on_cpu)
