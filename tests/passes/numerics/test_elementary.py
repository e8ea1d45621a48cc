"""Functions for which stock's formula is coarse, or overflows early."""

import pytest
import torch

from tests import harness
from tests.corpus import One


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
