"""Resizes by factors that give no whole size, and rows that torch rounds down."""

from dataclasses import replace

import pytest
import torch.nn.functional as F
from executorch.backends.arm.ethosu import EthosUCompileSpec
from torch import nn

from arm_passes.buckets import compile_buckets
from arm_passes.passes.operators.resize import DecomposeDynamicResizePass
from tests import harness
from tests.case_kinds import unbounded
from tests.corpus import HW, IMAGE, B, _layers, _one
from tests.harness import INT16, cases
from tests.passes.checks import (
    FLOAT_AND_INT8,
    STATIC_AND_DYNAMIC,
    TARGETS_AND_SHAPES,
    check_alone,
    check_declined,
    check_whole,
    each_case,
    resize,
)

FIXED_IMAGE = resize("fixed_image", ("b", 2, 7, 9), B, scale_factor=1.5, mode="bilinear")


@TARGETS_AND_SHAPES
@each_case(
    FIXED_IMAGE,
    resize("keeps_size", (1, 2, "h", 20), {"h": (4, 32)}, scale_factor=1.1, mode="bilinear"),
    resize("nearest_keeps_size", (1, 2, "h", 9), {"h": (4, 32)}, scale_factor=(1.1, 2.1)),
)
def test_a_factor_that_gives_no_whole_size(lowered, case, target, static):
    lowered(DecomposeDynamicResizePass, case, target, static)


@pytest.mark.slow
@FLOAT_AND_INT8
@STATIC_AND_DYNAMIC
@each_case(
    resize("one_fixed_axis", (1, 2, "h", 9), {"h": (4, 12)}, scale_factor=(2, 0.7), mode="bilinear"),
    resize("both_kept", ("b", 2, 5, 7), B, scale_factor=1.1, mode="bilinear"),
    resize("odd_factor", (1, 1, "h", 4), {"h": (200, 400)}, scale_factor=(0.3333, 1), mode="bilinear"),
    resize("nearest_two_kernels", (1, 1, 9, "w"), {"w": (8, 140)}, scale_factor=1.1),
    resize("nearest_130_columns", (1, 1, "h", 130), {"h": (4, 12)}, scale_factor=(2.1, 1)),
    resize("nearest_rounded_down", ("b", 1, 2, 14), B, size=(82, 46)),
)
def test_rarer_resizes(executor, case, target, static):
    check_whole(executor, case, target, static)


@pytest.mark.slow
def test_ethos_u85_takes_it_whole():
    case = replace(FIXED_IMAGE, shapes=((1, 2, 7, 9),), ranges={})
    program, _, _ = harness.prepare(case, harness.INT8, static=True)
    assert len(compile_buckets(program, EthosUCompileSpec("ethos-u85-256"), []).methods) == 1


def _pyramid(x, first, second, head):
    fine = first(x).relu()
    merged = head(fine + F.interpolate(second(fine).relu(), size=fine.shape[-2:]))
    return F.interpolate(merged, size=x.shape[-2:], mode="bilinear")


TO_A_FIXED_SIZE = _one(
    "resize_to_fixed", lambda x: F.interpolate(x, size=(12, 12), mode="bilinear"), IMAGE, HW
)
NEAREST = _one("nearest_to_fixed", lambda x: F.interpolate(x.tanh(), size=(46, 7)), IMAGE, HW)


@each_case(TO_A_FIXED_SIZE, NEAREST)
def test_alone(case):
    check_alone(DecomposeDynamicResizePass, case)


@cases(
    slow=[
        TO_A_FIXED_SIZE,
        NEAREST,
        _one(
            "resize_corners",
            lambda x: F.interpolate(x, scale_factor=3, mode="bilinear", align_corners=True),
            IMAGE,
            HW,
        ),
        _one("nearest_by_fraction", lambda x: F.interpolate(x.tanh(), scale_factor=(0.6, 1.7)), IMAGE, HW),
        _one(
            "bilinear_by_fraction",
            lambda x: F.interpolate(x.tanh(), scale_factor=1.3, mode="bilinear"),
            IMAGE,
            HW,
        ),
        _layers("downsample", lambda: [nn.ReLU(), nn.Upsample(scale_factor=0.5)], IMAGE, HW),
        _one("resize_back", lambda x: F.interpolate(F.max_pool2d(x, 2), x.shape[2:]) + x, IMAGE, HW),
        _one(
            "feature_pyramid",
            _pyramid,
            IMAGE,
            {"h": (16, 40), "w": (16, 40)},
            lambda: [nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, 2, 1), nn.Conv2d(8, 4, 1)],
        ),
    ]
)
def test_a_ratio_that_varies(lowered, case, target):
    lowered(DecomposeDynamicResizePass, case, target)


@pytest.mark.parametrize(
    ("reason", "case", "target"),
    [
        ("it needs a gather", FIXED_IMAGE, "TOSA-1.0+INT+u55"),
        ("a blend of 16-bit values overflows", FIXED_IMAGE, INT16),
    ],
    ids=["u55", "int16"],
)
def test_a_target_that_cannot_blend_declines_it(quick_observers, reason, case, target):
    check_declined(reason, case, target, static=True)


def test_a_size_without_a_maximum_is_declined():
    check_declined("its positions need smaller", unbounded(lambda x: F.interpolate(x[None], size=(5, 5))))


def test_too_large_a_table_of_rounded_rows_is_declined(monkeypatch):
    monkeypatch.setattr("arm_passes.passes.operators.resize.LONGEST_TABLE", 8)
    check_declined("the table of torch's rounding is too large", NEAREST, in_dry_run=True)
