from arm_passes.passes.integers.match_ranks import MatchArgRanksPass
from tests.assumptions.probe import Probe, check, integers
from tests.passes.checks import changing


def test_a_divisor_that_the_float_profile_splits_in_halves(executor):
    with changing(MatchArgRanksPass):
        check(executor, Probe(lambda i: i // 2**30, integers(-(2**31), -7, 0, 2**30, 2**31 - 1)), "float")
