"""Each Ethos-U build runs its command stream. Stock's partitioner supplies one that vela compiles wrongly."""

import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import to_edge_transform_and_lower
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import arm_passes
from arm_passes.buckets import BucketError, compile_buckets
from arm_passes.model.errors import UncheckedStreamError
from arm_passes.running.pool import WorkerPool

pytestmark = pytest.mark.usefixtures("quick_observers")
U55, X = "ethos-u55-128", (torch.randn(2, 9, 8, generator=torch.Generator().manual_seed(0)),)


class Differences(nn.Module):
    def forward(self, x):
        squashed = x.tanh()
        return squashed[:, 1:] - squashed[:, :-1]


def test_a_wrong_stream_names_vela_the_operator_and_the_line():
    (fault,) = arm_passes.verify(Differences().eval(), X, target=U55, stock=True).faults
    assert (fault.stage, fault.blame.pass_name) == ("command-stream", "vela")
    assert (
        "the first operator that differs is a " in fault.message and "squashed[:, 1:]" in fault.blame.source
    )


def test_a_wrong_stream_is_not_written(tmp_path, monkeypatch):
    run = WorkerPool.run_stream
    monkeypatch.setattr(WorkerPool, "run_stream", lambda *args: [each ^ 1 for each in run(*args)])
    options = {"calibration": [X], "allow_unchecked_stream": True}
    report = arm_passes.verify(nn.Tanh().eval(), X, target=U55, output=tmp_path / "net.pte", **options)
    assert report.faults[0].stage == "command-stream" and not list(tmp_path.iterdir())
    with pytest.raises(BucketError, match=r"vela .* compiles forward wrongly"):
        compile_buckets(torch.export.export(nn.Tanh(), X), EthosUCompileSpec(U55), [], **options)


@pytest.mark.parametrize("is_asked", [False, True])
def test_a_stream_that_cannot_run_is_written_on_request_only(is_asked, tmp_path, monkeypatch):
    def refuse(*_):
        raise UncheckedStreamError("planted")

    monkeypatch.setattr(WorkerPool, "run_stream", refuse)
    options = {"calibration": [X], "output": tmp_path / "net.pte", "allow_unchecked_stream": is_asked}
    report = arm_passes.verify(nn.Tanh().eval(), X, target=U55, **options)
    assert report.exit_code == 1 and "Not verified" in str(report)
    assert (tmp_path / "net.pte").exists() == is_asked


@pytest.mark.parametrize(
    ("model", "code"), [(nn.Linear(8, 8), 0), (Differences(), 1)], ids=["right", "wrong"]
)
def test_a_file_that_stock_wrote(model, code, tmp_path):
    spec = EthosUCompileSpec(U55)
    quantizer = EthosUQuantizer(spec)
    quantizer.set_global(get_symmetric_quantization_config())
    prepared = prepare_pt2e(torch.export.export(model.eval(), X).module(check_guards=False), quantizer)
    prepared(*X)
    program = torch.export.export(convert_pt2e(prepared), X)
    lowered = to_edge_transform_and_lower(program, partitioner=[EthosUPartitioner(spec)])
    (tmp_path / "net.pte").write_bytes(lowered.to_executorch().buffer)
    report = arm_passes.verify(model, X, pte=tmp_path / "net.pte")
    assert report.exit_code == code and report.stage("runtime").status == ("skipped" if code else "passed"), (
        report
    )
