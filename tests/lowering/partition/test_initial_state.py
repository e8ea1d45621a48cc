"""The file from a plain ``to_executorch()`` holds the initial value of each buffer that the model updates."""

import pytest
import torch
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.exir import to_edge_transform_and_lower
from executorch.exir._serialize._program import deserialize_pte_binary

import arm_passes
from tests import harness

FIRST = torch.tensor([1.5, -2.25, 7.0])


class Running(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", FIRST.clone())

    def forward(self, x):
        self.total.add_(x.sum(0))
        return x * self.total


@pytest.mark.parametrize(
    ("target", "shapes", "delegates"),
    [
        (harness.FLOAT, None, 1),
        (harness.FLOAT, ({0: torch.export.Dim("n", max=9)},), 1),
        (harness.INT8, None, 0),
    ],
)
def test_the_initial_value_is_stored(target, shapes, delegates):
    program = torch.export.export(Running(), (torch.randn(4, 3),), dynamic_shapes=shapes)
    partitioner = arm_passes.TOSAPartitioner(TosaCompileSpec(target))
    pte = to_edge_transform_and_lower(program, partitioner=[partitioner]).to_executorch().buffer
    stored = deserialize_pte_binary(pte)
    (method,) = getattr(stored, "program", stored).execution_plan
    tensors = [each.val for each in method.values if hasattr(each.val, "data_buffer_idx")]
    assert len(method.delegates) == delegates
    assert [each.sizes for each in tensors if each.allocation_info and each.data_buffer_idx] == [[3]]
    assert FIRST.numpy().tobytes() in pte
