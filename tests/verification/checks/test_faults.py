"""Faults that the example does not show, at the default options; and right programs that look wrong."""

import pytest
import torch
import torch.nn.functional as F
from executorch.backends.arm import _passes as stock
from executorch.backends.arm._passes.arm_pass_manager import register_pass_insertions_before
from executorch.exir.pass_base import ExportPass, PassResult
from torch import nn
from torch.export import Dim

import arm_passes
from arm_passes.symbolic import materialize_symints
from arm_passes.upstream.arm import edge
from arm_passes.upstream.tools import scoped_pass_insertions
from tests.corpus import One
from tests.verification.models import INT8


def planted(targets, spoil, module, example, most=12, **options):
    class PlantedPass(ExportPass):
        def call(self, graph_module):
            for node in [each for each in graph_module.graph.nodes if each.target in targets]:
                spoil(node)
            graph_module.recompile()
            return PassResult(super().call(graph_module).graph_module, True)

    with scoped_pass_insertions():
        register_pass_insertions_before(stock.FoldAndAnnotateQParamsPass, [PlantedPass()])
        report = verify(module, example, most, **options)
    (fault,) = report.faults
    assert (report.exit_code, fault.stage, fault.blame.pass_name) == (1, "numerics", "PlantedPass"), report
    return report


def verify(module, example, most=12, axis=0, **options):
    shapes = ({axis: Dim("t", min=2, max=most)},)
    return arm_passes.verify(module.eval(), (example,), dynamic_shapes=shapes, **options)


def tanh_for_sigmoid(module, example, **options):
    return planted(
        [edge.sigmoid.default], lambda n: setattr(n, "target", edge.tanh.default), module, example, **options
    )


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("state", torch.full((4,), 0.25))

    def forward(self, x):
        y = x + self.state
        self.state.copy_(y.mean(0).sigmoid())
        return y


def test_in_a_branch_that_no_value_takes():
    def function(x):
        return torch.cond(x.abs().sum() >= 0, lambda x: x.exp(), lambda x: x.sigmoid(), (x,))

    assert "by force" in tanh_for_sigmoid(One(function), torch.rand(5, 4)).faults[0].message


def test_in_outputs_far_below_one():
    tanh_for_sigmoid(One(lambda x: x.sigmoid() * 1e-6), torch.randn(5, 4))


def test_in_the_state_alone():
    assert "the new value of state" in tanh_for_sigmoid(Accumulator(), torch.randn(5, 4)).faults[0].message


@pytest.mark.parametrize("tolerance", [{}, {"atol": 100}, {"rtol": 0.1}], ids=str)
def test_in_an_int8_operator_that_hardly_moves_the_output(tolerance):
    module = One(lambda x: x.sigmoid() + x * 200)
    report = tanh_for_sigmoid(module, torch.randn(9, 16), target=INT8, trials=3, **tolerance)
    assert max(trial.error for trial in report.trials) <= 3


def test_past_a_threshold():
    planted(
        [edge.clamp.default],
        lambda n: n.update_arg(2, 310.0),
        One(lambda x: x.clamp(-1.0, 300.0)),
        torch.rand(5, 4),
    )


def test_for_tokens_that_the_example_lacks():
    module = One(lambda ids, table: table(ids).amax(0), nn.Embedding(50, 4))
    planted(
        [edge.amax.default],
        lambda n: setattr(n, "target", edge.amin.default),
        module,
        torch.ones(5, dtype=torch.int32),
    )


def pad_by(amount):
    def spoil(node):
        with node.graph.inserting_before(node):
            sizes = materialize_symints(node.graph, [amount(node.args[0].meta["val"].shape[0])])
        node.update_arg(1, [0, 0, 0, *sizes])

    return [edge.pad.default, edge.constant_pad_nd.default], spoil


def test_at_one_remainder():
    module = One(lambda x: F.pad(x, (0, 0, 0, -x.shape[0] % 48)).tanh().amin(0))
    report = planted(*pad_by(lambda n: 48 - n % 48), module, torch.rand(21, 4) + 1, most=500)
    assert report.faults[0].shapes == {"x": (48, 4)}


def test_the_proof_finds_a_size_that_is_never_sampled(tmp_path):
    module = One(lambda x: F.pad(x, (0, 0, 0, x.shape[0] % 2 + 1)))
    wrong = pad_by(lambda n: n % 2 + 1 + n % 7001 // 7000)
    options = {"trials": 0, "shapes": ["5x1"], "reproducers": tmp_path}
    report = planted(*wrong, module, torch.rand(5, 1), most=9000, **options)
    assert not report.proof.proved and "exported program's size" in report.proof.reason
    assert [(each.shapes["x"][0], each.why) for each in report.trials[1:]] == [(7000, "counterexample")]
    assert torch.load(f"{report.reproducer}/inputs.pt")[0][0].shape == (7000, 1)


def test_sums_that_cancel_are_no_fault():
    layer = nn.Linear(2048, 16, bias=False)
    nn.init.normal_(layer.weight)
    report = verify(layer, torch.rand(5, 2048) * 255, most=32, trials=4)
    assert report.ok and max(trial.error for trial in report.trials) > 5e-3, report


@pytest.mark.slow
def test_rounding_that_adds_up_is_no_fault():
    def residual(x, *layers):
        x = F.avg_pool2d(x, 2)
        for layer in layers:
            x = (x + layer(x)).relu()
        return x, x.argmax(1)

    torch.manual_seed(0)
    layers = [nn.Conv2d(8, 8, 3, padding=1) for _ in range(6)]
    for each in layers:
        nn.init.normal_(each.weight, std=0.3)
    report = verify(One(residual, *layers), torch.randn(3, 8, 16, 32), most=4, target=INT8, trials=2)
    assert report.ok and max(trial.error for trial in report.trials) > 3, report


def test_state_in_int8():
    report = verify(Accumulator(), torch.linspace(-2, 2, 20).view(5, 4), target=INT8, trials=3)
    assert report.ok and report.proof.proved and report.sqnr[0] > 30, report


@pytest.mark.parametrize("shapes", [None, ({0: Dim("t", max=9)},)], ids=["static", "dynamic"])
def test_a_nan_of_the_models_own_is_no_fault(shapes):
    report = arm_passes.verify(One(torch.sqrt), (torch.randn(5, 4),), dynamic_shapes=shapes, trials=3)
    assert report.ok and "itself gives NaN" in str(report)


def test_a_bucket_at_which_the_model_gives_only_nan_is_not_verified():
    module = One(lambda x: (x.sigmoid() + 6.5 - x.shape[0]).log())
    report = verify(module, torch.randn(5, 4), target="TOSA-1.0+FP", buckets=["4x4", "9x4"])
    (fault,) = report.faults
    assert "never ran" in fault.message and fault.shapes == {"x": (9, 4)}


@pytest.mark.slow
def test_state_is_shared_by_the_buckets_and_recorded_in_a_reproducer(tmp_path):
    options = {"target": "TOSA-1.0+FP", "buckets": ["2x4", "9x4"], "trials": 0}
    report = verify(Accumulator(), torch.randn(5, 4), **options)
    assert report.ok and report.manifest.state[0].shared, report
    assert "calls across buckets" in [each.why for each in report.trials]
    with pytest.raises(ValueError, match="--no-share-state"):
        verify(Accumulator(), torch.randn(5, 4), output=tmp_path / "net.pte", file_per_bucket=True, **options)
    report = verify(
        Accumulator(), torch.randn(5, 4), share_state=False, max_scratch=1, reproducers=tmp_path, **options
    )
    assert not arm_passes.verify(report.reproducer).manifest.state[0].shared


@pytest.mark.parametrize("target", ["TOSA-1.1+FP+shape", "TOSA-1.1+FP+shape+8k"])
def test_the_level_is_enforced(target):
    report = verify(
        One(lambda x: torch.cat([x * (i + 2.0) for i in range(65)], 1)),
        torch.rand(5, 1),
        target=target,
        trials=1,
    )
    assert ["MAX_TENSOR_LIST_SIZE" in each.message for each in report.faults if each.stage == "lower"] == [
        True
    ] * ("8k" in target)
