"""An excerpt computes what its operators do in the whole program."""

import torch
from torch import nn
from torch.export import Dim

from arm_passes.model.exported import Model
from arm_passes.verification.reduce.excerpt import Cutter
from tests.corpus import One
from tests.passes.checks import rounded


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.register_buffer("level", torch.ones(4))

    def values(self, x):
        a = self.first(x)
        b = a[1:].sort(1).values
        c = self.second(b) * x.shape[0]
        return a, b, c, c + self.level

    def forward(self, x):
        result = self.values(x)[-1]
        self.level.copy_(result[0])
        return result


def cut(cutter, *names):
    return cutter.excerpt([each for each in cutter.operators if each.name in names])


def test_inputs_outputs_weights_and_ranges():
    net, x = Net().requires_grad_(False), torch.randn(9, 4)
    program = torch.export.export(net, (torch.randn(5, 4),), dynamic_shapes=({0: Dim("n", min=3, max=12)},))
    _, b, c, _ = net.values(x)
    excerpt = cut(Cutter(program, [x]), "linear_1", "mul")
    torch.testing.assert_close(excerpt.inputs, [x, b])  # x gives its size.
    model = Model(excerpt.program)
    torch.testing.assert_close(model(excerpt.inputs), [c])
    assert list(map(model.space.describe, model.space.names)) == ["x0 [3..12, 4]", "x1 [2..11, 4]"]
    assert set(excerpt.program.state_dict) == {"second.weight", "second.bias"}
    assert net.level.eq(1).all()


def test_a_quantized_operator_keeps_its_q_and_dq():
    x, net = torch.randn(3), One(lambda x: rounded(rounded(rounded(x.exp()).sin(), 0.1).cos()))
    cutter = Cutter(torch.export.export(net, (x,)), [x])
    excerpt = cut(cutter, "sin")
    assert len(cutter.operators) == 3
    torch.testing.assert_close(Model(excerpt.program)(excerpt.inputs), [rounded(rounded(x.exp()).sin(), 0.1)])
