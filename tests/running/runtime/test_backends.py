"""ExecuTorch's own runtime runs our files, once the host backends are registered."""

import copy

import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.extension.pybindings import portable_lib
from executorch.runtime import Runtime
from torch import nn
from torch.export import Dim

import arm_passes
from arm_passes.buckets import Runner, UsageError, compile_buckets
from arm_passes.running.runtime import build
from arm_passes.upstream.pte import read_methods
from tests import harness
from tests.corpus import One

FLOAT, LENGTH = TosaCompileSpec("TOSA-1.0+FP"), ({0: Dim("length", min=2, max=9)},)


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(4))

    def forward(self, x):
        self.total.add_(x.sum(0))
        return x.tanh() + self.total


def test_a_dynamic_file_runs_at_each_size():
    model = nn.Sequential(nn.Linear(4, 3), nn.Tanh()).eval()
    program = torch.export.export(model, (torch.randn(5, 4),), dynamic_shapes=LENGTH)
    pte = harness.lower(program, harness.FLOAT).manager.to_executorch().buffer
    arm_passes.register_backends()
    arm_passes.register_backends()
    loaded = Runtime.get().load_program(pte)
    for x in (torch.randn(9, 4), torch.randn(2, 4)):
        torch.testing.assert_close(loaded.load_method("forward").execute([x]), [model(x)])


@pytest.mark.parametrize("is_shared", [True, False])
def test_each_method_of_a_saved_file_has_its_right_state(is_shared, tmp_path):
    program = torch.export.export(Total(), (torch.randn(5, 4),), dynamic_shapes=LENGTH)
    compile_buckets(program, FLOAT, [(2, 4), (8, 4)], share_state=is_shared).save(tmp_path / "net.pte")
    runner, first = Runner.load(tmp_path / "net.pte"), Total()
    models = {2: first, 8: first if is_shared else copy.deepcopy(first)}
    for length in (2, 8, 8, 2):
        x = torch.randn(length, 4)
        torch.testing.assert_close(runner(x), [models[length](x)])


def test_a_saved_file_for_ethos_u_with_shared_weights(tmp_path, quick_observers):
    torch.manual_seed(0)
    model, samples = nn.Conv2d(8, 16, 3).eval(), [torch.randn(1, 8, size, 6) for size in (5, 8)]
    program = torch.export.export(model, (samples[0],), dynamic_shapes=({2: Dim("height", min=4, max=9)},))
    shapes, spec = [tuple(each.shape) for each in samples], EthosUCompileSpec("ethos-u85-256")
    built = compile_buckets(program, spec, shapes, calibration=samples, share_weights=True)
    built.save(tmp_path / "net.pte")
    assert all(each.named_data for each in read_methods(built.pte).values())
    runner, step = Runner.load(tmp_path / "net.pte"), built.manifest.outputs[0].quantization.scale
    for x in samples:
        torch.testing.assert_close(runner(x), [model(x)], atol=12 * step, rtol=0.1)


def test_the_bundle_of_a_channels_last_model_passes_executorchs_check(tmp_path):
    x = torch.randn(1, 3, 5, 6).contiguous(memory_format=torch.channels_last)
    model = nn.Conv2d(3, 4, 3).eval().to(memory_format=torch.channels_last)
    assert arm_passes.verify(model, (x,), target="TOSA-1.0+FP", output=tmp_path / "net.pte", bundled=True).ok
    arm_passes.register_backends()
    bundle = portable_lib._load_bundled_program_from_buffer((tmp_path / "net.bpte").read_bytes())
    torch.testing.assert_close(bundle.verify_result_with_bundled_expected_output("forward", 0), [model(x)])


@pytest.mark.parametrize("extra", [None, 3])
def test_a_bundle_is_refused_for_an_output_that_is_no_tensor(extra, tmp_path):
    model = One(lambda x: (x.tanh(), extra)).eval()
    with pytest.raises(UsageError, match="output 1 is not one"):
        arm_passes.verify(model, (torch.randn(3),), output=tmp_path / "net.pte", bundled=True)


def test_without_a_compiler_the_verifier_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(UsageError, match=r"no C\+\+ compiler called no-such-compiler"):
        build.host_library()
    report = arm_passes.verify(nn.Tanh().eval(), (torch.randn(3),))
    assert report.ok and report.stage("runtime").status == "skipped" and "no C++ compiler" in report.notes[-1]
