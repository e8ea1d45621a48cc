"""A slice has its true length where a size is 1, although torch traces as if none were."""

import warnings

import pytest
import torch

import arm_passes
from arm_passes.passes.respelling.exact_slice import ClampSliceBoundsPass
from arm_passes.upstream.older_releases import HAS_PRE_DECOMPOSITION_HOOK
from arm_passes.upstream.torch_private import size_oblivious
from tests import harness
from tests.case_kinds import FROM_ONE, ROW
from tests.corpus import _one, _two
from tests.harness import FLOAT, INT8, cases
from tests.passes.checks import check_prepared

WINDOW = _two("window_mean", lambda x, y: torch.cat([y, x], 1)[:, -3:].mean(1), ROW, (1, 1, 4), FROM_ONE)
TAIL = _one("tail_by_size", lambda x: x[:, x.shape[1] - 2 :].mean(1), ROW, FROM_ONE)


def mean_by_hand(x):
    last = x.repeat_interleave(2, 2)[:, -2:]  # Stock asks of the repeat whether the length is 1.
    return last.sum(1) / last.shape[1]


MEAN_BY_HAND = _one("mean_by_hand", mean_by_hand, ROW, FROM_ONE)


def test_before_quantization(quick_observers):
    check_prepared(ClampSliceBoundsPass, WINDOW)


@cases(WINDOW, slow=[TAIL, _one("first_eight", lambda x: x.flatten(1)[:, :8].tanh(), ROW, FROM_ONE)])
def test_lowered(executor, lowered, case, target):
    if target == INT8 or HAS_PRE_DECOMPOSITION_HOOK:
        lowered(ClampSliceBoundsPass, case, target)
    else:  # executorch 1.4 has no stage for this pass in float.
        harness.check(executor, case, target)


def test_a_plain_export_gets_a_warning(quick_observers):
    with pytest.warns(UserWarning, match="if your model reads its length.*backed_size_oblivious=True"):
        harness.prepare(WINDOW, INT8)


@pytest.mark.parametrize("target", [FLOAT, INT8])
def test_the_export_that_the_warning_asks_for(executor, quick_observers, target):
    module, samples = MEAN_BY_HAND.build(), [MEAN_BY_HAND.inputs(x) for x in MEAN_BY_HAND.trial_sizes()]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "torch.export traced")
        with size_oblivious():
            program = harness.export(MEAN_BY_HAND, module)
        if target == INT8:
            module = harness.quantize(program, target, samples, original=module)
            program = harness.export(MEAN_BY_HAND, module)
        lowering = harness.lower_checked(program, target)
    assert not lowering.cpu_targets or not HAS_PRE_DECOMPOSITION_HOOK
    for inputs in samples:
        harness.assert_matches(executor, lowering, program, module, inputs, {})


@pytest.mark.slow
@pytest.mark.parametrize("target", [FLOAT, INT8])
def test_the_verifier_exports_in_that_way(target):
    case = MEAN_BY_HAND
    inputs = case.inputs(case.example_sizes())
    report = arm_passes.verify(case.build(), inputs, dynamic_shapes=case.dynamic_shapes(), target=target)
    assert report.exit_code == 0, report
