"""Running sums along a dynamic axis, and of integers."""

import pytest
import torch

from arm_passes import CpuFallbackWarning
from arm_passes.passes.operators.cumsum import DecomposeDynamicCumsumPass
from tests.assumptions.probe import Probe, check
from tests.case_kinds import ROW, unbounded
from tests.corpus import SEQ, B, T, _one
from tests.harness import INT8, cases
from tests.passes.checks import check_alone, check_declined, check_whole

RUNNING_SUM = _one("running_sum", lambda x: x.cumsum(1), SEQ, T)


@cases(RUNNING_SUM)
def test_alone(quick_observers, case, target):
    check_alone(DecomposeDynamicCumsumPass, case, target)


def test_integers_alone():
    case = _one("", lambda x: x.cumsum(2, dtype=torch.int32), SEQ, T, vocab={0: 9})
    check_alone(DecomposeDynamicCumsumPass, case)


@cases(RUNNING_SUM)
def test_lowered(lowered, case, target):
    lowered(DecomposeDynamicCumsumPass, case, target)


@cases(slow=[_one("sum_of_one", lambda x: x.tanh().cumsum(0), ROW, T)], targets=[INT8])
def test_an_axis_of_one_element(lowered, case, target):
    lowered(DecomposeDynamicCumsumPass, case, target)


def test_an_int8_sum_without_a_maximum_is_declined(quick_observers):
    check_declined("its int32 sum holds", unbounded(lambda x: x.cumsum(1)), INT8)


def test_a_multiple_of_a_length_without_a_maximum(executor):
    with pytest.warns(CpuFallbackWarning, match="No upper bound"):
        check_whole(executor, unbounded(lambda x: torch.cat([x, x], 1).cumsum(1)))


def test_a_fixed_axis_between_dynamic_ones(executor):
    check_whole(executor, _one("between", lambda x: x.cumsum(1), ("b", 3, "t"), B | T))


def test_16_bits(executor, quick_observers):
    check(executor, Probe(lambda x: x.cumsum(1), (2, 9)), "int16")


@pytest.mark.parametrize("kind", ["float", "int8"])
def test_a_long_fixed_axis_is_no_convolution(executor, quick_observers, kind):
    counts = check(executor, Probe(lambda x: x.cumsum(0), torch.linspace(0, 1, 2048)), kind).operator_counts()
    assert (counts["ADD"], counts["CONV2D"]) == (11, 0)


@pytest.mark.parametrize(
    "then", [lambda y: y[torch.tensor([2, 0])], lambda y: y.cumsum(0)], ids=["gather", "sum"]
)
def test_what_follows_stocks_int8_sum(executor, quick_observers, then):
    check(executor, Probe(lambda x: then(x.cumsum(1)), (4, 9)), "int8")


def test_a_fixed_int8_sum_of_a_function_that_is_looked_up(executor, quick_observers):
    check(executor, Probe(lambda x: x.tanh().cumsum(1), (4, 9)), "int8")
