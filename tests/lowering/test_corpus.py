"""Each program of the corpus lowers once and is right at several sizes, in float and in int8."""

import torch

from tests import corpus, harness
from tests.harness import cases
from tests.lowering.blocks import ATTENTION


@cases(*corpus.CASES)
def test_corpus(executor, quick_observers, case, target):
    harness.check_delegated(executor, case, target)


@cases(*ATTENTION)
def test_attention(executor, quick_observers, case, target):
    lowering = harness.check_delegated(executor, case, target)
    with torch.no_grad():
        assert len(lowering.delegates) == 1 and lowering.manager.to_executorch().buffer
