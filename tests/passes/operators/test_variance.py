"""A variance over a dynamic axis."""

import pytest
import torch
from torch import nn

from arm_passes.passes.operators.variance import DecomposeDynamicVariancePass
from tests.case_kinds import FRAMES, SIGNAL
from tests.corpus import SEQ, T, _one
from tests.harness import cases
from tests.passes.checks import check_alone

UNBIASED = _one("var_dynamic_axis", lambda x: x.var(1), SEQ, T)


@pytest.mark.parametrize("correction", [0, 1, 1.5])
def test_alone(correction):
    check_alone(DecomposeDynamicVariancePass, _one("", lambda x: x.var(1, correction=correction), SEQ, T))


@cases(
    UNBIASED,
    slow=[
        _one("std", lambda x: x.std(1), SEQ, T),
        _one(
            "statistics_pool",
            lambda x, c: torch.cat([c(x).mean(2), c(x).std(2)], 1),
            SIGNAL,
            FRAMES,
            lambda: [nn.Conv1d(2, 4, 3)],
        ),
    ],
)
def test_lowered(lowered, case, target):
    lowered(DecomposeDynamicVariancePass, case, target)
