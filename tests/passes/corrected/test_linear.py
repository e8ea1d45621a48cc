"""``linear`` with any number of rows."""

import torch.nn.functional as F
from torch import nn

from arm_passes.passes.corrected.linear import DecomposeLinearPass
from arm_passes.upstream.arm import stock_pass
from tests.corpus import NAMED, SEQ, T, _one, _two
from tests.harness import INT8, cases
from tests.passes.checks import check_alone, check_declined, each_case


@each_case(NAMED["linear_batch_seq"], NAMED["linear_offset_dim"])
def test_alone(case):
    check_alone(DecomposeLinearPass, case)


def test_alone_in_int8(quick_observers):
    before = [stock_pass("FoldAndAnnotateQParamsPass")]
    check_alone(DecomposeLinearPass, NAMED["linear_scaled_dim"], INT8, before=before)


@cases(
    slow=[
        _one(
            "size_one", lambda x, f: f(x).softmax(1).mean(1), SEQ, {"t": (1, 24)}, lambda: [nn.Linear(8, 4)]
        ),
        _one(
            "linear_on_a_size_that_is_constant",
            lambda x, f: f(F.interpolate(x.sort(1).values, scale_factor=2.0).reshape(-1, x.shape[0])),
            (2, 3, ("h", 1, 1), ("h", 1, 1)),
            {"h": (4, 9)},
            lambda: [nn.Linear(2, 2)],
            on_cpu=("aten.sort.default",),
        ),
    ]
)
def test_lowered(lowered, case, target):
    lowered(DecomposeLinearPass, case, target)


def test_a_dynamic_weight_is_declined():
    check_declined("its weight has a dynamic shape", _two("", F.linear, SEQ, ("t", 8), T))
