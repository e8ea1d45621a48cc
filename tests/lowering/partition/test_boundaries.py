"""What is left of a partition once it computes its own sizes."""

import torch.nn.functional as F

from tests import harness
from tests.corpus import _one


def test_a_tensor_that_is_read_for_its_size_alone(executor, quick_observers):
    """exir builds this pad's indices from an ``arange``. A table replaces them, and reads only its length."""
    shape = (2, 6, ("h", 3, 2), ("h", 2, 0))
    case = _one("", lambda x: F.pad(x, (0, 0, 2, 2), "replicate").flatten().amax(0), shape, {"h": (2, 15)})
    assert harness.check(executor, case, harness.INT16, narrowed=True).manager.to_executorch().buffer
