"""``compile_buckets``, with the real vela."""

import functools

import pytest
import torch
from executorch.backends.arm import ethosu
from executorch.backends.arm._passes import ConvertToClampPass, RemoveGraphAssertsPass
from executorch.backends.arm._passes.arm_pass_manager import register_pass_insertions_after
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.pass_base import PassResult
from executorch.runtime import Runtime
from torch import nn
from torch.export import Dim

import arm_passes
from arm_passes.buckets import BucketError, Manifest, UsageError, compile_buckets
from arm_passes.model.lower import delegates_of
from arm_passes.passes.pipeline import When
from arm_passes.upstream import hardware
from arm_passes.upstream.tools import scoped_pass_insertions
from benchmarks.buckets import depthwise
from tests.buckets.checks import run_quantized, run_tosa, steps
from tests.buckets.models import CONVOLUTIONS, NETWORKS, SCALED, Case, masked_program
from tests.verification.models import Gate, WrongOperatorPass

U85 = "ethos-u85-256"
FLOAT = TosaCompileSpec("TOSA-1.0+FP")
ONE_LAYER = Case(lambda: nn.Conv2d(16, 16, 3), CONVOLUTIONS.ranges, [(1, 16, 32, 32), (1, 16, 48, 32)])


@functools.cache
def built(case, target):
    module, program = case.build()
    return module, compile_buckets(program, EthosUCompileSpec(target), case.shapes, calibration=case.inputs())


def slow(*values, id):
    return pytest.param(*values, marks=pytest.mark.slow, id=id)


@pytest.mark.parametrize(
    "case, target",
    [
        pytest.param(CONVOLUTIONS, U85, id="convolutions"),
        slow(NETWORKS["spotter"], U85, id="spotter"),
        slow(NETWORKS["attention"], U85, id="attention"),
        pytest.param(SCALED, U85, id="scaled-u85"),
        pytest.param(SCALED, "ethos-u55-128", id="scaled-u55"),
        slow(SCALED, "ethos-u65-256", id="scaled-u65"),
        slow(CONVOLUTIONS, "ethos-u55-128", id="convolutions-u55"),
    ],
)
def test_each_bucket_is_one_delegate_and_no_size_leaks(case, target):
    module, result = built(case, target)
    assert [len(method.delegates) for method in result.methods.values()] == [1, 1, 1]
    for inputs in case.inputs():
        actual = run_tosa(result, inputs)
        assert steps(result, actual, run_quantized(result, inputs)) <= 3
        assert steps(result, actual, module(*inputs)) <= 4


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_no_further_from_float_than_a_bucket_quantized_alone(name):
    module, result = built(NETWORKS[name], U85)
    for inputs in NETWORKS[name].inputs():
        alone = compile_buckets(
            torch.export.export(module, inputs), EthosUCompileSpec(U85), [], calibration=[inputs]
        )
        together, apart = (steps(result, run_tosa(each, inputs), module(*inputs)) for each in (result, alone))
        assert together <= apart + 3


@pytest.mark.slow
def test_a_bucket_without_calibration_data_does_not_saturate():
    module, program = SCALED.build()
    smallest, _, largest = SCALED.inputs()
    shapes = [SCALED.shapes[-1]]
    result = compile_buckets(program, TosaCompileSpec("TOSA-1.0+INT"), shapes, calibration=[smallest])
    inputs = (largest[0].clamp(smallest[0].min(), smallest[0].max()),)
    assert steps(result, run_tosa(result, inputs), module(*inputs)) <= 3


def test_the_manifest_describes_the_program(tmp_path):
    _, result = built(CONVOLUTIONS, U85)
    result.save(tmp_path / "net.pte")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.buckets.json", "net.pte"]
    manifest, program = Manifest.load(tmp_path / "net.pte"), Runtime.get().load_program(tmp_path / "net.pte")
    assert manifest == result.manifest and manifest.target == U85
    assert program.method_names == {"forward_1x3x16x16", "forward_1x3x33x48", "forward_1x3x96x96"}
    for bucket in manifest.buckets:
        metadata, graph = program.metadata(bucket.method), result.methods[bucket.method].exported.graph
        assert tuple(metadata.input_tensor_meta(0).sizes()) == bucket.inputs["x"]
        assert tuple(metadata.output_tensor_meta(0).sizes()) == bucket.outputs["output_0"]
        quantize, dequantize = (
            next(iter(graph.find_nodes(op="placeholder")[-1].users)),
            graph.output_node().args[0][0],
        )
        ports = [port.quantization for port in (*manifest.inputs, *manifest.outputs)]
        assert [node.args[1:3] for node in (quantize, dequantize)] == [(q.scale, q.zero_point) for q in ports]
    assert (manifest.inputs[0].quantization.scale * 255) == pytest.approx(2, rel=0.05)


def test_costs_grow_with_the_bucket():
    _, result = built(CONVOLUTIONS, U85)
    costs = [bucket.cost for bucket in result.manifest.buckets]
    for figure in ("scratch_bytes", "planned_bytes", "cycles"):
        small, medium, large = (getattr(cost, figure) for cost in costs)
        assert 0 < small < medium < large
    assert 0.5 < sum(cost.flash_bytes - cost.shared_bytes for cost in costs) / len(result.pte) < 1


def test_a_failed_save_leaves_the_old_files(tmp_path):
    _, result = built(CONVOLUTIONS, U85)
    (tmp_path / "net.pte").mkdir()
    with pytest.raises(UsageError, match="not a regular file"):
        result.save(tmp_path / "net.pte")
    with pytest.raises(FileNotFoundError, match=r"net\.pte"):
        result.save(tmp_path / "missing" / "net.pte")
    assert [path.name for path in tmp_path.iterdir()] == ["net.pte"]


@functools.cache
def shared():
    return compile_buckets(
        ONE_LAYER.build()[1],
        EthosUCompileSpec(U85),
        ONE_LAYER.shapes,
        calibration="example",
        share_weights=True,
    )


@pytest.mark.slow
def test_grouped_channels_are_right_and_encoded_alike(tmp_path):
    side = torch.export.Dim("side", min=16, max=64)
    options = {"target": "ethos-u55-128", "buckets": ["1x3x16x16", "1x3x40x40"], "share_weights": True}
    report = arm_passes.verify(
        depthwise(), (torch.rand(1, 3, 16, 16),), dynamic_shapes=({2: side, 3: side},), **options
    )
    assert report.ok and report.manifest.saved_bytes > 60_000, report
    assert any("FileDataLoader" in each for each in report.manifest.requires)


@pytest.mark.slow
def test_equal_weights_are_stored_once(tmp_path):
    result = shared()
    (weights,) = {each.weights for method in result.methods.values() for each in method.delegates.values()}
    assert result.pte.count(weights) == (1 if hardware.CAN_SHARE_WEIGHTS else 2)
    assert result.manifest.saved_bytes == len(weights) * hardware.CAN_SHARE_WEIGHTS

    spec = EthosUCompileSpec(U85).dump_intermediate_artifacts_to(str(tmp_path))
    apart = compile_buckets(ONE_LAYER.build()[1], spec, ONE_LAYER.shapes, calibration="example")
    assert apart.manifest.saved_bytes == 0 and not any("loader" in each for each in apart.manifest.requires)
    assert {path.parent.name for path in tmp_path.glob("*/out.tosa")} == set(apart.methods)


if hardware.CAN_SHARE_WEIGHTS:

    def test_a_shared_block_is_encoded_as_upstream_encodes_an_external_one():
        result = shared()
        placements = ethosu.compile_spec.VelaExternalBlockPlacements(weight_data="buckets")
        spec = EthosUCompileSpec(U85, external_block_placements=placements)
        for method in result.methods.values():
            partitioners = [arm_passes.EthosUPartitioner(spec)]
            partitioners[0].grouping = When.SHARED_WEIGHTS
            lowered = to_edge_transform_and_lower(method.exported, partitioner=partitioners)
            (delegate,) = delegates_of(lowered.exported_program())
            assert delegate.processed_bytes in result.pte
            (key,) = delegate.named_data_store_output.external_data["buckets"]
            assert result.pte.count(key.encode()) == 3  # in both delegates, and in the program's named data
        with pytest.raises(UsageError, match="external_block_placements"):
            compile_buckets(ONE_LAYER.build()[1], spec, ONE_LAYER.shapes, calibration="example")


@pytest.mark.slow
def test_several_inputs_in_float_and_a_size_as_output():
    program = masked_program()
    result = compile_buckets(program, FLOAT, [(1, 2, 4), (1, 9, 4)])
    assert [port.quantization for port in result.manifest.inputs] == [None] * 3
    x, mask, bias = torch.rand(1, 9, 4), torch.rand(1, 9, 1), torch.rand(4)
    total, length = run_tosa(result, (x, mask, bias))
    torch.testing.assert_close(total, (x * mask + bias).sum(1))
    assert length == 9
    small, large = (bucket.cost for bucket in result.manifest.buckets)
    assert large.cycles is None
    assert large.scratch_bytes - small.scratch_bytes == 2 * (9 - 2) * 4 * 4  # the product and the sum


@pytest.mark.slow
def test_an_operator_on_the_cpu_is_refused_unless_allowed():
    class Ranked(nn.Module):
        def forward(self, x):
            return torch.topk(x + x, 2)[0] * x[:2]

    program = torch.export.export(Ranked(), (torch.rand(5),), dynamic_shapes=({0: Dim("n", max=9)},))
    with pytest.raises(BucketError, match=r"at x:3, .*allow_cpu.*topk") as raised:
        compile_buckets(program, FLOAT, [(3,)])
    assert raised.value.shapes == {"x": (3,)}
    assert len(compile_buckets(program, FLOAT, [(3,)], allow_cpu=True).methods["forward_3"].delegates) == 2


def test_calibration_leaves_the_programs_state_alone():
    class Running(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(1, 4))

        def forward(self, x):
            return self.total.add_(x.sum(0, keepdim=True)) + x

    program = torch.export.export(Running(), (torch.rand(5, 4),), dynamic_shapes=({0: Dim("n", max=9)},))
    compile_buckets(program, TosaCompileSpec("TOSA-1.0+INT"), [(3, 4)], calibration="example", allow_cpu=True)
    assert not program.state_dict["total"].any()


def test_refuses_a_prepared_model_that_differs_from_the_float_one(monkeypatch):
    def spoil(self, graph_module):
        for node in graph_module.graph.find_nodes(op="call_function", target=torch.ops.aten.sigmoid.default):
            node.target = torch.ops.aten.tanh.default
        graph_module.recompile()
        return PassResult(graph_module, True)

    monkeypatch.setattr(RemoveGraphAssertsPass, "__call__", spoil)
    program = torch.export.export(nn.Sigmoid(), (x := torch.randn(2, 8),))
    with pytest.raises(BucketError, match=r"(?s)changes the model before.*RemoveGraphAssertsPass"):
        compile_buckets(program, TosaCompileSpec("TOSA-1.0+INT"), [], calibration=[x])


def test_refuses_a_wrong_lowering():
    with scoped_pass_insertions(), pytest.raises(BucketError, match="WrongOperatorPass"):
        register_pass_insertions_after(ConvertToClampPass, [WrongOperatorPass()])
        compile_buckets(torch.export.export(Gate(), (torch.randn(2, 8),)), FLOAT, [])
