"""A change of scale across an operator that only moves values."""

import pytest
import torch

from tests import harness
from tests.corpus import SEQ, T, _one


@pytest.mark.parametrize("static", [True, False])
def test_the_scale_changes(executor, static):
    case = _one("", lambda x: torch.cat([x.tanh().movedim(2, 0), x.permute(2, 0, 1) * 3.0]), SEQ, T)
    assert harness.check(executor, case, harness.INT8, static=static).cpu_targets == []
