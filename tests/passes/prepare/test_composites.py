"""Operators that Arm's quantizer does not know are quantized through their parts."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.linalg import vector_norm

from arm_passes.passes.prepare.composites import RespellCompositesPass
from tests import harness
from tests.case_kinds import FRAMES, SIGNAL
from tests.corpus import HW, IMAGE, SEQ, T, _layers, _one, _two
from tests.harness import FLOAT, INT8, cases
from tests.passes.checks import STATIC_AND_DYNAMIC, check_prepared, check_whole, each_case

PEAK = _one("peak_normalize", lambda x: F.normalize(x, p=float("inf"), dim=1), SEQ, T)
COMPOSITES = [
    _one("clamp_between", lambda x: x.clamp(-x.sigmoid(), x.tanh().abs()), SEQ, T),
    _one("count_of_nonzeros", lambda x: vector_norm(x.sign().relu(), 0, 1, dtype=torch.float32), SEQ, T),
    _one("least_magnitude", lambda x: vector_norm(x.abs() + 1.0, -torch.inf, 1), SEQ, T),
    _one("pooled_features", lambda x: F.max_pool1d(x.tanh(), 3, 2, 1), ("b", 4, 9), {"b": (2, 8)}),
    _two("slope_for_each_position", F.prelu, SEQ, ("t",), T),
    _layers(
        "same_even_kernel", lambda: [nn.Conv2d(3, 4, (6, 2), padding="same"), nn.ReLU()], IMAGE, HW, shift=1.5
    ),
    _layers(
        "named_padding",
        lambda: [nn.Conv1d(2, 4, 3, padding="same"), nn.Conv1d(4, 2, 1, padding="valid")],
        SIGNAL,
        FRAMES,
    ),
    _layers("global_max_pool", lambda: [nn.Conv2d(3, 4, 3), nn.AdaptiveMaxPool2d(1)], IMAGE, HW),
    _layers("global_pool_1d", lambda: [nn.AdaptiveAvgPool1d(1)], (1, 3, "t"), T),
    _layers("average_pool_1d", lambda: [nn.Conv1d(2, 4, 3), nn.Mish(), nn.AvgPool1d(2)], SIGNAL, FRAMES),
]


def test_before_quantization(quick_observers):
    check_prepared(
        RespellCompositesPass, _one("", lambda x: F.rms_norm(F.relu6(x * 4).square() + 9.0, [8]), SEQ, T)
    )


@cases(
    PEAK,
    slow=[*COMPOSITES, _one("logit_crossed", lambda x: x.sigmoid().logit(0.7) + x, SEQ, T)],
    targets=[INT8],
)
def test_lowered(lowered, case, target):
    lowered(RespellCompositesPass, case, target)


@STATIC_AND_DYNAMIC
@each_case(
    _two("matrix_times_vector", torch.matmul, (2, 3, "t"), ("t",), T),
    _two("vector_times_vector", lambda x, y: x.abs() @ y.abs(), ("t",), ("t",), T),
)
def test_a_product_with_a_vector_is_quantized(executor, quick_observers, case, static):
    check_whole(executor, case, INT8, static)


@cases(slow=[PEAK, *COMPOSITES], targets=[FLOAT])
def test_in_float(executor, case, target):
    harness.check_delegated(executor, case, target)
