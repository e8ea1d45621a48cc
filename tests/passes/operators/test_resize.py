"""Resizes by factors that give no whole size, and rows that torch rounds down."""

from dataclasses import replace

import pytest
from executorch.backends.arm.ethosu import EthosUCompileSpec

from arm_passes.buckets import compile_buckets
from tests import harness
from tests.corpus import B
from tests.passes.checks import FLOAT_AND_INT8, STATIC_AND_DYNAMIC, check_whole, each_case, resize

FIXED_IMAGE = resize("fixed_image", ("b", 2, 7, 9), B, scale_factor=1.5, mode="bilinear")


@FLOAT_AND_INT8
@STATIC_AND_DYNAMIC
@each_case(
    FIXED_IMAGE,
    resize("keeps_size", (1, 2, "h", 20), {"h": (4, 32)}, scale_factor=1.1, mode="bilinear"),
    resize("nearest_keeps_size", (1, 2, "h", 9), {"h": (4, 32)}, scale_factor=(1.1, 2.1)),
)
def test_a_factor_that_gives_no_whole_size(executor, case, target, static):
    check_whole(executor, case, target, static)


@pytest.mark.slow
@FLOAT_AND_INT8
@STATIC_AND_DYNAMIC
@each_case(
    resize("one_fixed_axis", (1, 2, "h", 9), {"h": (4, 12)}, scale_factor=(2, 0.7), mode="bilinear"),
    resize("both_kept", ("b", 2, 5, 7), B, scale_factor=1.1, mode="bilinear"),
    resize("odd_factor", (1, 1, "h", 4), {"h": (200, 400)}, scale_factor=(0.3333, 1), mode="bilinear"),
    resize("nearest_two_kernels", (1, 1, 9, "w"), {"w": (8, 140)}, scale_factor=1.1),
    resize("nearest_wide", (1, 1, "h", 130), {"h": (4, 12)}, scale_factor=(2.1, 1)),
    resize("nearest_rounded_down", ("b", 1, 2, 14), B, size=(82, 46)),
)
def test_rarer_resizes(executor, case, target, static):
    check_whole(executor, case, target, static)


@pytest.mark.slow
def test_ethos_u85_takes_it_whole():
    case = replace(FIXED_IMAGE, shapes=((1, 2, 7, 9),), ranges={})
    program, _, _ = harness.prepare(case, harness.INT8, static=True)
    assert len(compile_buckets(program, EthosUCompileSpec("ethos-u85-256"), []).methods) == 1
