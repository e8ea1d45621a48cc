"""A product far outside its calibrated range saturates, as it does in the quantized model."""

import pytest
import torch

from tests import harness, references
from tests.assumptions.probe import Probe


@pytest.mark.parametrize("target", [harness.INT8, harness.INT16])
def test_a_product_that_was_always_zero(executor, quick_observers, target):
    apart = torch.tensor([1e4, -1e4, 0, 0]), torch.tensor([0, 0, 1e4, -1e4])
    together = torch.tensor([1e4, -1e4, 0, 50]), torch.tensor([1e4, 1e4, 1e4, -50])
    program = torch.export.export(Probe(torch.mul), apart)
    quantized = harness.quantize(program, target, [apart], least_sqnr=None)
    lowering = harness.lower(exported := torch.export.export(quantized, apart), target)
    assert lowering.partitioner.cpu_operators == ()
    (expected,) = references.run_in_turn(quantized, [together])
    (actual,), (step,) = executor.run(lowering.program, together), references.output_steps(exported)
    references.assert_close(actual, expected[0], step, "the product")
