"""What we assume of upstream. A failure here means that upstream has moved; the message says where."""

import inspect

import pytest
from executorch.backends.arm._passes import ArmPassManager
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec

import arm_passes
from arm_passes.lowering.pipeline import pass_list
from arm_passes.passes.pipeline import INSTEAD, TABLE, Stage, When
from arm_passes.symbolic.declared import shape_env_of
from arm_passes.upstream import arm, release
from tests import corpus, harness


def test_an_older_release_is_refused_with_the_supported_range():
    with pytest.raises(release.UnsupportedReleaseError, match=r"1\.4\.x to 1\.6\.x, but found 1\.3\.1"):
        release.parse_release("1.3.1")
    assert release.parse_release("1.7.0a0+abc") == (1, 7)


def test_a_name_that_is_gone_is_refused_by_name():
    with pytest.raises(release.UnsupportedReleaseError, match="GonePass"):
        arm.stock_pass("GonePass")


def test_a_pipeline_without_one_of_our_anchors_is_refused():
    with pytest.raises(release.UnsupportedReleaseError, match="DecomposeMeanDimPass"):
        pass_list.corrected_passes([], Stage.BACKEND, When.DYNAMIC)


def test_a_backend_that_goes_around_the_seam_is_refused(monkeypatch):
    program = harness.prepare(corpus.OPS[0], harness.FLOAT, static=True)[0]
    harness.lower(program, harness.FLOAT)
    monkeypatch.setattr(ArmPassManager, "_transform", ArmPassManager._transform.__wrapped__)
    with pytest.raises(release.UnsupportedReleaseError, match="passes can be swapped"):
        harness.lower(program, harness.FLOAT)


def test_exir_counts_the_guards_that_follow_an_export():
    program = harness.prepare(corpus.OPS[0], harness.FLOAT)[0]
    shape_env = shape_env_of(program.graph_module)
    exported = len(shape_env.guards)
    bool(program.graph.find_nodes(op="placeholder")[-1].meta["val"].numel() % 7 == 1)
    assert (len(shape_env.guards), shape_env.counter["ignored_backward_guard"]) == (exported + 1, 1)


def test_rewrite_conv_still_asks_for_its_trailing_padding():
    parameters = inspect.signature(arm.stock_pass("RewriteConvPass")._adjust_pad_if_needed).parameters
    assert list(parameters)[1:] == ["input_len", "input_weight", "stride", "pad", "dilation"]


def test_every_replacement_takes_a_place_in_the_pipeline():
    assert {row.ours for row in TABLE[Stage.BACKEND] if row.stock == INSTEAD} <= set(
        arm_passes.pass_list(TosaCompileSpec(harness.INT8), dynamic=False)
    )
