"""Our classes stand in for Arm's, and leave Arm's own as they were."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from executorch.backends.arm import _passes as stock_passes
from executorch.backends.arm._passes import arm_pass_manager
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.exir import to_edge, to_edge_transform_and_lower
from executorch.exir.pass_base import ExportPass, PassResult
from torch.fx.passes.operator_support import OperatorSupportBase

import arm_passes
from arm_passes import passes
from arm_passes.lowering.pipeline.driver import observing
from arm_passes.lowering.pipeline.observer import Observer
from tests import corpus, harness


@pytest.fixture
def insertions():
    yield arm_pass_manager
    arm_pass_manager.clear_registered_pass_insertions()


def program_of(name, target=harness.FLOAT, **options):
    return harness.prepare(corpus.NAMED[name], target, **options)[0]


def test_importing_the_package_imports_nothing_heavy():
    code = "import sys, arm_passes; assert not {'torch', 'executorch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_loading_our_classes_changes_nothing_in_executorch():
    code = """
from executorch.backends.arm._passes import ArmPassManager
from executorch.backends.arm.tosa.backend import TOSABackend
before = ArmPassManager._transform, TOSABackend._preprocess
import arm_passes
[getattr(arm_passes, name) for name in arm_passes.__all__]
assert before == (ArmPassManager._transform, TOSABackend._preprocess)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("target", [harness.FLOAT, harness.INT8])
@pytest.mark.parametrize("name", ["resnet_stem_head", "cpu_op_between_delegates", "keyword_spotter"])
def test_static_tosa_is_byte_identical(name, target):
    ours, stock = (
        harness.lower(program_of(name, target, classes=classes, static=True), target, classes).tosa
        for classes in (arm_passes, harness.STOCK)
    )
    assert ours == stock != []


@pytest.mark.parametrize(
    ("name", "target"),
    [("full_like_dtype", harness.FLOAT), ("conv_transposed", harness.INT8), ("relu_into_cat", harness.INT8)],
)
def test_static_programs_that_stock_gets_wrong(executor, name, target):
    assert harness.check(executor, corpus.NAMED[name], target, static=True).delegates


def test_stock_on_another_thread_is_untouched_while_we_lower():
    def stock_bytes():
        return harness.lower(program, harness.INT8, harness.STOCK).tosa

    class Interrupt(Observer):
        def pass_started(self, step):
            if step.name == "RewriteConvPass":
                with ThreadPoolExecutor(1) as pool:
                    during.append(pool.submit(stock_bytes).result())

    program, during = program_of("relu_into_cat", harness.INT8, static=True), []
    before = stock_bytes()
    with observing(Interrupt()):
        ours = harness.lower(program, harness.INT8).tosa
    assert during == [before] == [stock_bytes()]
    assert ours != before  # We keep the ReLU.


def test_each_partition_is_lowered_once_and_keeps_the_stock_backend_id():
    class Count(Observer):
        def delegate_started(self, program):
            started.append(program)

    started = []
    with observing(Count()):
        lowering = harness.lower(program_of("cpu_op_between_delegates"), harness.FLOAT)
    assert len(started) == 2
    plan = lowering.manager.to_executorch().executorch_program.execution_plan[0]
    assert [delegate.id for delegate in plan.delegates] == ["TOSABackend"] * 2


def test_default_config_to_backend_and_several_methods(executor):
    partitioner = arm_passes.TOSAPartitioner(TosaCompileSpec(harness.FLOAT))
    prepared = {
        name: harness.prepare(corpus.NAMED[name], harness.FLOAT)
        for name in ("linear_mlp", "conv_stride2_pad")
    }
    programs = {name: program for name, (program, _, _) in prepared.items()}
    for manager in (
        to_edge_transform_and_lower(programs, partitioner=[partitioner]),
        to_edge(programs).to_backend(partitioner),
    ):
        for name, (_, module, sizes) in prepared.items():
            inputs = corpus.NAMED[name].inputs(sizes[-1])
            assert "lowered_module_0" in dict(manager.exported_program(name).graph_module.named_children())
            torch.testing.assert_close(
                executor.run(manager.exported_program(name), inputs)[0], module(*inputs)
            )


def test_partition_called_directly_tags_and_leaves_the_graph():
    program = to_edge(program_of("view_flatten")).exported_program()
    before = str(program.graph)
    result = arm_passes.TOSAPartitioner(TosaCompileSpec(harness.FLOAT)).partition(program)
    assert {node.meta.get("delegation_tag") for node in program.graph.nodes} - {None} == set(
        result.partition_tags.keys()
    )
    assert len(result.partition_tags) == 1
    assert str(program.graph) == before


def test_pass_list_holds_the_six_and_none_of_the_stock_ones():
    listed = arm_passes.pass_list(TosaCompileSpec(harness.FLOAT))
    for name in passes.__all__:
        assert getattr(passes, name) in listed
        assert getattr(stock_passes, name) not in listed


def test_insertion_next_to_a_replaced_pass(insertions):
    class Spy(ExportPass):
        def call(self, graph_module):
            seen.extend(str(node.target) for node in graph_module.graph.nodes)
            return PassResult(graph_module, False)

    seen = []
    insertions.register_pass_insertions_after(stock_passes.RewriteConvPass, [Spy()])
    listed = arm_passes.pass_list(TosaCompileSpec(harness.FLOAT))
    assert listed[listed.index(passes.RewriteConvPass) + 1] is Spy
    harness.lower(program_of("conv_stride2_pad"), harness.FLOAT)
    assert any("CONV2D" in target for target in seen)


def test_skip_settings_reach_our_list():
    from executorch.backends.arm.common.pipeline_config import (
        ArmPassPipelineConfig,
        SoftmaxDecompositionConfig,
    )

    spec = TosaCompileSpec(harness.FLOAT)
    assert stock_passes.DecomposeMaskedFillPass in arm_passes.pass_list(spec)
    spec.set_pass_pipeline_config(ArmPassPipelineConfig(softmax=SoftmaxDecompositionConfig.STABLE))
    assert stock_passes.DecomposeMaskedFillPass not in arm_passes.pass_list(spec)


def test_additional_checks_see_the_dynamic_node():
    class NoDynamicRelu(OperatorSupportBase):
        def is_node_supported(self, submodules, node):
            return "relu" not in node.name or not isinstance(node.meta["val"].shape[1], torch.SymInt)

    lowering = harness.lower(program_of("linear_mlp"), harness.FLOAT, additional_checks=[NoDynamicRelu()])
    assert [(each.operator, each.reason) for each in lowering.partitioner.cpu_operators] == [
        ("aten.relu.default", "Rejected by NoDynamicRelu")
    ]


def test_corrected_class_of_a_users_subclass():
    class Mine(harness.STOCK.TOSAPartitioner):
        pass

    assert issubclass(arm_passes.corrected_class(Mine), arm_passes.TOSAPartitioner)
    assert arm_passes.corrected_class(EthosUPartitioner) is arm_passes.EthosUPartitioner
    assert isinstance(arm_passes.EthosUPartitioner(EthosUCompileSpec("ethos-u85-256")), EthosUPartitioner)
    with pytest.raises(TypeError, match="neither"):
        arm_passes.corrected_class(int)
