"""Arithmetic or a comparison on a tensor without axes gives a tensor without axes."""

import torch

from arm_passes.passes.prepare.rank_zero import KeepRankZeroPass
from tests import harness
from tests.assumptions.probe import Probe, check
from tests.corpus import SEQ, T, _one
from tests.harness import cases
from tests.passes.checks import check_prepared, each_case

SCALAR = _one("scalar_arithmetic", lambda x: 3.0 - (x.amax() + 1.0) * 0.5 / 4.0, SEQ, T)
COMPARED = _one("compared", lambda x: torch.where(x.amax() > 0.5, x.amin(), 0.0), SEQ, T)


@each_case(SCALAR, COMPARED)
def test_before_quantization(quick_observers, case):
    program = check_prepared(KeepRankZeroPass, case)
    assert program.graph.output_node().all_input_nodes[0].meta["val"].shape == ()


@cases(slow=[SCALAR, COMPARED])
def test_lowered(executor, quick_observers, case, target):
    harness.check_delegated(executor, case, target)


def test_an_integer_that_no_float_holds(executor):
    ids = torch.tensor([2**53, 2**53 + 1, 2**63 - 1])
    check(executor, Probe(lambda i: (i == 2**53 + 1, i == 2**63 - 1), ids), "int8", "int64")
