"""A .pte is checked as it was written: ours on the way out, and the user's with --pte."""

import pytest
import torch
from torch import nn
from torch.export import Dim

import arm_passes
from arm_passes.upstream import pte
from arm_passes.verification.stages import lowering
from tests import harness
from tests.corpus import One
from tests.verification.checks.test_faults import Accumulator
from tests.verification.models import INT8

X, LENGTH = (torch.linspace(-2, 2, 20).view(4, 5).T.contiguous(),), ({0: Dim("t", min=2, max=9)},)
CALIBRATION = [(each,) for each in torch.randn(8, 9, 4, generator=torch.Generator().manual_seed(0))]


def network(seed):
    torch.manual_seed(seed)
    return One(
        lambda x, layer: (layer(x).sort(1).values * x.shape[0]).view(-1).tanh(), nn.Linear(4, 4)
    ).eval()


def write(path, module, target=harness.FLOAT, shapes=LENGTH):
    program = torch.export.export(module, X, dynamic_shapes=shapes)
    with torch.no_grad():
        path.write_bytes(harness.lower(program, target).manager.to_executorch().buffer)
    return path


def verify(module, **options):
    return arm_passes.verify(module, X, dynamic_shapes=LENGTH, trials=3, **options)


def test_a_float_file(tmp_path):
    path = write(tmp_path / "net.pte", network(0))
    report = verify(network(0), pte=path, allow_cpu="sort")
    assert report.ok and (len(report.trials), report.delegates) == (3, 2), report
    report = verify(network(1), pte=path, reproducers=tmp_path)
    assert report.exit_code == arm_passes.verify(report.reproducer).exit_code == 1


def test_an_int8_file(tmp_path):
    right, other = (nn.Sequential(nn.Linear(4, 16), nn.Tanh()).eval() for _ in range(2))
    converted = harness.quantize(torch.export.export(right, X, dynamic_shapes=LENGTH), INT8, CALIBRATION)
    path = write(tmp_path / "net.pte", converted, INT8)
    exactly, roughly = verify(right, pte=path, converted=converted), verify(right, pte=path)
    assert exactly.ok and not exactly.findings, exactly
    assert roughly.ok and "only compared with the float model" in roughly.findings[0].message, roughly
    assert not verify(other, pte=path).ok


def test_the_least_sqnr_is_asked_of_the_file_alone(tmp_path):
    model = nn.Sequential(nn.Linear(4, 16), nn.Tanh()).eval()
    program = torch.export.export(model, X, dynamic_shapes=LENGTH)
    path = write(tmp_path / "net.pte", harness.quantize(program, INT8, CALIBRATION), INT8)
    report = verify(model, pte=path, min_sqnr=80, reproducers=tmp_path)
    assert [each.message for each in report.faults] == ["the file's SQNR is below --min-sqnr 80"]


def test_a_file_that_has_dropped_the_initial_state(tmp_path):
    report = verify(Accumulator().eval(), pte=write(tmp_path / "net.pte", Accumulator()))
    assert not report.ok and "no initial value" in report.findings[0].message


def test_a_file_for_a_smaller_range(tmp_path):
    path = write(tmp_path / "net.pte", nn.Tanh(), shapes=({0: Dim("t", min=2, max=6)},))
    assert "plans memory for [6, 4]" in verify(nn.Tanh().eval(), pte=path).faults[0].message


def test_no_pte(tmp_path):
    whole = write(tmp_path / "net.pte", nn.Tanh()).read_bytes()
    for data, cause in ((b"hello world", "is no .pte"), (whole[: len(whole) // 2], "truncated")):
        (tmp_path / "bad.pte").write_bytes(data)
        with pytest.raises(ValueError, match=cause):
            verify(nn.Tanh(), pte=tmp_path / "bad.pte")


@pytest.mark.parametrize("loss", ["initial value of state", "other delegates"])
def test_a_serializer_that_loses_something(loss, monkeypatch):
    def serialize(methods):
        (program,) = methods.values()
        if loss == "other delegates":
            program.graph_module.lowered_module_0._processed_bytes += b"\0"
        else:
            program.state_dict["state"] = torch.zeros(4)
        return pte.serialize(methods)

    monkeypatch.setattr(lowering, "serialize", serialize)
    (fault,) = verify(Accumulator().eval()).faults
    assert fault.stage == "to-executorch" and loss in fault.message
