"""Running a quantized model in step with its TOSA."""

import torch.nn.functional as F

from tests import corpus, harness


def test_a_fill_needs_no_counterpart(executor, quick_observers):
    """TOSA holds the epsilon of this division as a constant, in another scale."""
    case = corpus._two("", lambda x, y: F.cosine_similarity(x, y, 2), (3, 4, 16, 18), (3, 4, 16, 18), {})
    program, module, (sizes,) = harness.prepare(case, harness.INT16, static=True)
    lowering = harness.lower(program, harness.INT16)
    harness.assert_matches(executor, lowering, program, module, case.inputs(sizes), in_step=True)
