"""Look-ups and reductions to indices, as transformers and classifiers have them."""

import pytest
import torch
from torch import nn
from torch.export import Dim

import arm_passes
from tests import harness
from tests.corpus import One

TARGETS = pytest.mark.parametrize("target", [harness.FLOAT, harness.INT8], ids=["float", "int8"])


class Tables(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("angles", torch.randn(12, 4))
        self.register_buffer("kinds", torch.arange(12)[None] % 3)

    def forward(self, x, ids):
        return self.function(self, x, ids)


PROGRAMS = {
    "table_by_position": lambda self, x, ids: x * self.angles[ids[0]],
    "gather_integers": lambda self, x, ids: x + self.angles[self.kinds.gather(1, ids)[0]],
    "gather_rows": lambda self, x, ids: x.tanh().gather(0, (ids.T > 5).long().expand(-1, 3)),
    "argmax": lambda self, x, ids: x.tanh().argmax(0),
}


@TARGETS
@pytest.mark.parametrize("function", PROGRAMS.values(), ids=PROGRAMS)
def test_one_delegate_but_for_casts(function, target):
    length, ids = Dim("t", min=2, max=12), torch.tensor([[3, 11, 0, 7, 5]], dtype=torch.int32)
    module = Tables(lambda self, x, ids: function(self, x, ids.long())).eval()
    options = {"dynamic_shapes": ({0: length}, {1: length}), "target": target, "trials": 2}
    report = arm_passes.verify(module, (torch.randn(5, 4), ids), allow_cpu="_to_dim_order_copy", **options)
    assert report.ok and report.delegates == 1 and report.proof.proved, str(report)


def test_positions_after_a_convolution_for_which_torch_has_two_kernels():
    module = One(lambda x, conv: (y := conv(x)) + torch.ones(1500)[: y.shape[2]], nn.Conv1d(384, 2, 3, 2, 1))
    shapes = ({2: 2 * Dim("half", min=2, max=1500)},)
    lowering = harness.lower(
        torch.export.export(module, (torch.randn(1, 384, 8),), dynamic_shapes=shapes), harness.FLOAT
    )
    assert (len(lowering.delegates), lowering.cpu_targets) == (1, [])
