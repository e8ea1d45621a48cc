"""Sizes that a model uses as numbers."""

import torch

from arm_passes.passes.sizes.size_values import LowerSizeValuesPass
from tests.case_kinds import unbounded
from tests.corpus import BT, IMAGE, SEQ, T, _one
from tests.harness import FLOAT, INT8, cases
from tests.passes.checks import check_alone, check_declined, each_case

ROOT = _one("root_of_size", lambda x: x / x.shape[1] ** 0.5, SEQ, T)
AREA = _one(
    "scale_by_area", lambda x: x * (x.shape[2] * x.shape[3]) ** -0.5, IMAGE, {"h": (2, 16), "w": (2, 16)}
)


@each_case(
    _one("filled", lambda x: x + torch.full((8,), x.shape[1] / 4), SEQ, T),
    _one("compare_size", lambda x: x * (x * 20.0 > x.shape[1]), SEQ, T),
)
def test_alone(case):
    check_alone(LowerSizeValuesPass, case)


@cases(
    ROOT,
    _one("filled_with_size", lambda x: x + x.new_full((8,), x.shape[1]), SEQ, T),
    slow=[
        AREA,
        _one("inverse_size", lambda x: x * (1.0 / x.shape[1]), SEQ, T),
        _one("plus_size", lambda x: x + x.shape[1], SEQ, T),
        _one("size_alone", lambda x: torch.scalar_tensor(x.shape[1] - 1), SEQ, T),
    ],
)
def test_lowered(lowered, case, target):
    lowered(LowerSizeValuesPass, case, target)


@cases(
    slow=[
        _one("times_size", lambda x: x * x.shape[1], SEQ, T),
        _one("size_product", lambda x: x.sum((0, 1)) / (x.shape[0] * x.shape[1]), ("b", "t", 4), BT),
        _one("compare_size", lambda x: x * (x * 20.0 > x.shape[1]), SEQ, T),
    ],
    targets=[FLOAT],
)
def test_in_float(lowered, case, target):
    lowered(LowerSizeValuesPass, case, target)


def test_a_rounded_root_without_a_maximum_is_declined():
    check_declined("it rounds a real function", unbounded(lambda x: (x * x.shape[1] ** 0.5).floor()))


def test_a_quantized_root_without_a_maximum_is_declined(quick_observers):
    case = unbounded(lambda x: x * x.shape[1] ** 0.5)
    check_declined("the INT profile cannot compute the real number", case, INT8)


def test_a_function_that_tensors_lack_is_declined():
    case = unbounded(lambda x: x * torch.sym_max(x.shape[1] / 2, 3.0))
    check_declined("TOSA cannot compute the number", case, in_dry_run=True)
