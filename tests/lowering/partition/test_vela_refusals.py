"""An operator that vela refuses stays on the CPU, and its neighbours keep their delegate."""

from unittest import mock

import pytest
import torch
from ethosu.vela import vela
from ethosu.vela.errors import CliOptionError
from torch import nn

from arm_passes import CpuFallbackWarning
from arm_passes.passes.numerics.duplicates import FuseDuplicateUsersPass
from patches.vela.faults import Model
from tests import streams


def _left_on_the_cpu(executor, model, shape, bits):
    inputs = (torch.randn(shape),)
    with pytest.warns(CpuFallbackWarning, match="vela refused it"):
        made = streams.build(model, inputs, streams.U55, bits)
    streams.assert_right(executor, made, inputs)
    assert made.delegates
    return [each.operator for each in made.partitioner.cpu_operators if each.failed_pass == "vela"]


def test_an_operator_that_is_refused_alone(executor, quick_observers):
    model = Model(lambda x: (y := x.transpose(0, 1)) @ y.transpose(1, 2))
    assert set(_left_on_the_cpu(executor, model, (1, 65_537, 2), 8)) == {"aten.bmm.default"}


@pytest.mark.slow
def test_operators_that_are_refused_only_together(executor, quick_observers, monkeypatch):
    monkeypatch.setattr(FuseDuplicateUsersPass, "also_compared", lambda *_: None)

    def function(x, linear):
        y = x.tanh()
        return linear(y).relu(), linear(y).clamp(0, 0.5).abs()

    left = _left_on_the_cpu(executor, Model(function, nn.Linear(12, 48)), (3, 16, 7, 12), 16)
    assert set(left) == {"aten.linear.default"}


def test_vela_runs_once_for_a_delegate(quick_observers):
    with mock.patch.object(vela, "main", side_effect=vela.main) as main:
        streams.build(nn.Sigmoid(), (torch.randn(2, 3),), streams.U55)
    assert main.call_count == 1


def test_a_wrong_setting_is_still_an_error(quick_observers):
    with pytest.raises(CliOptionError, match="No_Such_Board"):
        streams.build(nn.Sigmoid(), (torch.randn(2, 3),), streams.U55, system_config="No_Such_Board")


def test_an_old_vela_is_refused(old_vela, quick_observers):
    with pytest.raises(RuntimeError, match=r"pip install ethos-u-vela==5\.2\.0"):
        streams.build(torch.nn.Linear(4, 4), (torch.randn(2, 4),), streams.U55)
