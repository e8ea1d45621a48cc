"""A size as a scalar beside an fp16 tensor."""

import pytest
import torch

from tests import harness
from tests.corpus import One


@pytest.mark.parametrize("shapes", [None, ({0: torch.export.Dim("h", min=2, max=400)},)])
def test_a_size_past_the_largest_half(executor, shapes):
    module = One(lambda x: (x / x.numel(), x * (1 / x.numel() ** 2), x * 1e-4 * x.numel()))
    x = torch.rand(270, 270).half() * 1000 + 1000
    lowering = harness.lower(torch.export.export(module, (x,), dynamic_shapes=shapes), harness.FLOAT)
    assert lowering.cpu_targets == []
    torch.testing.assert_close(executor.run(lowering.program, [x]), list(module(x)), rtol=3e-3, atol=1e-7)
