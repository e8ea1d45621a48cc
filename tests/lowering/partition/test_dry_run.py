"""What trying a partition costs, and what it leaves behind."""

import pytest
import torch
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.exir import to_edge_transform_and_lower

import arm_passes
from arm_passes.lowering.pipeline.driver import observing
from arm_passes.lowering.pipeline.observer import Observer
from arm_passes.model.lower import EDGE_CONFIG, delegates_of
from tests import harness
from tests.corpus import One


def failing(count):
    """Arm takes ``logical_not`` of a float, and then fails on it."""

    def function(x):
        for _ in range(count):
            x = torch.cat([x, x[:, :1]], 1).tanh()
            x = torch.where(torch.logical_not(x), x, -x)
        return x

    return torch.export.export(One(function), (torch.randn(5, 2),))


class Work(Observer):
    operators = 0

    def delegate_started(self, program):
        self.operators += sum(node.op == "call_function" for node in program.graph.nodes)


@pytest.mark.slow
def test_the_work_does_not_grow_with_the_square():
    with observing(work := Work()), pytest.warns(arm_passes.CpuFallbackWarning):
        lowering = harness.lower(failing(10), harness.FLOAT)
    assert [each.operator for each in lowering.partitioner.cpu_operators] == ["aten.logical_not.default"] * 10
    assert work.operators <= 4 * 60


def test_only_what_is_used_is_dumped(tmp_path):
    spec = TosaCompileSpec(harness.FLOAT).dump_intermediate_artifacts_to(str(tmp_path))
    with pytest.warns(arm_passes.CpuFallbackWarning):
        manager = to_edge_transform_and_lower(
            failing(2), partitioner=[arm_passes.TOSAPartitioner(spec)], compile_config=EDGE_CONFIG
        )
    used = [bytes(each.processed_bytes) for each in delegates_of(manager.exported_program())]
    assert sorted(each.read_bytes() for each in tmp_path.glob("*.tosa")) == sorted(used) != []
