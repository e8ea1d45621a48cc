"""Constants are folded before quantization, but a buffer that the model updates is no constant."""

import torch
from torch import nn

from arm_passes.passes.prepare.constant_folding import ConstantFoldingPass
from tests import harness
from tests.corpus import SEQ, Case, T
from tests.harness import INT8
from tests.passes.checks import check_prepared


class Gain(nn.Module):
    def __init__(self, fades):
        super().__init__()
        self.fades = fades
        self.register_buffer("gain", torch.full((8,), 2.0))

    def forward(self, x):
        if self.fades:
            self.gain *= 0.9
        return x * self.gain.sqrt()


def test_a_constant_is_folded(quick_observers):
    program = check_prepared(ConstantFoldingPass, Case("", lambda: Gain(fades=False), (SEQ,), T))
    assert "sqrt" not in str(program.graph)


def test_an_updated_buffer_is_not(executor, quick_observers):
    harness.check_delegated(executor, Case("", lambda: Gain(fades=True), (SEQ,), T), INT8)
