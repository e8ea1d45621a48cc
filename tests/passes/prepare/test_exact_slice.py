"""A slice has its true length where a size is 1, although torch traces as if none were."""

import torch

from arm_passes.passes.prepare.exact_slice import ClampSliceBoundsPass
from arm_passes.upstream.older_releases import HAS_PRE_DECOMPOSITION_HOOK
from tests import harness
from tests.case_kinds import FROM_ONE, ROW
from tests.corpus import _one, _two
from tests.harness import INT8, cases
from tests.passes.checks import check_prepared

WINDOW = _two("window_mean", lambda x, y: torch.cat([y, x], 1)[:, -3:].mean(1), ROW, (1, 1, 4), FROM_ONE)
TAIL = _one("tail_by_size", lambda x: x[:, x.shape[1] - 2 :].mean(1), ROW, FROM_ONE)


def test_before_quantization(quick_observers):
    check_prepared(ClampSliceBoundsPass, WINDOW)


@cases(WINDOW, slow=[TAIL, _one("first_eight", lambda x: x.flatten(1)[:, :8].tanh(), ROW, FROM_ONE)])
def test_lowered(executor, lowered, case, target):
    if target == INT8 or HAS_PRE_DECOMPOSITION_HOOK:
        lowered(ClampSliceBoundsPass, case, target)
    else:  # executorch 1.4 has no stage for this pass in float.
        harness.check(executor, case, target)
