"""Sums, counts and sizes that do not fit half precision."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from arm_passes.passes.numerics.half_precision import (
    AccumulateInFloat32Pass,
    ComputeInFloat32Pass,
    KeepScalarsInFloat32Pass,
)
from tests import harness
from tests.assumptions.probe import Probe, check
from tests.case_kinds import Half
from tests.corpus import SEQ, One, T
from tests.harness import FLOAT, cases
from tests.passes.checks import check_alone, check_prepared


@pytest.mark.parametrize("shapes", [None, ({0: torch.export.Dim("h", min=2, max=400)},)])
def test_a_size_past_the_largest_half(executor, shapes):
    module = One(lambda x: (x / x.numel(), x * (1 / x.numel() ** 2), x * 1e-4 * x.numel()))
    x = torch.rand(270, 270).half() * 1000 + 1000
    lowering = harness.lower(torch.export.export(module, (x,), dynamic_shapes=shapes), harness.FLOAT)
    assert lowering.cpu_targets == []
    torch.testing.assert_close(executor.run(lowering.program, [x]), list(module(x)), rtol=3e-3, atol=1e-7)


def _global_pool():
    return One(lambda x: F.adaptive_avg_pool2d(x, 1))


PER_PIXEL = Half(
    "per_pixel",
    lambda: One(lambda x: x * 1000 / (x.shape[2] * x.shape[3])),
    ((1, 1, "h", "w"),),
    {"h": (250, 270), "w": (250, 270)},
    shift=0.5,
)


def test_a_mean_alone():
    check_alone(AccumulateInFloat32Pass, Half("", lambda: One(lambda x: x.mean(1)), (SEQ,), T, shift=2.0))


@cases(
    Half("half_pool_count", _global_pool, ((1, 2, "h", "w"),), {"h": (8, 256), "w": (8, 256)}, shift=0.5),
    slow=[
        Half("half_pool_sum", _global_pool, ((1, 2, "h", "w"),), {"h": (8, 224), "w": (8, 224)}, shift=2.0),
        Half(
            "half_group_norm",
            lambda: One(lambda x: F.group_norm(x * 1.0, 1)),
            ((1, 2, "h", "w"),),
            {"h": (8, 224), "w": (8, 224)},
        ),
    ],
    targets=[FLOAT],
)
def test_sums_are_in_float32(lowered, case, target):
    lowered(AccumulateInFloat32Pass, case, target)


@pytest.mark.parametrize("shapes", [None, ({2: torch.export.Dim("h", min=2, max=20)},)])
@pytest.mark.parametrize(
    "module", [nn.Upsample(scale_factor=2, mode="bilinear"), nn.LeakyReLU(0.1)], ids=["resize", "leaky_relu"]
)
def test_it_rounds_once(executor, module, shapes):
    x = torch.randn(1, 3, 7, 12).half()
    lowering = harness.lower(torch.export.export(module, (x,), dynamic_shapes=shapes), harness.FLOAT)
    assert lowering.cpu_targets == []
    assert torch.equal(*executor.run(lowering.program, [x]), module(x))


FORMULAS = {
    "gelu": F.gelu,
    "gelu_by_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "acosh": lambda x: (x.abs() + 1).acosh(),
    "atanh": lambda x: x.clamp(-0.9, 0.9).atanh(),
    "power": lambda x: x.abs().clamp(min=0.1) ** -2,
    "remainder": lambda x: x % 0.3,
    "remainder_of_tensors": lambda x: x % (x.abs() * 0.015625 + 0.125),
    "alpha": lambda x: torch.add(x, x * 0.34375, alpha=-3),
}


@pytest.mark.parametrize("shapes", [None, ({0: torch.export.Dim("n", max=9000)},)])
def test_a_formula_of_several_steps_is_within_two_roundings(executor, shapes):
    x = torch.logspace(-3, 3.5, 2048)
    x, module = torch.cat([x, -x]).half(), One(lambda x: {name: each(x) for name, each in FORMULAS.items()})
    lowering = harness.lower(torch.export.export(module, (x,), dynamic_shapes=shapes), harness.FLOAT)
    assert lowering.cpu_targets == []
    results = dict(zip(FORMULAS, executor.run(lowering.program, [x]), strict=True))
    torch.testing.assert_close(results, module(x), rtol=2e-3, atol=1e-6)


def test_a_scalar_stays_in_float32(lowered):
    lowered(KeepScalarsInFloat32Pass, PER_PIXEL, FLOAT)


def test_a_half_precision_model_is_quantized_from_float32(quick_observers):
    check_prepared(ComputeInFloat32Pass, Half("", lambda: One(lambda x: x.tanh() * x), (SEQ,), T, shift=1.0))


def test_a_divisor_whose_reciprocal_overflows(executor):
    x, y = torch.tensor([[1e-5, 6e4, 0], [1e-5, 6e4, 1e-6]]).half()
    check(executor, Probe(torch.div, x.clone(), y.clone()), "float")
