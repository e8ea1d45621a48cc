"""The links before the lowering, and the user's own recipe."""

import pytest
import torch
from executorch.backends.arm.quantizer import arm_quantizer
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from torch import nn

import arm_passes
from arm_passes.passes.base import interpolation
from tests import harness, references
from tests.corpus import One
from tests.verification.models import INT8, LENGTH, Gate

X = (torch.randn(2, 9, 4, generator=torch.Generator().manual_seed(0)),)


def verify(module, **options):
    return arm_passes.verify(module.eval(), X, dynamic_shapes=LENGTH, trials=2, **options)


def converted(module):
    return harness.quantize(torch.export.export(module, X, dynamic_shapes=LENGTH), INT8, [X])


def test_the_sqnr_is_that_of_the_converted_model(tmp_path):
    torch.save(X, path := tmp_path / "x.pt")
    model = converted(Gate())
    report = verify(Gate(), converted=model, input_files=path)
    assert report.sqnr == [pytest.approx(references.sqnr([[model(*X)]], [[Gate()(*X)]]), abs=0.06)]
    assert report.ok and str(report).endswith(f"Sizes proved for the whole range. SQNR {report.sqnr[0]} dB.")


@pytest.mark.parametrize("least", [None, 0])
def test_a_mask_that_swamps_the_range(least, quick_observers):
    def masked(x):
        return (x + torch.tensor([0, 0, 0, -1e4])).softmax(-1)

    report = verify(One(masked), target=INT8, min_sqnr=least)
    assert report.exit_code == (0 if least == 0 else 1) and str(report).endswith("which is poor.")
    assert "a mask's fill value" in report.findings[0].message
    assert any(
        "-1e4" in layer.source or "self.fn" in layer.source for layer in report.worst_layers if layer.cause
    )


def test_noise_behind_an_argmax(quick_observers):
    report = verify(One(lambda x: (x + torch.tensor([0, 0, 0, -1e4])).softmax(-1).argmax(-1)), target=INT8)
    assert report.sqnr[0] < 10 and "below --min-sqnr 10" in report.faults[0].message


@pytest.mark.parametrize("module", [Gate, lambda: converted(Gate())], ids=["float", "quantized"])
def test_a_least_sqnr_that_can_check_nothing(module):
    with pytest.raises(ValueError, match="--min-sqnr can check nothing"):
        arm_passes.verify(module(), X, min_sqnr=20)


def test_a_converted_model_that_is_another_model():
    report = verify(Gate(), converted=converted(One(lambda x: -x.tanh())))
    assert "does not compute what the float model does" in report.faults[0].message


@pytest.mark.slow
@pytest.mark.parametrize("is_mended", [True, False])
def test_16_bit_activations(is_mended, monkeypatch):
    if not is_mended:
        monkeypatch.setattr(interpolation, "_MOST_STEPS", 1e9)
    config = arm_quantizer.get_symmetric_a16w8_quantization_config()
    report = verify(One(lambda x: (x * 20).softmax(-1)), quantization_config=config)
    assert (report.ok, report.target, report.cpu_operators) == (is_mended, f"{INT8}+int16", []), report


def test_a_quantizer_brings_its_target():
    quantizer = arm_passes.TOSAQuantizer(TosaCompileSpec("TOSA-1.1+FP+INT+shape"))
    quantizer.set_module_type(nn.Linear, arm_quantizer.get_symmetric_quantization_config())
    report = verify(nn.Sequential(nn.Linear(4, 4), nn.Tanh()), quantizer=quantizer)
    assert report.ok and "FP" in report.target and "your recipe" in report.stage("quantize").summary, report


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"quantizer": arm_passes.TOSAQuantizer}, "configured instance"),
        ({"converted": Gate()}, "holds no quantized tensor"),
        ({"compile_spec": TosaCompileSpec(INT8), "target": "TOSA-1.1+FP+shape"}, "compile spec is for"),
        ({"quantization_config": {}, "converted": Gate()}, "not several"),
    ],
)
def test_a_bad_recipe(options, cause):
    with pytest.raises(ValueError, match=cause):
        verify(Gate(), **options)
