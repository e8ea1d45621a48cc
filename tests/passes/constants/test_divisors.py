import torch

from tests import harness, references
from tests.passes.matrix import case


def test_a_small_divisor_is_not_rounded():
    divided = case("divided", lambda x: x / torch.tensor([0.01, 0.02, 1, 2, 5, 10, 50, 100]))
    _, converted, sizes = harness.prepare(divided, harness.INT8)
    inputs = [divided.inputs(sizes[0])]
    assert (
        references.sqnr(*(references.run_in_turn(each, inputs) for each in (converted, divided.build()))) > 20
    )
