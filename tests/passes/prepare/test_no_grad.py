"""What a model computes under ``torch.no_grad()`` is quantized and delegated like the rest."""

import torch
from torch import nn

from arm_passes.passes.prepare.no_grad import InlineNoGradPass
from tests import harness
from tests.corpus import SEQ, T, _one
from tests.passes.checks import changing, check_whole


def frozen_first_layer(x, first, second):
    with torch.no_grad():
        features = first(x)
        gate, scaled = features.sigmoid().detach(), features.tanh() / x.shape[1]
    return second(gate * scaled)


def test_a_frozen_layer(executor, quick_observers):
    case = _one("", frozen_first_layer, SEQ, T, lambda: [nn.Linear(SEQ[-1], 8), nn.Linear(8, 4)])
    with changing(InlineNoGradPass):
        check_whole(executor, case, harness.INT8)


def test_a_block_that_writes_is_left():
    class Decaying(nn.Linear):
        def forward(self, x):
            with torch.no_grad():
                self.bias.mul_(0.5)
            return super().forward(x)

    module = torch.export.export(Decaying(4, 4), (torch.ones(2, 4),)).module()
    assert not InlineNoGradPass()(module).modified
