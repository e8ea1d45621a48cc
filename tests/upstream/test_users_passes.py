"""A raw SymInt from one of the user's own edge passes is repaired, if our partitioner is to lower it."""

import warnings

import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.exir import to_edge, to_edge_transform_and_lower
from executorch.exir.backend.partitioner import Partitioner, PartitionResult
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass, PassResult
from executorch.exir.pass_manager import PassManager
from torch.export import Dim

import arm_passes
from arm_passes.symbolic import RawSymIntWarning, find_raw_symints
from tests.corpus import One
from tests.harness import FLOAT

edge = ops.edge.aten


class ReluAsMaximum(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        if op != edge.relu.default:
            return super().call_operator(op, args, kwargs, meta)
        with warnings.catch_warnings(action="ignore"):  # torch's own, of this very mistake.
            zeros = super().call_operator(edge.full.default, (list(args[0].data.shape), 0.0), {}, meta)
        return super().call_operator(edge.maximum.default, (args[0], zeros), {}, meta)


def spell_out_views(module):
    """Edits in place, and does not even say so."""
    for node in module.graph.find_nodes(op="call_function", target=edge.view_copy.default):
        node.update_arg(1, list(node.meta["val"].shape))
    return PassResult(module, False)


def run_it(module):
    module(torch.ones(2, 4))
    return PassResult(module, False)


class Onlooker(Partitioner):
    """Another backend, which runs the graph and takes nothing."""

    def partition(self, exported_program):
        run_it(exported_program.graph_module)
        return PartitionResult(exported_program, {})


MODEL = One(lambda x: x.relu().view(-1).sigmoid())


def program():
    shapes = ({1: Dim("length", min=2, max=9) + 1},)
    return torch.export.export(MODEL, (torch.ones(2, 5),), dynamic_shapes=shapes)


def ours():
    return arm_passes.TOSAPartitioner(TosaCompileSpec(FLOAT))


def lower(passes, *partitioners):
    return to_edge_transform_and_lower(program(), passes, list(partitioners))


FLOWS = {
    "list": (lambda p: lower([ReluAsMaximum(), run_it], p), "ReluAsMaximum .* 'aten_full_default'"),
    "dict": (
        lambda p: lower({"forward": [spell_out_views]}, p),
        "spell_out_views .* 'aten_view_copy_default'",
    ),
    "manager": (lambda p: lower(PassManager([ReluAsMaximum()]), Onlooker(), p), "'aten_full_default'"),
    "steps": (lambda p: to_edge(program()).transform([ReluAsMaximum()]).to_backend(p), "'aten_full_default'"),
}


@pytest.mark.parametrize(("flow", "message"), FLOWS.values(), ids=FLOWS)
def test_the_program_is_delegated_and_right_with_one_warning(executor, flow, message):
    partitioner = ours()
    with pytest.warns(RawSymIntWarning, match=message) as caught:
        lowered = flow(partitioner)
    assert [each.filename for each in caught if each.category is RawSymIntWarning] == [__file__]
    assert not partitioner.cpu_operators
    for length in (3, 10):
        x = torch.randn(2, length)
        torch.testing.assert_close(executor.run(lowered.exported_program(), (x,))[0], MODEL(x))
    assert lowered.to_executorch().buffer


def test_what_stays_on_the_cpu_is_repaired_too():
    with pytest.warns(RawSymIntWarning), pytest.warns(arm_passes.CpuFallbackWarning):
        lowered = lower([ReluAsMaximum()], arm_passes.EthosUPartitioner(EthosUCompileSpec("ethos-u55-128")))
    x = torch.randn(2, 7)
    assert torch.equal(lowered.exported_program().module()(x), MODEL(x))


def test_as_an_error_the_warning_keeps_its_class():
    with warnings.catch_warnings(action="error", category=RawSymIntWarning), pytest.raises(RawSymIntWarning):
        lower([ReluAsMaximum()], ours())


def test_a_method_without_our_partitioner_is_left_alone():
    with pytest.warns(RawSymIntWarning):
        lowered = to_edge_transform_and_lower(
            {"ours": program(), "other": program()}, [spell_out_views], {"ours": [ours()]}
        )
    assert list(find_raw_symints(lowered.exported_program("other").graph_module))
