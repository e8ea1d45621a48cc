"""Functions for which stock's formula is coarse, overflows early, or is undefined."""

import pytest
import torch

from arm_passes.passes.numerics.elementary import DecomposeElementaryPass, GuardSquareRootsPass
from tests import harness
from tests.corpus import SEQ, One, T, _one
from tests.harness import FLOAT, cases
from tests.passes.checks import check_alone


def test_to_six_digits(executor):
    x = torch.cat([torch.logspace(-6, 1.9, 200), torch.tensor([0, 89.2])])
    x, module = torch.cat([x, -x]), One(lambda x: (x.atan(), x.sinh(), x.cosh(), x.asinh()))
    lowering = harness.lower(torch.export.export(module, (x,)), harness.FLOAT)
    assert lowering.cpu_targets == []
    expected = [each.float() for each in module(x.double())]
    torch.testing.assert_close(executor.run(lowering.program, [x]), expected, rtol=3e-6, atol=0)


@pytest.mark.parametrize("shapes", [None, ({0: torch.export.Dim("n", max=9)},)])
def test_roots_outside_their_domain(executor, shapes):
    x = torch.tensor([-2, 0, 49, 0.3, torch.inf])
    module = One(lambda x: (x.sqrt(), x**1.5, x**-0.25, x.asin(), torch.where(x > 1, x.acosh(), 0)))
    program = torch.export.export(module, (x,), dynamic_shapes=shapes)
    lowering = harness.lower(program, harness.FLOAT)
    assert lowering.cpu_targets == []
    torch.testing.assert_close(executor.run(lowering.program, [x]), list(module(x)), equal_nan=True)


def test_acosh_where_the_square_overflows(executor):
    x, module = 1 + torch.logspace(-6, 37, 200), One(torch.acosh)
    lowering = harness.lower(torch.export.export(module, (x,)), harness.FLOAT)
    assert lowering.cpu_targets == []
    torch.testing.assert_close(*executor.run(lowering.program, [x]), module(x), rtol=3e-6, atol=0)


def test_alone():
    check_alone(DecomposeElementaryPass, _one("", lambda x: (x.expm1(), x.tanh().acos()), SEQ, T))


def test_a_square_root_alone():
    check_alone(GuardSquareRootsPass, _one("", lambda x: x.relu().sqrt(), SEQ, T))


POSITIVE_POWER = _one("power_where_positive", lambda x: torch.where(x > 0, x**1.5, x), SEQ, T)


@cases(
    _one("log1p_negative", lambda x: torch.log1p(-x.sigmoid()), SEQ, T),
    slow=[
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
        _one("logit_crossed", lambda x: x.sigmoid().logit(0.7) + x, SEQ, T),
        POSITIVE_POWER,
    ],
    targets=[FLOAT],
)
def test_lowered(lowered, case, target):
    lowered(DecomposeElementaryPass, case, target)
