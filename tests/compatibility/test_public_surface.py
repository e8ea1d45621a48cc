"""The names, arguments and flags that the user docs of releases 48c527a and 62ebd4c show, and no others."""

import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
from executorch.backends.arm import quantizer as stock_quantizer
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.vgf import VgfCompileSpec
from executorch.exir import to_edge_transform_and_lower
from torch import nn
from torch.export import Dim

import arm_passes
from arm_passes import buckets, cli, passes, symbolic, testing
from tests.schemas import validated

ROOT = Path(__file__).parents[2]
FLOAT, INT8 = "TOSA-1.1+FP+shape", "TOSA-1.1+INT+shape"
EXAMPLE, LENGTH = (torch.randn(5, 4),), ({0: Dim("t", min=2, max=9)},)
MODEL = """import torch
ModelUnderTest, ModelInputs, ModelKwargs = torch.nn.Linear(4, 3).eval(), (torch.randn(5, 4),), {}
ModelDynamicShapes = ({0: torch.export.Dim("t", min=2, max=9)},)
"""


def export(module=None):
    return torch.export.export(module or nn.Linear(4, 3), EXAMPLE, dynamic_shapes=LENGTH)


@pytest.mark.parametrize(
    ("family", "spec"),
    [
        ("TOSA", TosaCompileSpec("TOSA-1.0+FP")),
        ("EthosU", EthosUCompileSpec("ethos-u55-128")),
        ("Vgf", VgfCompileSpec()),
    ],
)
def test_partitioners_and_quantizers(family, spec):
    kind = getattr(arm_passes, f"{family}Quantizer")
    assert arm_passes.corrected_class(getattr(stock_quantizer, f"{family}Quantizer")) is kind
    assert kind(spec).set_global(stock_quantizer.get_symmetric_quantization_config()).compile_spec is spec
    partitioner = getattr(arm_passes, f"{family}Partitioner")(spec, additional_checks=[])
    with pytest.warns(arm_passes.CpuFallbackWarning):
        to_edge_transform_and_lower(export(nn.Tanh()), partitioner=[partitioner])
    (left,) = partitioner.cpu_operators
    assert isinstance(left, arm_passes.CpuOperator) and left.node and left.reason and left.source
    assert (left.operator, left.failed_pass) == ("aten.tanh.default", None)
    assert issubclass(arm_passes.InternalErrorWarning, Warning)


def test_the_six_passes():
    names = "ConvertFullLikeToFull DecomposeLinear DecomposeSelect InsertDynamicPadding RewriteConv"
    listed = arm_passes.pass_list(TosaCompileSpec(FLOAT), dynamic=True)
    assert all(getattr(passes, f"{name}Pass") in listed for name in (*names.split(), "SizeAdjustInput"))


def test_check_pass():
    options = {"before": (), "after": (), "target": FLOAT, "trials": 2, "seed": 1, "atol": 1e-3, "rtol": 1e-3}
    testing.check_pass(
        passes.DecomposeLinearPass, nn.Linear(4, 3), EXAMPLE, {}, dynamic_shapes=LENGTH, **options
    )
    testing.check_pass(passes.DecomposeSelectPass(), export(), must_change=False)
    with pytest.raises(testing.PassCheckError) as raised:
        testing.check_pass(passes.DecomposeSelectPass(), export())
    assert isinstance(raised.value, AssertionError)


def test_symbolic():
    module = export(nn.Tanh()).graph_module
    graph, (x, tanh, _) = module.graph, module.graph.nodes
    size = x.meta["val"].shape[0]
    with graph.inserting_before(tanh), warnings.catch_warnings(record=True):
        made = symbolic.create_size_node(graph, x, 0), *symbolic.materialize_symints(graph, [size + 1])
        layout = symbolic.create_stride_node(graph, x, 0), symbolic.create_storage_offset_node(graph, x)
        view = graph.call_function(torch.ops.aten.view.default)
    assert [each.meta["val"] for each in (*made, *layout)] == [size, size + 1, 4, 0]
    view.args = (x, [size, 4])
    (raw,) = symbolic.find_raw_symints(module)
    assert isinstance(raw, symbolic.RawSymInt) and (raw.node, raw.value) == (view, size)
    assert symbolic.repair_raw_symints(module, mode="input-rooted") == 1
    with pytest.raises(symbolic.NoProducerError):
        symbolic.materialize_symints(torch.fx.Graph(), [size])


def test_verify_and_its_report(tmp_path):
    torch.save(EXAMPLE, path := tmp_path / "sample.pt")
    report = arm_passes.verify(
        nn.Linear(4, 3).eval(),
        EXAMPLE,
        {},
        dynamic_shapes=LENGTH,
        compile_spec=TosaCompileSpec(INT8),
        quantization_config=stock_quantizer.get_symmetric_quantization_config(),
        target=INT8,
        stock=False,
        quantize=True,
        min_sqnr=15,
        trials=2,
        seed=3,
        shapes=["input:7x4"],
        input_files=[path],
        calibration_files=[path],
        max_elements=999,
        atol=0.1,
        rtol=0,
        jobs=1,
        timeout=60,
        reproducers=tmp_path,
        verbose=False,
        allow_cpu=["sort"],
    )
    assert isinstance(report, arm_passes.Report) and report.ok and "Verified" in str(report)
    assert (report.exit_code, report.findings, report.faults, report.unit) == (0, [], [], "steps")
    names = "export quantize lower raw-symints guards round-trip to-executorch numerics"
    assert {each.name for each in report.stages} >= set(names.split())
    stage = report.stage("numerics")
    assert stage.status == "passed" and stage.summary and stage.seconds > 0
    assert [each.shapes["input"][0] for each in report.trials] == [2, 5, 7, 9]
    for each in report.trials:
        assert each.why and (each.status, each.message) == ("passed", "")
        assert each.error <= 3 and each.float_error >= 0
    assert report.proof.proved and report.proof.reason and report.sqnr[0] > 15
    for each in report.worst_layers:
        assert each.node and each.operator and each.sqnr > 15 and {"source", "cause"} <= set(dir(each))
    assert (report.delegates, report.delegated_operators, report.delegated_share) == (1, 1, 1)
    assert (report.cpu_operators, report.manifest, report.output, report.reproducer) == ([], None, None, None)
    assert all(isinstance(each, str) for each in report.notes)
    with pytest.raises(buckets.UsageError) as raised:
        arm_passes.verify(nn.Tanh(), EXAMPLE, trials=-1)
    assert isinstance(raised.value, ValueError)


def test_buckets(tmp_path):
    spec, seen, model = TosaCompileSpec("TOSA-1.0+INT"), [], nn.Linear(4, 3)
    quantizer = arm_passes.TOSAQuantizer(spec).set_global(stock_quantizer.get_symmetric_quantization_config())
    result = buckets.compile_buckets(
        program=model,
        compile_spec=spec,
        shapes=[(2, 4), "input:9x4"],
        args=EXAMPLE,
        dynamic_shapes=LENGTH,
        calibration=iter([EXAMPLE]),
        quantize=True,
        quantizer=quantizer,
        allow_cpu=True,
        integer_io=True,
        share_weights=False,
        share_state=True,
        progress=seen.append,
    )
    assert isinstance(result, buckets.BucketedProgram) and seen
    result.save(tmp_path / "net.pte")
    assert (tmp_path / "net.pte").read_bytes() == result.pte
    validated("manifest", buckets.manifest_path(tmp_path / "net.pte"))
    manifest = buckets.Manifest.load(tmp_path / "net.pte")
    assert manifest == result.manifest == buckets.Manifest.load(tmp_path / "net.buckets.json")
    bucket, (port,) = manifest.pick(input=(9, 4)), manifest.inputs
    assert (bucket.method, bucket.inputs, bucket.outputs) == (
        "forward_9x4",
        {"input": (9, 4)},
        {"output_0": (9, 3)},
    )
    records = [bucket, bucket.cost, port, port.quantization, manifest.padding, manifest.padding.crops[0]]
    kinds = [buckets.Bucket, buckets.Cost, buckets.Port, buckets.Quantization, buckets.Padding, buckets.Crop]
    assert list(map(type, records)) == kinds and buckets.Buffer
    method = result.methods[bucket.method]
    assert method.exported.module()(torch.ones(9, 4, dtype=torch.int8)).shape == (9, 3)
    assert "lowered_module_0" in str(method.lowered.graph)
    assert [each.method for each in result.only(bucket.method).manifest.buckets] == [bucket.method]
    with testing.reference_runner(result) as run:
        torch.testing.assert_close(run(*EXAMPLE), [model(*EXAMPLE).detach()], atol=0.05, rtol=0)
    (zeros,) = buckets.Runner(manifest, lambda name, inputs: [torch.zeros(9, 3, dtype=torch.int8)])(*EXAMPLE)
    assert zeros.shape == (5, 3) and callable(buckets.Runner.load)
    with pytest.raises(buckets.NoBucketError):
        manifest.pick((3, 4))
    (tmp_path / "net.pte").write_bytes(b"another program")
    with pytest.raises(buckets.ManifestError):
        buckets.Manifest.load(tmp_path / "net.pte")
    assert issubclass(buckets.BucketError, Exception) and Path(buckets.__file__).with_name("pick.h").exists()


@pytest.mark.parametrize(
    "flags",
    [
        "net.py --target TOSA-1.1+FP+INT+shape --quantize --calibration x.pt --inputs x.pt "
        "--trials 1 --seed 2 --shape input:3x4 --max-elements 99 --atol 0.1 --rtol 0 --jobs 1 --timeout 60 "
        "--reproducers saved --verbose",
        "net.py -t ethos-u85-256 --bucket 2x4 -o net.pte -j 1 -v --calibration x.pt --min-sqnr 5 "
        "--integer-io "
        "--memory-mode Shared_Sram --system-config Ethos_U85_SYS_DRAM_Mid --max-scratch 9999 --share-weights "
        "--share-state --bundled --file-per-bucket --allow-cpu sort,topk",
        "net.py -t TOSA-1.0+FP --bucket 2x4 --output net.pte --allow-cpu",
        "--stock static.py",
    ],
    ids=["checking", "deploying", "output", "stock"],
)
def test_flags(flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(MODEL)
    Path("static.py").write_text(MODEL + "ModelDynamicShapes = None")
    torch.save(EXAMPLE, "x.pt")
    assert cli.main([*flags.split(), "--json", "out.json", "--junit", "out.xml"]) == 0
    assert validated("report", "out.json")["exit_code"] == 0 and "<testsuites" in Path("out.xml").read_text()
    assert Path("net.pte").exists() == ("net.pte" in flags)


@pytest.mark.parametrize("command", ["verify_arm.py --version", "apply_patches.py --help"])
def test_scripts(command):
    script, flag = command.split()
    assert subprocess.run(
        [sys.executable, ROOT / "scripts" / script, flag], capture_output=True, check=True
    ).stdout
