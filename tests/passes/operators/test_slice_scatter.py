"""Writes to a slice or a row of a dynamic tensor."""

from arm_passes.passes.operators.slice_scatter import DecomposeDynamicSliceScatterPass
from tests import harness
from tests.corpus import SEQ, T, _one
from tests.harness import cases
from tests.passes.checks import check_alone, each_case


def _assign_slice(x):
    y = x.clone()
    y[:, 1:3] = 0.5
    return y


def _assign_last(x):
    y = x.clone()
    y[:, -1] = x[:, 0] * 2.0
    return y


ROW_WRITTEN = _one("scattered_row", lambda x: x.select_scatter(x[:, 0].tanh(), 1, -1) * 2.0, SEQ, T)
ROWS = [ROW_WRITTEN, _one("assign_last", _assign_last, SEQ, T)]
EVERY_OTHER = _one("every_other", lambda x: x.slice_scatter(x[..., 1::2].tanh(), 2, 1, None, 2), SEQ, T)
FRONT = _one("front", lambda x: x.slice_scatter(x[:, :2].tanh(), 1, 0, 2), SEQ, T)


@each_case(EVERY_OTHER, FRONT)
def test_alone(case):
    check_alone(DecomposeDynamicSliceScatterPass, case)


@cases(FRONT, slow=[_one("assign_slice", _assign_slice, SEQ, {"t": (6, 24)})])
def test_lowered(lowered, case, target):
    lowered(DecomposeDynamicSliceScatterPass, case, target)


@cases(slow=ROWS, targets=[harness.INT8])
def test_a_row(lowered, case, target):
    lowered(DecomposeDynamicSliceScatterPass, case, target)


@cases(slow=ROWS, targets=[harness.FLOAT])
def test_a_row_in_float_which_exir_decomposes_itself(executor, case, target):
    harness.check_delegated(executor, case, target)
