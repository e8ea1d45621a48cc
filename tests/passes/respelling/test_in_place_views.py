"""A shape that is changed in place, by the user or by Arm's quantizer, along a derived size."""

import pytest

from arm_passes.passes.respelling.in_place_views import ViewInsteadOfWritePass
from tests import harness
from tests.corpus import _one
from tests.harness import FLOAT, INT8
from tests.passes.checks import changing_on_1_6, check_whole

SHAPE, RANGES = ("b", 3, ("h", 3, 2), ("h", 3, 2)), {"b": (2, 5), "h": (2, 4)}


def _of_rows(function):
    return _one("", lambda x: function(x.reshape(-1, x.shape[3])), SHAPE, RANGES)


def _turned(rows):
    y = rows.tanh()
    before = y[0]
    y.t_().unsqueeze_(0)
    return y.mul_(2.0).sum(2) + before


def _restrided(rows):
    y = rows.tanh()
    y.as_strided_((y.shape[1], y.shape[0]), (1, y.shape[1]))
    return y * 2.0


@pytest.mark.parametrize(
    ("function", "target"),
    [(_turned, FLOAT), (_turned, INT8), (lambda rows: rows.mean(0) @ rows.tanh().mT, INT8)],
    ids=["the-users-float", "the-users-int8", "the-quantizers"],
)
def test_a_shape_that_is_changed_in_place(executor, quick_observers, function, target):
    with changing_on_1_6(ViewInsteadOfWritePass):  # 1.4 has made the graph functional by then.
        check_whole(executor, _of_rows(function), target)


def test_strides_that_are_changed_in_place(executor):
    with changing_on_1_6(ViewInsteadOfWritePass):
        harness.check(executor, _of_rows(_restrided), FLOAT)
