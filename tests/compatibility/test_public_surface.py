"""Each public name, argument and flag of release 48c527a, used as a program would use it."""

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
    assert left == arm_passes.CpuOperator(
        left.node, "aten.tanh.default", left.reason, left.source, failed_pass=None
    )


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
    assert [each.stage for each in raised.value.findings] == ["lower"]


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
    seen = []
    report = arm_passes.verify(
        *(nn.Linear(4, 3).eval(), EXAMPLE, {}),
        **{
            "dynamic_shapes": LENGTH,
            "progress": seen.append,
            "target": INT8,
            "stock": False,
            "quantize": True,
        },
        **{
            "trials": 2,
            "seed": 3,
            "shapes": ["input:7x4"],
            "input_files": [path],
            "calibration_files": [path],
        },
        **{"max_elements": 999, "atol": 0.1, "rtol": 0, "jobs": 1, "timeout": 60, "reproducers": tmp_path},
        **{"verbose": False, "buckets": (), "output": None, "allow_cpu": False},
    )
    assert (
        isinstance(report, arm_passes.Report) and report and report.ok and "Verified" in str(report) and seen
    )
    assert (report.exit_code, report.faults, report.error, report.unit) == (0, [], None, "steps")
    assert (report.model, report.target, report.stock) == ("Linear", INT8, False)
    assert [each.name for each in report.stages] == [
        *("export", "quantize", "lower", "raw-symints", "guards", "round-trip", "to-executorch", "numerics")
    ]
    stage = report.stage("numerics")
    assert stage.status in ("passed", "warning") and stage.summary and stage.seconds > 0
    assert [each.shapes["input"][0] for each in report.trials] == [2, 5, 7, 9]
    for each in report.trials:
        assert (
            each.why
            and (each.status, each.message) == ("passed", "")
            and each.error <= 3
            and each.float_error >= 0
        )
    assert (report.delegates, report.delegated_operators, report.delegated_share) == (1, 1, 1)
    assert (report.cpu_operators, report.manifest, report.output, report.reproducer) == ([], None, None, None)
    assert report.to_dict()["notes"] == report.notes
    with pytest.raises(buckets.UsageError):
        arm_passes.verify(nn.Tanh(), EXAMPLE, trials=-1)


def test_buckets(tmp_path):
    spec, seen = TosaCompileSpec("TOSA-1.0+INT"), []
    quantizer = arm_passes.TOSAQuantizer(spec).set_global(stock_quantizer.get_symmetric_quantization_config())
    result = buckets.compile_buckets(
        *(export(), spec, [(2, 4), "input:9x4"]),
        **{"calibration": [EXAMPLE], "quantize": True, "quantizer": quantizer, "allow_cpu": True},
        **{"share_weights": True, "progress": seen.append},
    )
    assert isinstance(result, buckets.BucketedProgram) and seen
    result.save(tmp_path / "net.pte")
    assert (tmp_path / "net.pte").read_bytes() == result.pte
    validated("manifest", buckets.manifest_path(tmp_path / "net.pte"))
    manifest = buckets.Manifest.load(tmp_path / "net.pte")
    assert manifest == result.manifest == buckets.Manifest.from_json(manifest.to_json(), source="text")
    bucket, (port,) = manifest.pick(input=(9, 4)), manifest.inputs
    assert bucket == buckets.Bucket("forward_9x4", {"input": (9, 4)}, {"output_0": (9, 3)}, bucket.cost)
    cost, q = bucket.cost, port.quantization
    assert cost == buckets.Cost(cost.flash_bytes, 0, cost.scratch_bytes, cost.planned_bytes, None, None)
    assert port == buckets.Port(
        "input", "float32", buckets.Quantization("int8", q.scale, q.zero_point, -128, 127)
    )
    fields = manifest.target, len(result.pte), manifest.pte_sha256, manifest.inputs, manifest.outputs
    assert buckets.Manifest(*fields, manifest.buckets).saved_bytes == 0
    method = result.methods[bucket.method]
    assert (method.name, method.shapes, method.cpu_operators) == (bucket.method, bucket.inputs, ())
    assert method.exported.module()(torch.randn(9, 4)).shape == (9, 3)
    assert "lowered_module_0" in str(method.lowered.graph) and all(
        each.tosa for each in method.delegates.values()
    )
    with pytest.raises(buckets.NoBucketError):
        manifest.pick((3, 4))
    with pytest.raises(buckets.ManifestError):
        buckets.Manifest.from_json("{}")
    assert buckets.BucketError("cause", {"input": (2, 4)}).shapes == {"input": (2, 4)}


@pytest.mark.parametrize(
    "flags",
    [
        "net.py --target TOSA-1.1+FP+INT+shape --quantize --calibration x.pt --inputs x.pt "
        "--trials 1 --seed 2 --shape input:3x4 --max-elements 99 --atol 0.1 --rtol 0 --jobs 1 --timeout 60 "
        "--reproducers saved --verbose",
        "--allow-cpu net.py -t TOSA-1.0+FP --bucket 2x4 -o net.pte -j 1 -v",
        "net.py -t TOSA-1.0+FP --bucket 2x4 --output net.pte --allow-cpu",
        "--stock static.py",
    ],
    ids=["long", "short", "output", "stock"],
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
