"""Arithmetic on a tensor without axes gives a tensor without axes."""

from arm_passes.passes.prepare.rank_zero import KeepRankZeroPass
from tests import harness
from tests.corpus import SEQ, T, _one
from tests.harness import cases
from tests.passes.checks import check_prepared

SCALAR = _one("scalar_arithmetic", lambda x: 3.0 - (x.amax() + 1.0) * 0.5 / 4.0, SEQ, T)


def test_before_quantization(quick_observers):
    program = check_prepared(KeepRankZeroPass, SCALAR)
    assert program.graph.output_node().all_input_nodes[0].meta["val"].shape == ()


@cases(slow=[SCALAR])
def test_lowered(executor, quick_observers, case, target):
    harness.check_delegated(executor, case, target)
