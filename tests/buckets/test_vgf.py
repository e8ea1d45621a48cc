"""VGF: the real converter, and ``executorch.runtime`` on CPU Vulkan."""

import json
import subprocess
from pathlib import Path

import pytest
import torch
from executorch.backends.arm.vgf import VgfCompileSpec

import arm_passes
from arm_passes import cli
from arm_passes.buckets import Manifest, UsageError, compile_buckets
from arm_passes.model.errors import ExecutionError
from arm_passes.running.runtime import vgf
from tests.buckets.checks import run_quantized, steps
from tests.buckets.models import NETWORKS, masked_program, model_file
from tests.verification.models import ROOT, write


@pytest.fixture(scope="module")
def runtime():
    with vgf.VgfRuntime() as runtime:
        yield runtime


def run(runtime, result, inputs):
    return runtime.call("run", result.pte, False, [(result.manifest.pick(*inputs).method, inputs)])[0]


@pytest.mark.vgf
@pytest.mark.parametrize("case", NETWORKS.values(), ids=NETWORKS)
def test_float_buckets_match_eager(case, runtime):
    module, program = case.build()
    result = compile_buckets(program, VgfCompileSpec(), case.shapes)
    for inputs in case.inputs():
        torch.testing.assert_close(run(runtime, result, inputs), [module(*inputs)], atol=1e-3, rtol=0)


@pytest.mark.vgf
@pytest.mark.parametrize("case", NETWORKS.values(), ids=NETWORKS)
def test_int8_buckets_match_the_quantized_model(case, runtime):
    module, program = case.build()
    result = compile_buckets(program, VgfCompileSpec("TOSA-1.0+INT"), case.shapes, calibration=case.inputs())
    for inputs in case.inputs():
        actual = run(runtime, result, inputs)
        assert steps(result, actual, run_quantized(result, inputs)) <= 3
        assert steps(result, actual, module(*inputs)) <= 4


@pytest.mark.vgf
def test_the_runtime_outlives_an_error_and_a_crash(runtime):
    result = compile_buckets(masked_program(), VgfCompileSpec(), [(1, 3, 4)])
    x, mask, bias = torch.rand(1, 3, 4), torch.rand(1, 3, 1), torch.rand(4)
    with pytest.raises(ExecutionError):
        runtime.call("run", result.pte, False, [("forward_1x3x4_1x3x1", (x[:, :2], mask[:, :2], bias))])
    runtime._worker.kill()
    torch.testing.assert_close(run(runtime, result, (x, mask, bias)), [(x * mask + bias).sum(1), 3])


@pytest.mark.vgf
def test_the_command_runs_the_program_that_it_writes(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    options = ["--target", "vgf", "--quantize", "--calibration", "example", "--output", "net.pte"]
    assert cli.main([*model_file(tmp_path, "CONVOLUTIONS"), *options]) == 0
    assert "executed by executorch.runtime" in capfd.readouterr().out
    assert Manifest.load("net.pte").inputs[0].quantization.dtype == "int8"


@pytest.mark.vgf
def test_a_given_file_is_run(tmp_path):
    right, other = (torch.nn.Linear(4, 4).eval() for _ in range(2))
    x, path = (torch.randn(3, 4),), tmp_path / "net.pte"
    compile_buckets(torch.export.export(right, x), VgfCompileSpec("TOSA-1.0+FP"), []).save(path)
    assert (report := arm_passes.verify(right, x, pte=path)).ok, report
    assert arm_passes.verify(other, x, pte=path, reproducers=tmp_path).exit_code == 1


@pytest.mark.vgf
def test_a_driver_that_does_not_load_is_not_the_models_fault(tmp_path, monkeypatch, capfd):
    description = {
        "file_format_version": "1.0.0",
        "ICD": {"library_path": "./gone.so", "api_version": "1.3.0"},
    }
    write(tmp_path / "share/vulkan/icd.d/lvp_icd.json", json.dumps(description))
    monkeypatch.setenv(vgf.PREFIX_VARIABLE, str(tmp_path))
    assert cli.main([write(tmp_path / "net.py"), "--target", "vgf", "--bucket", "2x9x4"]) == 2
    assert "install_vulkan.sh" in capfd.readouterr().err


@pytest.mark.vgf
def test_where_the_driver_is_looked_for(tmp_path, monkeypatch):
    driver = write(tmp_path / "share/vulkan/icd.d/lvp_icd.json", "{}")
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path))
    monkeypatch.setenv(vgf.PREFIX_VARIABLE, str(tmp_path / "empty"))
    with pytest.raises(UsageError, match=r"holds no lavapipe.*mesa-lavapipe"):
        vgf.vulkan_environment()
    monkeypatch.delenv(vgf.PREFIX_VARIABLE)
    assert Path(vgf.vulkan_environment()["VK_DRIVER_FILES"]).samefile(driver)


def test_the_installer_names_a_missing_micromamba(tmp_path):
    command = [ROOT / "scripts" / "install_vulkan.sh", tmp_path / "vulkan"]
    result = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert result.returncode == 2 and "micromamba is not on PATH" in result.stderr


@pytest.mark.vgf
def test_nested_and_updated_inputs_and_state():
    class Stateful(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(4))

        def forward(self, pair, *, gain):
            self.total.add_(pair["a"].sum(0))
            return pair["b"].mul_(gain) + self.total, pair["a"].relu()

    length = {0: torch.export.Dim("length", max=9)}
    report = arm_passes.verify(
        Stateful().eval(),
        ({"a": torch.randn(5, 4), "b": torch.randn(5, 4)},),
        {"gain": 2},
        dynamic_shapes={"pair": {"a": length, "b": length}, "gain": None},
        target="vgf",
        buckets=["pair_a:5x4"],
        allow_cpu=True,
    )
    assert report.ok and len(report.trials) == 2, report
