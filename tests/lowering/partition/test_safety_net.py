"""The checks that stand between a faulty step and a wrong program."""

import pytest
import torch
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.exir import to_edge, to_edge_transform_and_lower
from executorch.exir.backend.partitioner import Partitioner, PartitionResult
from torch import nn
from torch.export import Dim

import arm_passes
from arm_passes import CpuFallbackWarning
from arm_passes.lowering.partition import dry_run, plan
from arm_passes.lowering.partition.interface import InterfaceError, check_interface
from arm_passes.passes import pipeline
from arm_passes.passes.base.rewrite import Declined
from arm_passes.passes.pools.max_pool import RewriteDynamicMaxPoolPass
from arm_passes.upstream.release import UnsupportedReleaseError
from tests import harness
from tests.corpus import HW, IMAGE, SEQ, One, T, Two, _layers, _one


def ours():
    return arm_passes.TOSAPartitioner(TosaCompileSpec(harness.FLOAT))


@pytest.mark.parametrize("ask", [lambda size: size > 6, lambda size: size % 2 == 0], ids=["bound", "parity"])
def test_a_guard_between_to_edge_and_to_backend_yields_no_delegate(ask):
    manager = to_edge(harness.prepare(_one("", lambda x: x + x, SEQ, T), harness.FLOAT)[0])
    bool(ask(manager.exported_program().graph.find_nodes(op="placeholder")[-1].meta["val"].shape[1]))
    with pytest.warns(CpuFallbackWarning, match="a step since the export assumed"):
        assert harness.Lowering(manager.to_backend(ours()), None).delegates == []


def test_an_export_guard_on_two_sizes_gets_a_warning():
    shapes = [{0: Dim.AUTO(min=2, max=12)}] * 2
    module = Two(lambda x, y: x.sum() + y if x.shape[0] > y.shape[0] else y - 1.0)
    program = torch.export.export(module, (torch.randn(9), torch.randn(4)), dynamic_shapes=shapes)
    with pytest.warns(CpuFallbackWarning, match="leaves sizes out of the declared range"):
        harness.lower(program, harness.FLOAT)


class Wrapper(Partitioner):
    def __init__(self, keeps_out=None):
        super().__init__()
        self.inner, self.keeps_out = ours(), keeps_out

    def partition(self, program):
        result = self.inner.partition(program)
        for node in program.graph.nodes:
            if self.keeps_out and self.keeps_out in node.name:
                del node.meta["delegation_tag"]
        return PartitionResult(program, dict(result.partition_tags))


def decline(self, node, build):
    raise Declined("planted")


NET = _layers("", lambda: [nn.Conv2d(3, 4, 3), nn.MaxPool2d(2), nn.Tanh()], IMAGE, HW)


def test_a_wrapper_that_copies_the_tags_keeps_the_dry_run(executor, monkeypatch):
    monkeypatch.setattr(RewriteDynamicMaxPoolPass, "rewrite", decline)
    program, module, sizes = harness.prepare(NET, harness.FLOAT)
    with pytest.warns(CpuFallbackWarning, match="planted"):
        lowering = harness.Lowering(to_edge_transform_and_lower(program, partitioner=[Wrapper()]), None)
    assert lowering.cpu_targets == ["aten.max_pool2d_with_indices.default"]
    harness.assert_matches(executor, lowering, program, module, NET.inputs(sizes[1]))


def test_what_a_wrapper_keeps_out_stays_out(monkeypatch):
    monkeypatch.setattr(RewriteDynamicMaxPoolPass, "rewrite", decline)
    with pytest.warns(CpuFallbackWarning):
        manager = to_edge_transform_and_lower(
            harness.prepare(NET, harness.FLOAT)[0], partitioner=[Wrapper("tanh")]
        )
    assert harness.Lowering(manager, None).cpu_targets == [
        "aten.max_pool2d_with_indices.default",
        "aten.tanh.default",
    ]


def test_a_failure_that_blames_nothing_ends_the_dry_runs(monkeypatch):
    monkeypatch.setattr(
        plan, "try_partitions", lambda *_: [dry_run.Failure([], "planted", "APass", KeyError)]
    )
    with pytest.warns(CpuFallbackWarning, match="planted"):
        assert harness.lower(harness.prepare(NET, harness.FLOAT)[0], harness.FLOAT).delegates == []


@pytest.mark.parametrize(
    "other", [lambda x: (x + x).transpose(0, 1), lambda x: (x + x).half()], ids=["swapped", "fp16"]
)
def test_tosa_of_another_shape_or_type_is_refused(other):
    right, wrong = (
        harness.lower(torch.export.export(One(each), (torch.randn(2, 3),)), harness.FLOAT)
        for each in (lambda x: x + x, other)
    )
    check_interface(right.delegates[0].original_module, right.tosa[0])
    with pytest.raises(InterfaceError):
        check_interface(right.delegates[0].original_module, wrong.tosa[0])


def test_a_size_that_is_1_in_all_its_range_is_delegated(executor, quick_observers):
    layers = [nn.Conv1d(3, 3, 7, 5, 3), nn.Hardswish()]
    harness.check_delegated(executor, _layers("", lambda: layers, (2, 3, "t"), {"t": (2, 5)}), harness.INT8)


def test_a_size_that_export_fixed_within_a_product_is_delegated(executor):
    def export(module):
        return torch.export.export(module, example, dynamic_shapes=({0: Dim.AUTO, 2: Dim.AUTO},))

    torch.manual_seed(0)
    example, pool = (torch.randn(3, 4, 8),), One(lambda x: nn.functional.max_pool1d(x, 3, 2, ceil_mode=True))
    module = harness.quantize(export(pool), harness.INT8, [example], original=pool)
    program = export(module)
    with pytest.warns(CpuFallbackWarning, match="No upper bound|leaves sizes out"):
        lowering = harness.lower(program, harness.INT8)
    assert len(lowering.delegates) == 1 and not lowering.cpu_targets
    for length in (8, 9):
        harness.assert_matches(executor, lowering, program, module, (torch.randn(5, 4, length),))


def test_a_dropped_pass_that_upstream_has_renamed_is_refused(monkeypatch):
    monkeypatch.setitem(pipeline.TABLE, pipeline.Stage.BACKEND, [pipeline.Row(pipeline.DROP, "GonePass")])
    with pytest.raises(UnsupportedReleaseError, match="GonePass"):
        arm_passes.pass_list(TosaCompileSpec(harness.FLOAT))
