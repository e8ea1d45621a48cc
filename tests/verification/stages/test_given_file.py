"""A .pte is checked as it was written: ours on the way out, and the user's with --pte."""

import pytest
import torch
from executorch.backends.arm.quantizer import get_symmetric_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from torch import nn
from torch.export import Dim
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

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
        lambda x, layer: (layer(x).topk(3).values * x.shape[0]).view(-1).tanh(), nn.Linear(4, 4)
    ).eval()


def write(path, module, target=harness.FLOAT, shapes=LENGTH):
    program = torch.export.export(module, X, dynamic_shapes=shapes)
    with torch.no_grad():
        path.write_bytes(harness.lower(program, target).manager.to_executorch().buffer)
    return path


def verify(module, **options):
    return arm_passes.verify(module, X, dynamic_shapes=LENGTH, trials=3, **options)


@pytest.mark.slow
def test_a_float_file(tmp_path):
    path = write(tmp_path / "net.pte", network(0))
    report = verify(network(0), pte=path, allow_cpu="topk")
    assert report.ok and (len(report.trials), report.delegates) == (3, 2), report
    report = verify(network(1), pte=path, reproducers=tmp_path)
    assert report.exit_code == arm_passes.verify(report.reproducer).exit_code == 1


@pytest.mark.slow
def test_an_int8_file(tmp_path):
    right, other = (nn.Sequential(nn.Linear(4, 16), nn.Tanh()).eval() for _ in range(2))
    converted = harness.quantize(torch.export.export(right, X, dynamic_shapes=LENGTH), INT8, CALIBRATION)
    path = write(tmp_path / "net.pte", converted, INT8)
    exactly, roughly = verify(right, pte=path, converted=converted), verify(right, pte=path)
    assert exactly.ok and not exactly.findings, exactly
    assert roughly.ok and "scales of its own" in roughly.notes[-1], roughly
    assert not verify(other, pte=path).ok


@pytest.mark.slow
def test_the_least_sqnr_is_asked_of_the_file_alone(tmp_path):
    model = nn.Sequential(nn.Linear(4, 16), nn.Tanh()).eval()
    program = torch.export.export(model, X, dynamic_shapes=LENGTH)
    path = write(tmp_path / "net.pte", harness.quantize(program, INT8, CALIBRATION), INT8)
    report = verify(model, pte=path, min_sqnr=80, reproducers=tmp_path)
    (fault,) = report.faults
    assert "below --min-sqnr 80. That is the file's own figure" in fault.message


def wide(spoil=None):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 256), nn.ReLU(), nn.Linear(256, 8)).eval()
    with torch.no_grad():
        if spoil == "larger":
            model[0].weight *= 1.08
        elif spoil == "negated":
            model[0].weight[7] *= -1
    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "spread", "per_channel"),
    [("larger", 1, True), ("negated", 1, True), (None, 0.6, True), (None, 4, True), (None, 1, False)],
)
def test_a_quantized_file_of_other_weights(spoil, spread, per_channel, tmp_path, quick_observers):
    """The right file passes however it was calibrated, since its scales are fitted."""
    spec = TosaCompileSpec("TOSA-1.0+INT")
    quantizer = arm_passes.TOSAQuantizer(spec).set_global(get_symmetric_quantization_config(per_channel))
    prepared = prepare_pt2e(torch.export.export(wide(spoil), X).module(), quantizer)
    for (each,) in CALIBRATION:
        prepared(each[:5] * spread)
    path = write(tmp_path / "net.pte", convert_pt2e(prepared), "TOSA-1.0+INT", None)
    report = arm_passes.verify(wide(), X, pte=path)
    assert report.exit_code == (1 if spoil else 0), report


def test_a_file_that_has_dropped_the_initial_state(tmp_path):
    """Zeros too: a device does not clear the memory that it plans."""
    (model := Accumulator().eval()).state.zero_()
    lowering = harness.lower(torch.export.export(model, X), harness.FLOAT, harness.STOCK)
    (tmp_path / "net.pte").write_bytes(lowering.manager.to_executorch().buffer)
    (fault,) = arm_passes.verify(model, X, pte=tmp_path / "net.pte").faults
    assert "no initial value" in fault.message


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


def test_every_method_is_checked(tmp_path):
    modules = {"forward": nn.Tanh(), "other": nn.Sigmoid()}
    programs = {name: torch.export.export(each, X, dynamic_shapes=LENGTH) for name, each in modules.items()}
    lowered = {name: harness.lower(each, harness.FLOAT).program for name, each in programs.items()}
    (tmp_path / "net.pte").write_bytes(pte.serialize(lowered).buffer)
    report = verify(nn.Tanh().eval(), pte=tmp_path / "net.pte")
    assert {(each.why.endswith("in other"), each.status) for each in report.trials} == {
        (True, "failed"),
        (False, "passed"),
    }


def test_a_shape_that_no_bucket_has_is_bad_input(tmp_path):
    path = write(tmp_path / "net.pte", nn.Tanh(), shapes=None)
    with pytest.raises(ValueError, match="no bucket takes input:3x4"):
        verify(nn.Tanh().eval(), pte=path, shapes=["3x4"])


def test_the_state_that_buckets_share(tmp_path):
    options = {"target": "TOSA-1.0+FP", "buckets": ["2x4", "8x4"], "output": tmp_path / "net.pte"}
    assert verify(Accumulator().eval(), **options).ok
    report = verify(Accumulator().eval(), pte=tmp_path / "net.pte")
    assert report.ok and "calls across buckets" in [each.why for each in report.trials], report
