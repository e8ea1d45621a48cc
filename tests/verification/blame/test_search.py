"""Faults planted in the pipeline are found, and laid to the right pass, node, line and size."""

import json

import pytest
import torch
from executorch.backends.arm import _passes as stock
from executorch.backends.arm._passes.arm_pass_manager import register_pass_insertions_after
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass, PassResult

import arm_passes
from arm_passes import cli
from arm_passes.upstream.tools import scoped_pass_insertions
from tests.verification import models
from tests.verification.models import EXAMPLE, INT8, LENGTH, RELEASE, Gate


def verify_with(planted, after=stock.ConvertToClampPass, model=None, **options):
    with scoped_pass_insertions():
        register_pass_insertions_after(after, [planted])
        inputs = (torch.randn(2, 9, 4),)
        return arm_passes.verify((model or Gate()).eval(), inputs, dynamic_shapes=LENGTH, trials=3, **options)


def only_fault(report, stage):
    assert report.exit_code == 1
    (fault,) = [each for each in report.faults if each.stage == stage]
    return fault


@pytest.mark.parametrize("options", [{"stock": True}, {}, {"target": INT8}], ids=["stock", "ours", "int8"])
def test_wrong_number(options):
    fault = only_fault(verify_with(models.WrongOperatorPass(), **options), "numerics")
    assert (fault.blame.pass_name, fault.blame.operator) == ("WrongOperatorPass", "aten.tanh.default")
    assert "models.py" in fault.blame.source and "torch.sigmoid(x)" in fault.blame.source
    assert fault.shapes == {"x": (2, 4, 4)}


class WrongScalePass(ExportPass):
    def call(self, graph_module):
        last = graph_module.graph.find_nodes(op="call_function", target=ops.backend.tosa.RESCALE.default)[-1]
        last.update_arg(2, [last.args[2][0] / 2])
        graph_module.recompile()
        return PassResult(graph_module, True)


def test_wrong_number_after_quantization_is_folded():
    report = verify_with(WrongScalePass(), after=stock.InsertTableOpsPass, target=INT8)
    blame = only_fault(report, "numerics").blame
    assert (blame.pass_name, blame.operator) == ("WrongScalePass", "tosa.RESCALE.default")


@pytest.mark.parametrize("use_stock", [True, False])
def test_crash(use_stock):
    report = verify_with(models.CrashingPass(), stock=use_stock)
    fault = only_fault(report, "lower")
    assert "no rule for sigmoid" in fault.message
    assert (fault.blame.pass_name, fault.blame.operator) == ("CrashingPass", "aten.sigmoid.default")
    assert report.stage("numerics").status == "skipped"
    assert "Traceback" not in str(report) and "Traceback" in fault.traceback


@pytest.mark.parametrize("use_stock", [True, False])
def test_added_guard(use_stock):
    fault = only_fault(verify_with(models.GuardingPass(), stock=use_stock), "guards")
    assert fault.blame.pass_name == "GuardingPass"
    assert fault.shapes == {"x": (2, 15, 4)}


@pytest.mark.parametrize("use_stock", [True, False])
def test_raw_symint(use_stock):
    fault = only_fault(verify_with(models.RawSymIntPass(), stock=use_stock), "raw-symints")
    assert (fault.blame.pass_name, fault.blame.operator) == ("RawSymIntPass", "aten.view_copy.default")
    assert "view_copy" in fault.blame.graph_after and "view_copy" not in fault.blame.graph_before


def test_a_quantizer_pass_that_changes_the_result(monkeypatch):
    def spoil(self, graph_module):
        for node in graph_module.graph.find_nodes(op="call_function", target=torch.ops.aten.sigmoid.default):
            node.target = torch.ops.aten.tanh.default
        graph_module.recompile()
        return PassResult(graph_module, True)

    monkeypatch.setattr(stock.RemoveGraphAssertsPass, "__call__", spoil)
    report = arm_passes.verify(Gate().eval(), (torch.randn(2, 9, 4),), target=INT8, stock=True)
    assert all(trial.error <= 3 for trial in report.trials)
    assert only_fault(report, "numerics").blame.pass_name == "RemoveGraphAssertsPass"


@pytest.mark.slow
def test_stock_int8_convolution_and_its_reproducer(tmp_path, capfd):
    arguments = ["--target", INT8, "--stock", "--trials", "4", "--reproducers", str(tmp_path / "a b")]
    assert cli.main([str(EXAMPLE), *arguments, "--json", str(tmp_path / "first.json")]) == 1
    (first,) = json.loads((tmp_path / "first.json").read_text())["reports"]
    output = capfd.readouterr()
    assert output.err == "" and "\x1b" not in output.out
    assert f"verify-arm '{first['reproducer']}'" in output.out
    if RELEASE >= (1, 6):  # Earlier releases crash before they get as far.
        (fault,) = [each for each in first["findings"] if each["stage"] == "numerics"]
        assert fault["blame"]["pass_name"] == "InsertDynamicPaddingPass"
        assert fault["blame"]["operator"] == "tosa.PAD.default"
        assert "self.conv(image)" in fault["blame"]["source"]
        assert fault["shapes"] == {"image": [1, 3, 8, 8]}
        folder = tmp_path / "a b" / "strided_conv"
        assert "tosa.PAD" not in (folder / "numerics.before.InsertDynamicPaddingPass.txt").read_text()
        assert "tosa.PAD" in (folder / "numerics.after.InsertDynamicPaddingPass.txt").read_text()

    replay = arm_passes.verify(first["reproducer"])
    assert [(each.stage, each.blame and each.blame.pass_name) for each in replay.findings] == [
        (each["stage"], each["blame"] and each["blame"]["pass_name"]) for each in first["findings"]
    ]


def test_passes_that_a_model_file_registers_are_replayed_and_do_not_leak(tmp_path):
    path = models.write(
        tmp_path / "net.py",
        """
        import torch
        from executorch.backends.arm._passes import ConvertToClampPass, arm_pass_manager
        from tests.verification.models import Gate, WrongOperatorPass

        arm_pass_manager.register_pass_insertions_after(ConvertToClampPass, [WrongOperatorPass()])
        ModelUnderTest, ModelInputs = Gate().eval(), (torch.randn(2, 3),)
        """,
    )
    report = arm_passes.verify(path, reproducers=tmp_path, stock=True)
    assert only_fault(arm_passes.verify(report.reproducer), "numerics").blame.pass_name == "WrongOperatorPass"
    assert arm_passes.verify(Gate().eval(), (torch.randn(2, 3),), stock=True).ok
