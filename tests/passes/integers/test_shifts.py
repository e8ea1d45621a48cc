"""The float profile has no right shift."""

from arm_passes.passes.integers.arithmetic import ShiftByDividingPass
from tests.assumptions.probe import Probe, check, integers
from tests.passes.checks import changing

VALUES = integers(-(2**31), -7, 0, 9, 2**31 - 1)


def test_a_fixed_shift_is_a_division(executor):
    with changing(ShiftByDividingPass):
        lowering = check(executor, Probe(lambda i: i >> 2, VALUES), "float")
    assert "ARITHMETIC_RIGHT_SHIFT" not in lowering.operator_counts()


def test_any_other_stays_on_the_cpu(executor):
    probe = Probe(lambda i, bits: (i >> bits, i >> 31, i.char() >> 1), VALUES, integers(1, 2, 3, 0, 30))
    lowering = check(executor, probe, "float", "shifts only int32")
    assert sum("shifts only int32" in each.reason for each in lowering.partitioner.cpu_operators) == 3
