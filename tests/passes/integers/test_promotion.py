"""Integers that meet real numbers are promoted as torch promotes them."""

import pytest
import torch

from arm_passes.passes.integers.promotion import CastBeforeSumPass, CompareIntegersPass, PromoteOperandsPass
from tests.corpus import SEQ, T, _one, _two
from tests.harness import cases
from tests.passes.checks import check_alone, check_prepared


def _first_half(x):
    length = x.shape[1]
    return torch.where((torch.arange(length, dtype=torch.int32) < length / 2)[None, :, None], x, -x)


@pytest.mark.parametrize("compare", [torch.lt, torch.le, torch.eq])
def test_a_comparison_with_a_real_number_alone(compare):
    check_alone(CompareIntegersPass, _one("", lambda x: compare(x, 2.5), SEQ, T, vocab={0: 6}))


def test_an_integer_operand_before_quantization(quick_observers):
    check_prepared(PromoteOperandsPass, _two("", torch.mul, SEQ, SEQ, T, vocab={1: 6}))


def test_a_sum_in_float_alone():
    check_alone(CastBeforeSumPass, _one("", lambda x: (x > 0.5).sum(1, dtype=torch.float32), SEQ, T))


@cases(_one("first_half", _first_half, SEQ, T))
def test_a_comparison_with_half_a_size(lowered, case, target):
    lowered(CompareIntegersPass, case, target)


@cases(slow=[_one("count_in_float", lambda x: (x.sign() > 0.5).sum(1, dtype=torch.float32), SEQ, T)])
def test_a_sum_in_float(lowered, case, target):
    lowered(CastBeforeSumPass, case, target)
