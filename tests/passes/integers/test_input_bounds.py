import pytest
import torch
from torch import nn

import arm_passes
from tests import harness
from tests.passes.matrix import SEQ, case, check_one_delegate, in_every_mode, positions

IDS = (2, "t")


def table():
    return [nn.Embedding(40, 8)]


def with_mask(name, function, **options):
    return case(name, function, SEQ, IDS, vocab={1: 2}, **options)


def with_ids(name, function):
    return case(name, function, IDS, layers=table, vocab={0: 20})


def lengths(x, mask):
    return x * (positions(x) < torch.div(mask.sum(-1) - 1, 2, rounding_mode="floor")[:, None])[..., None]


POSITIONS = with_mask("positions_from_mask", lambda x, m, e: x + e(m.cumsum(1) * m), layers=table)
LENGTHS = with_mask("lengths_from_mask", lengths)
PADDING = with_ids("mask_from_ids", lambda i, e: e(i) * i.ne(1)[..., None])
COMPARED = with_mask("compared", lambda x, m: x * (m != 0)[..., None])
PAIRS = with_mask("pairs", lambda x, m: (m[:, None] * m[..., None]).bool().float() @ x)
INVERTED = with_mask("inverted", lambda x, m: x + ((1 - m) * -10_000)[..., None])


@in_every_mode(
    PAIRS,
    POSITIONS,
    LENGTHS,
    PADDING,
    with_mask("masked_mean", lambda x, m: (x * m[..., None]).sum(1) / m.sum(1, True).clamp(min=1)),
    with_mask("last_kept", lambda x, m: x.tanh()[torch.arange(2), (m.sum(1) - 1).clamp(min=0)]),
    with_mask("filled", lambda x, m, e: x + e((m.cumsum(-1) - 1).masked_fill(m == 0, 1)), layers=table),
    with_ids("greatest_id", lambda i, e: e(i) * (i == i.amax(1, True))[..., None]),
    quick=["lengths_from_mask-float", "mask_from_ids-int8"],
)
def test_one_delegate(executor, case, target, static):
    check_one_delegate(executor, case, target, static)


@pytest.mark.parametrize(
    ("program", "bounds"),
    [
        (POSITIONS, {}),
        (PADDING, {}),
        (COMPARED, {"y": 2**31 - 1}),
        (PAIRS, {"y": 46_340}),
        (INVERTED, {"y": 214_747}),
        (LENGTHS, {"y": (2**31 - 1) // 24}),
    ],
    ids=["an index needs none", "ids need none", "a comparison", "a product", "an added mask", "a sum of 24"],
)
def test_the_widest_bound_is_stated(executor, program, bounds):
    exported, module, _ = harness.prepare(program, harness.FLOAT)
    lowering = harness.lower(exported, harness.FLOAT)
    assert lowering.partitioner.input_bounds == bounds
    if program is LENGTHS:
        x, mask = program.inputs({"t": 24})
        mask[0], mask[1] = bounds["y"], -bounds["y"]
        harness.assert_matches(executor, lowering, exported, module, (x, mask))


def test_what_needs_a_small_bound_stays_int64(executor):
    raised = with_mask("raised", lambda x, m: x.tanh() * (m * m * m * m > 0)[..., None])
    exported, module, _ = harness.prepare(raised, harness.FLOAT)
    lowering = harness.lower(exported, harness.FLOAT)
    assert lowering.partitioner.input_bounds == {}
    x, mask = raised.inputs({"t": 5})
    harness.assert_matches(executor, lowering, exported, module, (x, mask * 2**8))


@pytest.mark.slow
def test_the_report_states_a_bound_that_the_quantizer_assumed():
    report = arm_passes.verify(
        COMPARED.build().eval(),
        COMPARED.inputs(COMPARED.example_sizes()),
        dynamic_shapes=COMPARED.dynamic_shapes(),
        target=harness.INT8,
        trials=2,
    )
    assert any("'y'" in note and "2,147,483,647" in note for note in report.notes), report


@pytest.mark.parametrize("function", [lambda i: i * 100_003, lambda i: i * i], ids=["scaled", "squared"])
def test_a_hash_of_ids_is_exact_for_a_large_vocabulary(executor, function):
    hashed = with_ids("hashed", lambda i, e: e(function(i) % 37).tanh())
    exported, module, _ = harness.prepare(hashed, harness.FLOAT)
    (ids,) = hashed.inputs({"t": 5})
    harness.assert_matches(
        executor, harness.lower(exported, harness.FLOAT), exported, module, (ids + 250_000,)
    )
