"""Integers past 2 ** 24 in the float profile, which computes with them in float32."""

import pytest
import torch

from arm_passes.passes.integers.in_float import IntegersInFloatPass
from tests import harness
from tests.corpus import SEQ, One, T, Two, _one, _two
from tests.passes.checks import check_alone, check_declined_alone, each_case


def assert_exact(executor, module, inputs, shapes=None):
    lowering = harness.lower(torch.export.export(module, inputs, dynamic_shapes=shapes), harness.FLOAT)
    assert lowering.cpu_targets == []
    torch.testing.assert_close(executor.run(lowering.program, inputs), list(module(*inputs)), rtol=0, atol=0)


def test_a_large_size_and_a_large_padding_value(executor):
    module = One(
        lambda x: (x + (x.shape[0] * x.shape[1] * 2**20 + 1), torch.constant_pad_nd(x, (1, 1), -(2**30) - 1))
    )
    shapes = ({0: torch.export.Dim("h", max=20), 1: torch.export.Dim("w", max=20)},)
    assert_exact(executor, module, (torch.arange(35).int().view(5, 7),), shapes)


@pytest.mark.parametrize(("dtype", "large"), [(torch.int32, 2**24 + 1), (torch.int16, 2**14 + 1)])
def test_values_that_are_only_moved(executor, dtype, large):
    module = One(lambda x: (torch.cat([x.t(), x.view(3, 2)]),))
    assert_exact(executor, module, (torch.arange(6).view(2, 3).to(dtype) - large,))


@pytest.mark.slow
def test_a_large_index(executor):
    module = Two(lambda x, rows: (x.index_select(0, rows.flatten()),))
    rows = torch.tensor([[1, 2**24 + 1], [2**24 + 3, 2**24 - 1]]).int()
    shapes = None, {0: torch.export.Dim("n", max=9)}
    assert_exact(executor, module, (torch.randn(2**24 + 4), rows), shapes)


LARGE_INTEGERS = {"vocab": {0: 2**30, 1: 2**30}}


@each_case(
    _two("compared", lambda x, y: x > y, SEQ, SEQ, T, **LARGE_INTEGERS),
    _two("maximum", torch.maximum, SEQ, SEQ, T, **LARGE_INTEGERS),
    _one("to_booleans", lambda x: x.bool(), SEQ, T, vocab={0: 3}),
)
def test_alone(case):
    check_alone(IntegersInFloatPass, case)


def test_a_sum_of_too_many_integers_is_declined():
    case = _one("", lambda x: x.sum(0, dtype=torch.int32), (2**20, "t"), {"t": (2, 3)}, vocab={0: 9})
    check_declined_alone("sums at most 1,048,575 integers", IntegersInFloatPass, case)
