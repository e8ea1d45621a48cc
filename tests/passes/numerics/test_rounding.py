"""Casts truncate, and rounded divisions are exact at whole numbers."""

import torch

from arm_passes.passes.numerics.rounding import RoundLikeTorchPass
from tests import harness
from tests.corpus import SEQ, One, T, Two, _one
from tests.harness import FLOAT, cases
from tests.passes.checks import check_alone, each_case

CAST_TO_INT8 = _one("cast_truncates", lambda x: (x * 4.0).to(torch.int8), SEQ, T)
WHOLE = _one("whole_quotients", lambda x: (x.round() * 41.0) // 41.0 + (x.round() * 47.0) % 47.0, SEQ, T)


@each_case(
    CAST_TO_INT8, WHOLE, _one("truncated", lambda x: torch.div(x * 9, -1.5, rounding_mode="trunc"), SEQ, T)
)
def test_alone(case):
    check_alone(RoundLikeTorchPass, case)


@cases(CAST_TO_INT8, slow=[WHOLE], targets=[FLOAT])
def test_lowered(lowered, case, target):
    lowered(RoundLikeTorchPass, case, target)


def test_a_remainder_is_exact_for_large_quotients(executor):
    generator = torch.Generator().manual_seed(0)
    y = torch.randn(6000, generator=generator) * 10
    x = y * torch.logspace(-2, 6, 6000) * torch.randn(6000, generator=generator).sign()
    module = Two(lambda x, y: (x % y, x.clamp(-6e6, 6e6) % 6.2831855, x.clamp(-3e5, 3e5) // 0.3))
    lowering = harness.lower(torch.export.export(module, (x, y)), FLOAT)
    assert lowering.cpu_targets == []
    torch.testing.assert_close(executor.run(lowering.program, [x, y]), list(module(x, y)), rtol=0, atol=0)


def test_a_remainder_whose_quotient_no_float_holds(executor):
    x, module = torch.logspace(7, 10, 500), One(lambda x: x % 0.7)
    lowering = harness.lower(torch.export.export(module, (x,)), FLOAT)
    assert lowering.cpu_targets == []
    (result,) = executor.run(lowering.program, [x])
    assert ((result - module(x)).abs() <= 1e-14 * x).all()
