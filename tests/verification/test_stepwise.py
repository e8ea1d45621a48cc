"""Running a quantized model in step with its TOSA."""

import pytest
import torch
import torch.nn.functional as F

from arm_passes.running.eager import Interpreter
from arm_passes.verification.stepwise import InStep
from tests import corpus, harness


def test_a_fill_needs_no_counterpart(executor, quick_observers):
    """TOSA holds the epsilon of this division as a constant, in another scale."""
    case = corpus._two("", lambda x, y: F.cosine_similarity(x, y, 2), (3, 4, 16, 18), (3, 4, 16, 18), {})
    program, module, (sizes,) = harness.prepare(case, harness.INT16, static=True)
    lowering = harness.lower(program, harness.INT16)
    harness.assert_matches(executor, lowering, program, module, case.inputs(sizes), in_step=True)


@pytest.mark.parametrize(("last", "is_wrong"), [([40, 80, 120], False), ([40, 80, 110], True)])
def test_an_earlier_tensor_with_nearly_the_same_values_is_no_counterpart(last, is_wrong):
    class Model(torch.nn.Module):
        def forward(self, x):
            ops, steps = torch.ops.quantized_decomposed, (1.0, 0, -128, 127, torch.int8)
            for step in (lambda x: x, lambda x: x + 0.5, lambda x: (x - 10) * 40):
                x = ops.dequantize_per_tensor(ops.quantize_per_tensor(step(x), *steps), *steps)
            return x

    # torch rounds the ties to 10, 12, 12, which is nearer to the input than to the TOSA's 11, 12, 13.
    x = torch.tensor([10.0, 11.0, 12.0])
    hook = InStep(torch.tensor(each, dtype=torch.int8) for each in ([10, 11, 12], [11, 12, 13], last))
    Interpreter(torch.export.export(Model(), (x,)).module(), hook).run_flat(x)
    assert (hook.stray is not None) == is_wrong
