"""An infinity or a type's limit keeps its meaning, however large the real values are."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from arm_passes.passes.masks.mask_fills import SeparateMaskFillsPass
from tests import harness
from tests.assumptions.probe import Probe
from tests.corpus import SEQ, One, T, _one
from tests.passes.checks import check_prepared

INF, LEAST = torch.inf, torch.finfo(torch.float32).min
LONG = {"t": (8, 24)}


def places(x):
    return torch.arange(x.shape[1])[:, None]


def odd(x):
    """Masks some of each column, and the whole of some rows."""
    return (places(x) == 1) | (places(x) == 3)


def columns(x):
    return torch.arange(8) > 5


def low(x):
    return x * 200 - 900


class Table(nn.Module):
    def __init__(self, value):
        super().__init__()
        self.register_buffer("mask", torch.full((32, 32), value).triu(1))

    def forward(self, x):
        return self.mask[: x.shape[1], : x.shape[1]]


def _attention(x, mask):
    heads = x[:, None]
    return F.scaled_dot_product_attention(heads, heads, heads, mask)


def _two_masks(x):
    return (x + torch.where(odd(x), LEAST, 0.0) + torch.where(columns(x), -INF, 0.0)).softmax(-1)


def _cases(functions, layers=lambda: ()):
    return [_one(name, function, SEQ, LONG, layers) for name, function in functions.items()]


SAMPLES = _cases(
    {
        "wholly_masked_row": lambda x: (x + torch.where(odd(x), LEAST, 0.0)).softmax(-1),
        "first_row_masked": lambda x: (x + torch.where(places(x) > 0, 0.0, LEAST)).softmax(-1),
    }
)
DELEGATED = [
    *_cases(
        {
            "filled_row": lambda x: x.masked_fill(odd(x), LEAST).softmax(-1),
            "billion": lambda x: x.masked_fill(odd(x), -1e9).softmax(1),
            "two_masks": _two_masks,
            "scaled": lambda x: (x.masked_fill(odd(x), -INF).transpose(1, 2) / 200).softmax(-1),
            "negated": lambda x: (-x.masked_fill(odd(x), INF)).softmax(1),
            "inverted_mask": lambda x: (x + (1.0 - odd(x).float()) * LEAST).softmax(-1),
            "floor": lambda x: torch.max(x + torch.where(odd(x), LEAST, 0.0), torch.tensor(LEAST)).softmax(
                -1
            ),
            "triangle": lambda x: _attention(x, torch.full((x.shape[1],) * 2, -INF).triu(1)),
            "unbounded_clamp": lambda x: low(x).clamp(LEAST, -LEAST) + F.hardtanh(x, -INF, 0.5),
            "maximum": lambda x: torch.maximum(low(x).masked_fill(odd(x), -INF), low(-x)),
            "exponential": lambda x: x.tanh().masked_fill(odd(x), -INF).exp(),
            "gate": lambda x: (x.masked_fill(odd(x), -INF) * 0.001).sigmoid(),
            "compared": lambda x: torch.where(low(x).masked_fill(odd(x), -INF) < -5000, x, -x),
        }
    ),
    *_cases(
        {
            "pooled_for_a_layer": lambda x, layer: layer(low(x).masked_fill(odd(x), -INF).max(1).values),
            "least_for_a_layer": lambda x, layer: layer((-low(x)).masked_fill(odd(x), INF).amin(1)),
            "padded_pool": lambda x, layer: layer(
                F.max_pool2d(F.pad(low(x), (1, 1, 1, 1), value=-INF), 3, 1)
            ),
        },
        lambda: [nn.Linear(8, 4)],
    ),
    *_cases({"table_in_attention": lambda x, table: _attention(x, table(x))}, lambda: [Table(LEAST)]),
    _one(
        "attention_layer",
        lambda x, layer, table: layer(x, x, x, attn_mask=table(x))[0],
        SEQ,
        T,
        lambda: [nn.MultiheadAttention(8, 2, batch_first=True), Table(-INF)],
    ),
]
# Scores near -300 are quantized in steps of 1.2, too coarsely for a softmax to have a useful SQNR.
LOW_SCORES = [
    *_cases(
        {
            "low_scores": lambda x: (x - 300).masked_fill(odd(x), -INF).softmax(1),
            "joined": lambda x: torch.cat([x - 300, torch.full_like(x, -INF)], -1).softmax(-1),
        }
    ),
    *_cases({"table": lambda x, table: (x @ x.mT / 8 - 300 + table(x)).softmax(-1)}, lambda: [Table(-INF)]),
]
# Some steps of these stay on the CPU. Most have a result that no quantized tensor can hold.
INFINITE = _cases(
    {
        "maximum": lambda x: low(x).masked_fill(x.flip(-1) > 9, -INF).amax(1),
        "maximum_of_some": lambda x: low(x).masked_fill(x.flip(-1) > 1, -INF).amax(1),
        "minimum": lambda x: x.masked_fill(odd(x), -INF).amin(1),
        "maximum_of_plus": lambda x: x.masked_fill(odd(x), INF).amax(1),
        "maximum_of_nothing": lambda x: low(x).masked_fill(odd(x), -INF).amax(-1),
        "pool_of_nothing": lambda x: F.max_pool2d(low(x).masked_fill(odd(x), -INF), (1, 2)),
        "limit": lambda x: x.masked_fill(odd(x), LEAST).amax(-1),
        "rectified": lambda x: x.masked_fill(odd(x), INF).relu(),
        "half_clamped": lambda x: x.masked_fill(odd(x), -INF).clamp(max=1),
        "exponential": lambda x: x.masked_fill(odd(x), INF).exp(),
        "clamped": lambda x: (x * 200.0).masked_fill(odd(x), -INF).clamp(min=-500),
        "clamped_above": lambda x: (x * 200.0).masked_fill(odd(x), INF).clamp(0, 500),
        "log_softmax": lambda x: x.masked_fill(odd(x), -INF).log_softmax(1),
        "logsumexp": lambda x: low(x).masked_fill(odd(x), -INF).logsumexp(1),
        "argmax": lambda x: (places(x) * 20.0 + x - 900).masked_fill(odd(x), -INF).argmax(1),
    }
)
# The maximum of some rows is the fill itself: at each size, or at one size inside the range.
COVERED = _cases(
    {
        "always": lambda x, layer: layer(x.masked_fill(odd(x), -1e9).amax(-1, True)).tanh(),
        "at_one_size": lambda x, layer: layer(
            x.masked_fill(places(x) * 0 + x.shape[1] == 9, -1e9).amax(-1, True)
        ).tanh(),
    },
    lambda: [nn.Linear(1, 4)],
)


def at_each_size(quick, slow):
    """All cases with dynamic sizes, and the quick ones at a fixed size too."""
    params = [pytest.param(case, False, id=case.name) for case in quick]
    params += [pytest.param(case, True, id=f"{case.name}-static", marks=pytest.mark.slow) for case in quick]
    params += [pytest.param(case, False, id=case.name, marks=pytest.mark.slow) for case in slow]
    return pytest.mark.parametrize(("case", "static"), params)


@at_each_size(SAMPLES[:1], SAMPLES[1:] + DELEGATED)
def test_masks_are_delegated(executor, case, static):
    harness.check_delegated(executor, case, harness.INT8, static)


@at_each_size([], LOW_SCORES)
def test_real_scores_may_be_very_low(executor, case, static):
    harness.check_delegated(executor, case, harness.INT8, static, least_sqnr=None)


def test_before_quantization(quick_observers):
    check_prepared(SeparateMaskFillsPass, SAMPLES[0])


@at_each_size(INFINITE[1:3], INFINITE[:1] + INFINITE[3:])
def test_an_infinity_reaches_the_result(executor, quick_observers, case, static):
    program, converted, sizes = harness.prepare(case, harness.INT8, static=static, least_sqnr=None)
    lowering, inputs = harness.lower_checked(program, harness.INT8), case.inputs(sizes[0])
    harness.assert_matches(executor, lowering, program, converted, inputs)
    actual, expected = converted(*inputs).float(), case.build()(*inputs).float()
    huge = expected.abs() > 1e30
    assert torch.equal(actual[huge], expected[huge])
    assert (actual - expected)[~huge].norm() <= 0.1 * expected[~huge].norm()


@pytest.mark.slow
@pytest.mark.parametrize("case", SAMPLES + LOW_SCORES[:1] + INFINITE[:5], ids=lambda case: case.name)
def test_in_float(executor, case):
    harness.check(executor, case, harness.FLOAT, delegated=None)


@at_each_size(COVERED[:1], COVERED[1:])
def test_a_layer_reads_a_row_that_is_masked_whole(executor, quick_observers, case, static):
    """Preparing the case asserts that the prepared model computes what the float one does."""
    harness.check(executor, case, harness.INT8, static=static, delegated=None, least_sqnr=None)


@pytest.mark.parametrize(
    "reduce",
    [lambda x: x.amax(1).amin(1), lambda x: x.neg().amax((1, 2)), lambda x: x.clamp(max=1)[:, 0, 0]],
    ids=["minimum_of_a_low_fill", "maximum_of_a_negated_fill", "upper_limit_of_a_low_fill"],
)
def test_a_fill_outlasts_a_reduction_that_removes_the_other_sign(quick_observers, reduce):
    def function(x, layer):
        return F.relu6(layer(reduce(x.masked_fill(torch.arange(8) < 3, torch.finfo(x.dtype).min))))

    torch.manual_seed(0)
    module, inputs = One(function, nn.Conv1d(4, 4, 1, groups=4)), (torch.randn(1, 2, 3, 4, 8),)
    converted = harness.quantize(torch.export.export(module, inputs), harness.INT8, [inputs], original=module)
    torch.testing.assert_close(converted(*inputs), module(*inputs), atol=3 * 6 / 255, rtol=0)


def test_a_fill_that_an_earlier_call_left_in_a_buffer(quick_observers):
    def function(self, x):
        masked = x.masked_fill(x > -9, torch.finfo(x.dtype).min)
        result = (masked + self.level).amax(0)
        self.level.copy_(masked.amin(0, True) * -0.5)
        return result

    probe = Probe(function, (8,), level=torch.zeros(1))
    # This asserts that the prepared model computes what the float one does, call after call.
    harness.quantize(
        torch.export.export(probe, probe.inputs), harness.INT8, [probe.inputs] * 2, least_sqnr=None
    )
