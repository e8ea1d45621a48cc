"""The fast retrace gives what a plain one gives."""

import hashlib
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn

from arm_passes.lowering.pipeline.driver import observing
from arm_passes.lowering.pipeline.observer import Observer
from arm_passes.upstream.tracing import fake_results
from tests import corpus, harness
from tests.lowering import blocks
from tests.sweeps import check_lowering

CASES = [*corpus.CASES, *blocks.ATTENTION]
QUICK, SLOW = corpus.NAMED["residual_stride"], blocks.ATTENTION[1]
MODELS = sorted((Path(__file__).parents[2] / "examples" / "models").glob("*.py"))


class SharedTensors(Observer):
    """Each pair of computed values that are one storage, though their operators do not alias."""

    def __init__(self):
        self.found = []

    def pass_finished(self, step):
        owners = {}
        for node in step.graph_module.graph.nodes:
            schema = getattr(getattr(node.target, "_op", node.target), "_schema", None)
            value = node.meta.get("val")
            if not (step.modified and schema and torch.is_tensor(value)) or schema.returns[0].alias_info:
                continue
            if any(fake_results.shares_storage(value, each.meta.get("val")) for each in node.all_input_nodes):
                continue
            other = owners.setdefault(value.untyped_storage()._cdata, node)
            if other is not node and step.program is None:
                self.found.append((step.name, other.name, node.name))


def tosa_with_both_retraces(lower, monkeypatch):
    with observing(shared := SharedTensors()):
        fast = lower()
    assert shared.found == []
    monkeypatch.setattr(fake_results, "_can_remember", lambda *_: False)
    monkeypatch.setattr(fake_results, "_KEEP_THEIR_SHAPE", ())
    return fast, lower()


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(QUICK, id=QUICK.name),
        pytest.param(SLOW, id=SLOW.name, marks=pytest.mark.slow),
        *(
            pytest.param(each, id=each.name, marks=pytest.mark.sweep)
            for each in CASES
            if each not in (QUICK, SLOW)
        ),
    ],
)
def test_the_same_tosa(case, monkeypatch):
    fast, plain = tosa_with_both_retraces(
        lambda: harness.lower(harness.prepare(case, harness.INT8)[0], harness.INT8).tosa, monkeypatch
    )
    assert fast == plain != []


@pytest.mark.parametrize("target", [harness.FLOAT, pytest.param(harness.INT8, marks=pytest.mark.slow)])
def test_the_same_tosa_for_norms_and_clamps(target, quick_observers, monkeypatch):
    def layers():
        return [nn.BatchNorm2d(3), nn.ReLU6(), nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.ReLU()]

    case = corpus._layers("norms", layers, corpus.IMAGE, corpus.HW)
    fast, plain = tosa_with_both_retraces(
        lambda: harness.lower(harness.prepare(case, target)[0], target).tosa, monkeypatch
    )
    assert fast == plain != []


@pytest.mark.sweep
@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_the_same_tosa_for_a_pretrained_model(path, quick_observers, monkeypatch):
    file = runpy.run_path(str(path))
    model, inputs = file["ModelUnderTest"], file["ModelInputs"]

    def export(module):
        shapes = file["ModelDynamicShapes"]
        return torch.export.export(
            module, inputs, dynamic_shapes=shapes, prefer_deferred_runtime_asserts_over_guards=True
        )

    def lower():
        converted = harness.quantize(export(model), harness.INT8, [inputs], original=model, least_sqnr=None)
        return [hashlib.sha256(each).digest() for each in harness.lower(export(converted), harness.INT8).tosa]

    fast, plain = tosa_with_both_retraces(lower, monkeypatch)
    assert fast == plain != []


def test_a_remembered_result_is_a_tensor_of_its_own():
    with torch._subclasses.FakeTensorMode() as mode, fake_results.reusing_fake_results():
        x = torch.empty(2, 3)
        first, second, third = (
            fake_results.fake_call(torch.ops.aten.exp.default, (x,), {}, mode) for _ in range(3)
        )
    assert not any(
        fake_results.shares_storage(*pair) for pair in ((first, second), (first, third), (second, third))
    )


def test_a_reshape_that_regroups_dynamic_axes(executor, quick_observers):
    """Whether one product of sizes divides another changes nothing, so no pass may need to know."""

    def regrouped(x, _):
        first = x.softmax(1)[:, :1]
        return (first - first.mean(2, True)).reshape(-1, x.shape[0]).select(0, 1)

    shape, ranges = ("b", 6, "h", ("w", 1, 1)), {"b": (2, 5), "h": (9, 20), "w": (1, 8)}
    case = corpus._two("", regrouped, shape, shape, ranges)
    program, module, sizes = harness.prepare(case, harness.INT8, narrowed=True)
    samples = [case.inputs(each) for each in sizes]
    check_lowering(executor, program, module, samples, harness.INT8, lambda *_: None)
