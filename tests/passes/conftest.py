"""The fixture that takes a pass's case through the whole pipeline."""

import pytest
import torch

from tests import harness
from tests.passes.checks import changing


@pytest.fixture
def lowered(executor, quick_observers):
    """Checks a case on the TOSA reference model, that it is delegated, and that the pass had a part in it."""

    def check(graph_pass, case, target, static=False, **options):
        with changing(graph_pass):
            lowering = harness.check_delegated(executor, case, target, static, **options)
        with torch.no_grad():
            assert lowering.manager.to_executorch().buffer
        return lowering

    return check
