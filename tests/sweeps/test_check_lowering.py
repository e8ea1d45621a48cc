"""The sweeps' check, on a model with state whose sum overflows in eager's order only."""

import pytest
import torch
from torch import nn

from tests import harness
from tests.sweeps import check_lowering

LARGEST = torch.finfo(torch.float32).max


class Decaying(nn.Module):
    def __init__(self, decay=0.5):
        super().__init__()
        self.decay, self.conv, self.norm = decay, nn.Conv1d(1, 1, 2, bias=False), nn.BatchNorm1d(1)
        nn.init.ones_(self.conv.weight)
        self.norm.running_var.fill_(4.0)  # Folded into the weights, it halves the terms before the sum.
        self.register_buffer("level", torch.ones(1))

    def forward(self, x):
        self.level.mul_(self.decay)
        return self.norm(self.conv(x))


def check(executor, reference):
    inputs, outcomes = (torch.tensor([[[0.7, 0.7, 0.0]]]) * LARGEST,), []
    program = torch.export.export(Decaying().eval(), inputs)
    check_lowering(executor, program, reference.eval(), [inputs] * 2, harness.FLOAT, outcomes.append)
    return outcomes


def test_the_overflow_is_counted_in_each_call(executor):
    assert check(executor, Decaying()).count("eager's own rounding or overflow decides a result") == 2


def test_the_state_is_still_compared(executor):
    with pytest.raises(AssertionError, match="level at"):
        check(executor, Decaying(0.6))
