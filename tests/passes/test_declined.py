"""Each pass says why it declines an operator, and the partitioner passes that on."""

import pytest
import torch
import torch.nn.functional as F

from tests import harness
from tests.corpus import HW, IMAGE, SEQ, T, _one, _two
from tests.hard_cases import Unbounded

FLOAT, INT8 = harness.FLOAT, harness.INT8


def unbounded(function):
    return Unbounded("", _one("", function, SEQ, T).build, (SEQ,), T)


DECLINED = {
    "its step varies": (unbounded(lambda x: x + torch.arange(0.0, 8 * x.shape[1], x.shape[1])), FLOAT),
    "stored as a table": (unbounded(lambda x: x + torch.arange(x.shape[1], dtype=x.dtype)[:, None]), FLOAT),
    "positions in int64": (unbounded(lambda x: F.pad(x, (0, 0, 1, 1)).tril()), FLOAT),
    "its weight has a dynamic shape": (_two("", F.linear, SEQ, ("t", 8), T), FLOAT),
    "divisor_override": (_one("", lambda x: F.avg_pool2d(x.tanh(), 2, divisor_override=3), IMAGE, HW), INT8),
    "its int32 arithmetic holds": (unbounded(lambda x: x.mean(1)), INT8),
    "its int32 accumulator holds": (unbounded(lambda x: x.mT @ x), INT8),
    "its int32 sum holds": (unbounded(lambda x: x.cumsum(1)), INT8),
    "its number of windows varies": (
        _one("", lambda x: F.adaptive_avg_pool2d(x, (x.shape[2] // 2, 2)), IMAGE, HW),
        FLOAT,
    ),
    "its positions need smaller": (unbounded(lambda x: F.interpolate(x[None], size=(5, 5))), FLOAT),
    "an index may come twice": (
        _one("", lambda x: F.max_unpool2d(*F.max_pool2d(x, 3, 1, return_indices=True), 3, 1), IMAGE, HW),
        FLOAT,
    ),
    "fixed number of rows": (_one("", lambda x: x.topk(2, 1).values, SEQ, T), FLOAT),
}


@pytest.mark.parametrize(("reason", "program"), DECLINED.items(), ids=DECLINED)
def test_the_reason(reason, program):
    case, target = program
    lowering = harness.lower(harness.prepare(case, target, narrowed=True)[0], target)
    assert any(reason in each.reason and not each.failed_pass for each in lowering.partitioner.cpu_operators)
