"""``arm_passes.verify`` on the kinds of model that people bring."""

import torch
from torch import nn
from torch.export import Dim

import arm_passes
from tests.corpus import One
from tests.verification.models import INT8, LENGTH, Gate


class Nested(nn.Module):
    def forward(self, pair, *, mask, gain=1.0):
        total = (pair["a"] + pair["b"]) * gain
        return {"total": total, "rest": (total * mask, None)}


def test_nested_and_keyword_inputs_with_several_outputs():
    a, b, mask = torch.randn(2, 9), torch.randn(2, 9), (torch.rand(2, 9) > 0.5).float()
    shapes = {"pair": {"a": LENGTH[0], "b": LENGTH[0]}, "mask": LENGTH[0], "gain": None}
    model = Nested().train()
    inputs = ({"a": a, "b": b},), {"mask": mask, "gain": 2.0}
    report = arm_passes.verify(model, *inputs, dynamic_shapes=shapes, target=INT8, trials=3)
    assert report.ok, report
    assert report.unit == "steps" and all(trial.float_error is not None for trial in report.trials)
    assert model.training


def test_a_declared_size_of_one_is_run():
    shapes = ({0: Dim("batch", max=6)},)
    report = arm_passes.verify(Gate().eval(), (torch.randn(3, 4),), dynamic_shapes=shapes)
    assert report.ok, report
    assert [trial.shapes["x"][0] for trial in report.trials] == [1, 2, 3, 4, 5, 6]


def test_operators_on_the_cpu_come_with_reasons():
    model = One(lambda x: (x + x).topk(2).values).eval()
    for stock in (True, False):
        report = arm_passes.verify(model, (torch.randn(2, 5),), stock=stock)
        assert report.ok and report.delegated_share == 0.5
        (entry,) = report.cpu_operators
        assert "topk" in entry.operator and "no reason" not in entry.reason


def test_nothing_delegated_is_no_pass():
    report = arm_passes.verify(One(lambda x: x.sort(1).values).eval(), (torch.randn(2, 5),))
    assert not report.ok and "nothing was delegated" in report.faults[0].message


def test_inputs_and_calibration_from_files(tmp_path):
    torch.save([torch.randn(2, 5, 4), torch.randn(2, 23, 4)], path := tmp_path / "real.pt")
    program = torch.export.export(Gate(), (torch.randn(2, 9, 4),), dynamic_shapes=({1: Dim("t", max=32)},))
    report = arm_passes.verify(program, target=INT8, trials=0, input_files=path, calibration_files=[path])
    assert report.ok, str(report)
    assert [(trial.shapes["x"][1], trial.why) for trial in report.trials] == [(5, "real.pt"), (23, "real.pt")]
    assert "2 inputs" in report.stage("quantize").summary


def test_level_limits_hold_where_the_target_names_a_level():
    model, inputs = nn.AvgPool2d((1, 8200)).eval(), (torch.randn(1, 1, 1, 8200),)
    assert arm_passes.verify(model, inputs, target="TOSA-1.0+FP", stock=True).ok
    report = arm_passes.verify(model, inputs, target="TOSA-1.0+FP+8K", stock=True)
    assert "MAX_KERNEL" in report.faults[0].message


def test_a_static_model_on_ethos_u():
    report = arm_passes.verify(nn.Conv2d(3, 4, 3).eval(), (torch.randn(1, 3, 8, 8),), target="ethos-u55-128")
    assert report.ok, report
    assert report.stage("command-stream").status == report.stage("runtime").status == "passed"
