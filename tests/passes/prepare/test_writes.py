"""Writes in place survive quantization: through views, and into buffers."""

import pytest
import torch
from torch import nn

from arm_passes.passes.base.rewrite import Declined
from arm_passes.passes.prepare import writes
from arm_passes.passes.prepare.writes import RemoveWritesPass
from tests import harness
from tests.case_kinds import FRAMES, SIGNAL
from tests.corpus import SEQ, Case, T, _one, _two
from tests.generated.parts import Remember
from tests.harness import FLOAT, INT8, cases
from tests.passes.checks import check_prepared, each_case


class Counter(nn.Module):
    """Updates one buffer in place and one by copy, and reads both."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(2, 2, 3)
        self.register_buffer("tail", torch.zeros(1, 2, 2))
        self.register_buffer("total", torch.full((1, 2), 0.125))

    def forward(self, x):
        frames = torch.cat([self.tail, x], 2)
        self.tail.copy_(frames[:, :, -2:])
        self.total.mul_(0.9).add_(self.conv(frames).relu().mean(2))
        return self.total * 1.5


def _written(x):
    y = x.tanh()
    y[:, 1:3] = 0.5
    y[0, :, ::2] += x[1, :, 1::2]
    y.transpose(0, 2)[3].mul_(2.0)
    return y


WRITTEN = _one("written_in_place", _written, SEQ, T)
STREAMING = Case("streaming", Counter, (SIGNAL,), FRAMES)


def _regrouped(_, x, remember):
    y = x + torch.arange(x.shape[0]).view(-1, 1, 1, 1) * 0.125
    rows = y.reshape(-1, 6)  # To trace this again, torch asks whether the batch divides 6 * h * w.
    return rows, remember(x)


IMAGES, RANGES = ("b", 6, "h", "w"), {"b": (2, 5), "h": (8, 20), "w": (6, 10)}
REGROUPED = _two("regrouped", _regrouped, IMAGES, IMAGES, RANGES, lambda: [Remember()])


@each_case(WRITTEN, STREAMING)
def test_before_quantization(quick_observers, case):
    check_prepared(RemoveWritesPass, case)


def test_a_reshape_that_depends_on_divisibility(quick_observers):
    check_prepared(RemoveWritesPass, REGROUPED, narrowed=True)


def test_a_write_that_cannot_be_replaced_is_never_just_left(monkeypatch):
    def decline(write, build):
        raise Declined("no new value", write)

    monkeypatch.setattr(writes, "_new_value", decline)
    with pytest.raises(Declined, match="no new value"):
        harness.prepare(STREAMING, INT8)


@cases(
    STREAMING,
    slow=[WRITTEN, _one("copy_of_booleans", lambda x: (x * 2.0).copy_(x > 0) * 3.0, SEQ, T)],
    targets=[INT8],
)
def test_lowered(lowered, case, target):
    lowered(RemoveWritesPass, case, target)


@cases(
    STREAMING,
    slow=[WRITTEN, _one("copy_of_booleans", lambda x: (x * 2.0).copy_(x > 0) * 3.0, SEQ, T)],
    targets=[FLOAT],
)
def test_in_float(executor, case, target):
    harness.check_delegated(executor, case, target)


def test_calibration_leaves_the_users_buffers_alone(quick_observers):
    module, x = Counter().eval(), torch.randn(1, 2, 12)
    harness.quantize(torch.export.export(module, (x,)), INT8, [(x,), (x + 1,)])
    assert not module.tail.any() and (module.total == 0.125).all()
