"""A ``pad`` that was kept whole for the delegate, and then stays on the CPU, gets kernels there."""

import pytest
import torch.nn.functional as F

from arm_passes import CpuFallbackWarning
from arm_passes.passes.base.rewrite import Declined
from arm_passes.passes.cpu.pad import DecomposeCpuPadPass
from arm_passes.passes.operators.pad import RewriteDynamicPadPass
from tests import harness
from tests.corpus import SEQ, T, _one
from tests.harness import FLOAT
from tests.passes.checks import changing


def decline(self, node, build):
    raise Declined("planted")


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_lowered(executor, monkeypatch, mode):
    monkeypatch.setattr(RewriteDynamicPadPass, "rewrite", decline)
    case = _one("", lambda x: F.pad(x * 2.0, (2, 1), mode), SEQ, T)
    with pytest.warns(CpuFallbackWarning), changing(DecomposeCpuPadPass):
        lowering = harness.check(executor, case, FLOAT)
    assert lowering.manager.to_executorch().buffer


def test_a_constant_pad(executor, monkeypatch):
    monkeypatch.setattr(RewriteDynamicPadPass, "rewrite", decline)
    with pytest.warns(CpuFallbackWarning):
        lowering = harness.check(
            executor, _one("", lambda x: F.pad(x * 2.0, (2, 1), value=0.5), SEQ, T), FLOAT
        )
    assert (
        lowering.cpu_targets == ["aten.constant_pad_nd.default"] and lowering.manager.to_executorch().buffer
    )
