"""An operator that vela refuses stays on the CPU, and its neighbours keep their delegate."""

import pytest
import torch
from ethosu.vela.errors import CliOptionError
from torch import nn

from arm_passes import CpuFallbackWarning
from arm_passes.passes.numerics.duplicates import FuseDuplicateUsersPass
from patches.vela.faults import Model
from tests import streams


@pytest.fixture
def on_velas_start(tmp_path, monkeypatch):
    """Has each new process of vela's run a statement first. The file of its graph is ``graph``."""

    def run_first(statement):
        (tmp_path / "sitecustomize.py").write_text(
            "import os, pathlib, signal, sys\n"
            "if 'ethosu.vela' in sys.orig_argv:\n"
            "    graph = next(pathlib.Path(x) for x in sys.orig_argv if x.endswith('.tosa'))\n"
            f"    {statement}\n"
        )
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return run_first


def _left_on_the_cpu(executor, model, shape, bits, reason="vela refused it"):
    inputs = (torch.randn(shape),)
    with pytest.warns(CpuFallbackWarning, match=reason):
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


def test_an_operator_that_crashes_vela(executor, quick_observers, on_velas_start):
    on_velas_start("if b'table' in graph.read_bytes(): os.kill(os.getpid(), signal.SIGSEGV)")
    model = Model(lambda x, linear: linear(x).sigmoid(), nn.Linear(3, 4))
    assert _left_on_the_cpu(executor, model, (2, 3), 8, "crashed with SIGSEGV") == ["aten.sigmoid.default"]


def test_too_little_memory_is_no_fault_of_an_operator(quick_observers, on_velas_start):
    on_velas_start("os.kill(os.getpid(), signal.SIGKILL)")
    with pytest.raises(MemoryError, match="killed vela"):
        streams.build(nn.Sigmoid(), (torch.randn(2, 3),), streams.U55)


def test_vela_runs_once_for_a_delegate(quick_observers, on_velas_start, capsys):
    on_velas_start("print('vela starts')")
    streams.build(nn.Sigmoid(), (torch.randn(2, 3),), streams.U55)
    printed = capsys.readouterr().out
    assert printed.count("vela starts") == printed.count("Network summary") == 1


def test_a_wrong_setting_is_still_an_error(quick_observers):
    with pytest.raises(CliOptionError, match="No_Such_Board"):
        streams.build(nn.Sigmoid(), (torch.randn(2, 3),), streams.U55, system_config="No_Such_Board")


def test_an_old_vela_is_refused(old_vela, quick_observers):
    with pytest.raises(RuntimeError, match=r"pip install ethos-u-vela==5\.2\.0"):
        streams.build(torch.nn.Linear(4, 4), (torch.randn(2, 4),), streams.U55)
