import torch

from tests import harness
from tests.corpus import One


def test_a_slice_without_an_end_is_delegated(executor):
    module, inputs = One(lambda x: torch.ops.aten.slice.Tensor(x, 1, 2)), (torch.randn(2, 6),)
    program = torch.export.export(module, inputs)
    lowering = harness.lower(program, "TOSA-1.0+FP")
    assert lowering.cpu_targets == []
    harness.assert_matches(executor, lowering, program, module, inputs)
