"""``arange`` with a size among its bounds."""

import torch

from arm_passes.passes.operators.arange import DecomposeDynamicArangePass
from tests import harness
from tests.case_kinds import unbounded
from tests.corpus import NAMED, SEQ, T, _one
from tests.harness import cases
from tests.passes.checks import check_alone, check_declined, each_case


def _causal(x):
    positions = torch.arange(x.shape[1], dtype=torch.int32)
    return (x @ x.transpose(1, 2)).masked_fill(positions[:, None] < positions[None], -4.0)


FROM_A_SIZE = _one(
    "arange_from_size",
    lambda x: x + torch.arange(x.shape[1], 2 * x.shape[1], dtype=torch.float32)[:, None],
    SEQ,
    T,
)


@each_case(NAMED["arange"], FROM_A_SIZE)
def test_alone(case):
    check_alone(DecomposeDynamicArangePass, case)


@cases(
    slow=[
        _one("causal_mask", _causal, SEQ, T),
        _one(
            "triangular_mask",
            lambda x: (x @ x.transpose(1, 2) + torch.full((x.shape[1],) * 2, -9.0).triu(1)).softmax(-1),
            SEQ,
            T,
        ),
    ]
)
def test_lowered(lowered, case, target):
    lowered(DecomposeDynamicArangePass, case, target)


@cases(slow=[FROM_A_SIZE])
def test_a_start_that_varies(executor, quick_observers, case, target):
    harness.check_delegated(executor, case, target)  # In int8, a table of all its values takes its place.


def test_a_varying_step_is_declined():
    check_declined("its step varies", unbounded(lambda x: x + torch.arange(0.0, 8 * x.shape[1], x.shape[1])))


def test_a_length_without_a_maximum_is_declined():
    check_declined(
        "stored as a table", unbounded(lambda x: x + torch.arange(x.shape[1], dtype=x.dtype)[:, None])
    )
