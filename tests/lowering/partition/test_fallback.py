"""What cannot be lowered stays on the CPU, with a reason, and the program stays right."""

from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from executorch.backends.arm._passes import RewriteConvPass, arm_pass_manager
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.quantizer import get_symmetric_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.vgf import VgfCompileSpec
from executorch.exir import to_edge, to_edge_transform_and_lower
from executorch.exir.pass_base import ExportPass, PassResult
from torch import nn
from torch.export import Dim

import arm_passes
from arm_passes import CpuFallbackWarning, InternalErrorWarning
from arm_passes.passes.operators.pad import RewriteDynamicPadPass
from arm_passes.passes.pools.max_pool import RewriteDynamicMaxPoolPass
from arm_passes.passes.pools.window_pools import DecomposeDilatedMaxPoolPass
from arm_passes.symbolic.declared import shape_env_of
from tests import corpus, harness, references
from tests.corpus import HW, IMAGE, SEQ, One, T, _layers, _one


def reasons(lowering):
    return {each.operator: each.reason for each in lowering.partitioner.cpu_operators}


@pytest.mark.parametrize(
    ("function", "operator", "reason"),
    [
        (lambda x: (x * 20.0).clamp(max=x.shape[1]) + 1.0, "aten.clamp.default", "`max` depends on a size"),
        (lambda x: (x * 2.0)[x > 0].relu() + 1.0, "aten.index.Tensor", "depends on the data"),
    ],
)
def test_reason_and_source(executor, function, operator, reason):
    lowering = harness.check(executor, _one("", function, SEQ, T), harness.FLOAT)
    assert reason in reasons(lowering)[operator]
    assert lowering.delegates


@pytest.mark.parametrize("name", ["cond", "cpu_op_between_delegates", "size_only_input"])
def test_no_size_crosses_a_boundary(name):
    lowering = harness.lower(harness.prepare(corpus.NAMED[name], harness.FLOAT)[0], harness.FLOAT)
    for delegate in lowering.delegates:
        graph = delegate.original_module.graph
        crossing = [*graph.find_nodes(op="placeholder"), *graph.output_node().all_input_nodes]
        assert all(isinstance(node.meta["val"], torch.Tensor) for node in crossing)
    assert lowering.manager.to_executorch().buffer


@pytest.mark.slow
def test_a_size_that_the_partitions_inputs_do_not_determine(executor):
    def restore(x, pool):
        return pool(x).sort(1).values.amax(2, keepdim=True).expand(-1, -1, x.shape[2], -1) * 2.0

    for target in (harness.FLOAT, harness.INT8):
        lowering = harness.check(executor, _one("", restore, IMAGE, HW, lambda: [nn.MaxPool2d(2)]), target)
        assert len(lowering.delegates) == 2


def _normed_if_positive(x):
    return torch.cond(x.sum() > 0, lambda x: nn.functional.layer_norm(x, x.shape[-1:]), torch.tanh, (x,))


@pytest.mark.slow
@pytest.mark.parametrize("case", [corpus.NAMED["cond"], _one("norm", _normed_if_positive, SEQ, T)])
def test_quantized_branches(executor, case):
    quantizer = arm_passes.TOSAQuantizer(TosaCompileSpec(harness.INT8))
    quantizer.set_global(get_symmetric_quantization_config())
    samples = [(sign * case.inputs(sizes)[0].abs(),) for sizes in case.trial_sizes() for sign in (1, -1)]
    quantize = getattr(quantizer, "_quantize_with_submodules", None) or quantizer.quantize_with_submodules
    module = quantize(harness.export(case, case.build()).module(check_guards=False), samples)
    lowering = harness.lower(harness.export(case, module), harness.INT8)
    assert len(lowering.delegates) == 3
    for inputs in samples:
        (actual,) = executor.run(lowering.program, inputs)
        references.assert_close(actual, module(*inputs), references.coarsest_step(module), "the result")


@pytest.mark.parametrize(
    "partitioner",
    [
        lambda: arm_passes.TOSAPartitioner(TosaCompileSpec("TOSA-1.0+FP")),
        lambda: arm_passes.EthosUPartitioner(EthosUCompileSpec("ethos-u85-256")),
        lambda: arm_passes.VgfPartitioner(VgfCompileSpec()),
    ],
    ids=["tosa-1.0", "ethos-u", "vgf"],
)
def test_without_the_shape_extension_one_warning_says_so(executor, partitioner):
    case, partitioner = corpus.NAMED["linear_mlp"], partitioner()
    program, module, sizes = harness.prepare(case, harness.FLOAT)
    with pytest.warns(CpuFallbackWarning, match="dynamic shapes stay on the CPU") as caught:
        manager = to_edge_transform_and_lower(program, partitioner=[partitioner])
    assert sum(each.category is CpuFallbackWarning for each in caught) == 1
    assert "lowered_module" not in str(manager.exported_program().graph)
    inputs = case.inputs(sizes[-1])
    torch.testing.assert_close(executor.run(manager.exported_program(), inputs)[0], module(*inputs))
    assert any("shape" in each.reason for each in partitioner.cpu_operators)
    assert manager.to_executorch().buffer


def test_unbounded_dimension(executor):
    module = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.MaxPool2d(2)).eval()
    program = torch.export.export(module, (torch.randn(1, 3, 20, 20),), dynamic_shapes=({2: Dim.AUTO},))
    with pytest.warns(CpuFallbackWarning, match="No upper bound is declared for dimension 2 of 'input"):
        lowering = harness.lower(program, harness.FLOAT)
    assert lowering.cpu_targets == []
    harness.assert_matches(executor, lowering, program, module, (torch.randn(1, 3, 101, 20),))


def test_an_axis_too_long_for_a_file_gets_a_warning():
    shapes = ({0: Dim("length", min=2, max=2**29)},)
    program = torch.export.export(nn.Flatten(0), (torch.randn(5, 4),), dynamic_shapes=shapes)
    with pytest.warns(CpuFallbackWarning, match="can reach 2,147,483,648 elements.*declare smaller maxima"):
        lowering = harness.lower(program, harness.FLOAT)
    with pytest.raises(TypeError, match="for type int32"):  # The limit is ExecuTorch's.
        lowering.manager.to_executorch()


def test_more_memory_than_a_file_can_plan_gets_a_warning():
    shapes = ({axis: Dim(f"size{axis}", min=2, max=2**20) for axis in range(3)},)
    program = torch.export.export(nn.Tanh(), (torch.randn(3, 4, 5),), dynamic_shapes=shapes)
    # The input and the result take 2**62 bytes each, so neither is too large alone.
    with pytest.warns(CpuFallbackWarning, match=f"can reach {2**63:,} bytes.*declare smaller maxima"):
        lowering = harness.lower(program, harness.FLOAT)
    with pytest.raises(TypeError, match="int64"):  # The limit is ExecuTorch's.
        lowering.manager.to_executorch()


def test_sizes_that_export_left_out_get_a_warning(executor):
    case = _one("", lambda x: x.unflatten(1, (2, -1)).sum(1), SEQ, T)
    with pytest.warns(CpuFallbackWarning, match="leaves sizes out of the declared range"):
        assert harness.check(executor, case, harness.FLOAT, narrowed=True).cpu_targets == []


def test_a_ceil_mode_pool_that_torch_traced_for_odd_sizes_only(executor):
    layers = [nn.ReLU(), nn.AvgPool2d(1, 2, ceil_mode=True)]
    case = _layers("", lambda: layers, (1, 2, ("h", 3, 2), 8), {"h": (6, 18)})
    program, module, _ = harness.prepare(case, harness.FLOAT, narrowed=True)
    with pytest.warns(CpuFallbackWarning):
        lowering = harness.lower(program, harness.FLOAT)
    assert "one remainder" in reasons(lowering)["aten.avg_pool2d.default"]
    for size in (6, 7):
        harness.assert_matches(executor, lowering, program, module, case.inputs({"h": size}))


def test_a_slice_that_to_edge_traced_wrongly_for_size_one(executor):
    case = _one("", lambda x: (x * 2.0)[-2:] + 1.0, ("b", 4), {"b": (1, 5)})
    program, module, _ = harness.prepare(case, harness.FLOAT)
    partitioner = arm_passes.TOSAPartitioner(TosaCompileSpec(harness.FLOAT))
    lowering = harness.Lowering(to_edge(program).to_backend(partitioner), partitioner)
    assert lowering.cpu_targets == ["aten.slice_copy.Tensor", "aten.add.Tensor"]
    assert "declare a minimum of 2" in reasons(lowering)["aten.add.Tensor"]
    harness.assert_matches(executor, lowering, program, module, case.inputs({"b": 1}))


def test_a_tensor_that_may_be_empty_stays_on_the_cpu(executor):
    module = One(lambda x: torch.cat([x * 2.0, x.new_ones(2 * x.shape[0] - 2, 3)]))
    program = torch.export.export(module, (torch.randn(8, 3),), dynamic_shapes=({0: Dim("n", min=1, max=9)},))
    lowering = harness.lower(program, harness.FLOAT)
    assert "empty" in reasons(lowering)["aten.cat.default"]
    harness.assert_matches(executor, lowering, program, module, (torch.randn(1, 3),))


def test_a_users_pass_that_branches_on_a_size_yields_no_delegate(executor):
    class Branches(ExportPass):
        def call(self, graph_module):
            for node in graph_module.graph.nodes:
                if "convolution" in node.name and node.meta["val"].shape[2] % 2 == 0:
                    break
            return PassResult(graph_module, False)

    program, module, sizes = harness.prepare(corpus.NAMED["conv_same"], harness.FLOAT)
    guards = list(shape_env_of(program.graph_module).guards)
    arm_pass_manager.register_pass_insertions_before(RewriteConvPass, [Branches()])
    try:
        with pytest.warns(CpuFallbackWarning, match="Branches would fix a size"):
            lowering = harness.lower(program, harness.FLOAT)
    finally:
        arm_pass_manager.clear_registered_pass_insertions()
    assert lowering.delegates == []
    assert shape_env_of(program.graph_module).guards == guards
    harness.assert_matches(executor, lowering, program, module, corpus.NAMED["conv_same"].inputs(sizes[-1]))


@pytest.mark.parametrize(
    ("ask", "guard"),
    [(lambda size: size > 6, "t > 6"), (int, r"Eq\(t, \d+\)")],
    ids=["narrows", "fixes"],
)
def test_a_guard_from_a_transform_pass_yields_no_delegate(ask, guard):
    def branches(graph_module):
        bool(ask(next(iter(graph_module.graph.nodes)).meta["val"].shape[1]))
        return PassResult(graph_module, False)

    partitioner = arm_passes.TOSAPartitioner(TosaCompileSpec(harness.FLOAT))
    program = harness.prepare(corpus.NAMED["add"], harness.FLOAT)[0]
    with pytest.warns(CpuFallbackWarning, match=f"assumed `{guard}`"):
        manager = to_edge_transform_and_lower(program, [branches], partitioner=[partitioner])
    assert "lowered_module" not in str(manager.exported_program().graph)


SQUARE = {"h": (4, 12), "w": (4, 10)}
VIEWS_LIKE_THEIR_BASE = pytest.mark.parametrize(
    "case",
    [
        _one("transpose", lambda x: (x * 2.0).transpose(2, 3), IMAGE, SQUARE),
        _one("tail", lambda x: (x * 2.0)[-3:], ("b", 2), {"b": (2, 5)}),
    ],
    ids=lambda case: case.name,
)


@VIEWS_LIKE_THEIR_BASE
def test_a_view_with_its_bases_shape_at_the_example_size_stays_dynamic(executor, case):
    assert harness.check(executor, case, harness.FLOAT, narrowed=True).cpu_targets == []


@VIEWS_LIKE_THEIR_BASE
def test_sizes_that_to_edge_has_tied_yield_no_delegate(case):
    manager = to_edge(harness.prepare(case, harness.FLOAT, narrowed=True)[0])
    ties = torch.__version__ >= "2.15"
    with pytest.warns(CpuFallbackWarning, match="assumed `Eq") if ties else nullcontext():
        manager = manager.to_backend(arm_passes.TOSAPartitioner(TosaCompileSpec(harness.FLOAT)))
    assert ("lowered_module" in str(manager.exported_program().graph)) != ties


def crash(*_):
    raise RuntimeError("planted")


@pytest.mark.parametrize(
    ("graph_pass", "method", "where"),
    [
        (RewriteDynamicMaxPoolPass, "rewrite", "RewriteDynamicMaxPoolPass"),
        # The partitioner sees max_pool2d_with_indices, so this pass is first asked in the dry run.
        (RewriteDynamicMaxPoolPass, "decide", "RewriteDynamicMaxPoolPass"),
        (DecomposeDilatedMaxPoolPass, "decide", "the check of aten_max_pool2d_with_indices_default"),
    ],
    ids=["rewrite", "decide-in-the-dry-run", "decide-in-the-partitioner"],
)
def test_a_bug_of_ours_is_loud_and_costs_one_operator_only(executor, monkeypatch, graph_pass, method, where):
    monkeypatch.setattr(graph_pass, method, crash)
    case = _layers("", lambda: [nn.Conv2d(3, 4, 3), nn.MaxPool2d(2), nn.Conv2d(4, 2, 1)], IMAGE, HW)
    with pytest.warns(InternalErrorWarning) as caught:
        lowering = harness.check(executor, case, harness.FLOAT)
    assert any(f"{where} raised RuntimeError('planted')" in str(each.message) for each in caught)
    assert (len(lowering.delegates), lowering.cpu_targets) == (2, ["aten.max_pool2d_with_indices.default"])


def test_a_pass_that_changes_a_results_shape_yields_no_delegate(executor, monkeypatch):
    monkeypatch.setattr(RewriteDynamicPadPass, "rewrite", lambda self, node, build: node.args[0])
    case = _one("", lambda x: F.pad(x * 2.0, (2, 1)), SEQ, T)
    with pytest.warns(CpuFallbackWarning, match=r"has FP32 \[2, -1, 8\], not torch.float32"):
        assert harness.check(executor, case, harness.FLOAT).cpu_targets == ["aten.constant_pad_nd.default"]
