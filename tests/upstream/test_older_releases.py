"""A program is delegated from the release that its reason names, and not before."""

import pytest
import torch
from torch import nn

from arm_passes.upstream.arm import RELEASE
from tests import harness
from tests.corpus import HW, IMAGE, SEQ, T, _one


def _relu_into_cat(name, layer, shape, ranges):
    return _one(name, lambda x, f: torch.cat([x, f(x).relu()], 1), shape, ranges, lambda: [layer])


_BOOLEANS = _one("equal_booleans", lambda x: torch.where((x > 9) == (x > 8), -x, x), SEQ, T)

_POOL = _one("pool_without_stride", lambda x: torch.max_pool2d(x, 2), IMAGE, HW)

FIRST_LOWERED = [
    ((1, 5), harness.FLOAT, _POOL),
    ((1, 5), harness.INT8, _POOL),
    ((1, 5), harness.FLOAT, _one("prod", lambda x: x.tanh().prod(-1), SEQ, T)),
    ((1, 5), harness.INT8, _relu_into_cat("conv_relu", nn.Conv2d(3, 3, 1), IMAGE, HW)),
    ((1, 5), harness.INT8, _relu_into_cat("linear_relu", nn.Linear(8, 8), SEQ, T)),
    ((1, 6), harness.FLOAT, _one("finite", lambda x: x.masked_fill(x.isnan() | x.isinf(), 0.0), SEQ, T)),
    ((1, 6), harness.FLOAT, _one("broadcast_copy", lambda x: (x * 2.0).copy_(x[:, :1]).sum(1), SEQ, T)),
    ((1, 6), harness.FLOAT, _one("cast_copy", lambda x: (x * 2.0).copy_(x > 0) * 3.0, SEQ, T)),
    ((1, 6), harness.FLOAT, _BOOLEANS),
    ((1, 6), harness.INT8, _BOOLEANS),
    ((1, 6), harness.INT8, _one("power", lambda x: (x.abs() + 1) ** x.tanh(), SEQ, T)),
]


@pytest.mark.parametrize(("release", "target", "case"), FIRST_LOWERED, ids=lambda x: getattr(x, "name", ""))
def test_the_reason_names_the_release(executor, release, target, case):
    lowering = harness.check(executor, case, target, delegated=release <= RELEASE or None)
    reasons = [each.reason for each in lowering.partitioner.cpu_operators]
    assert bool(reasons) == (release > RELEASE), reasons
    assert [each for each in reasons if "needs executorch {}.{}".format(*release) not in each] == []
