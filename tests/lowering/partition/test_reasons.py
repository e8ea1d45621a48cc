"""A reason says what to change, and a fault of ours costs one operator only."""

import pytest
import torch

import arm_passes
from arm_passes.passes.integers import int64
from tests import harness
from tests.corpus import Two

X, IDS = torch.randn(2, 4), torch.tensor([[0, 1, 2, 3]] * 2)


@pytest.mark.parametrize(
    ("function", "target", "remedy"),
    [
        (lambda x, i: x * (i > 1), harness.FLOAT, "export with that input in int32"),
        (lambda x, i: (x + x, i + 1), harness.FLOAT, "return it as int32"),
        (lambda x, i: x * (i * i * i * i > 1), harness.FLOAT, "may not fit int32"),
        (lambda x, i: x.lgamma(), harness.FLOAT, "use other operators"),
        (lambda x, i: x + x, harness.INT8, "quantize the model"),
        (lambda x, i: x.softmax(1), harness.INT8, "quantize the model"),
    ],
)
def test_the_remedy(function, target, remedy):
    left = harness.lower(torch.export.export(Two(function), (X, IDS)), target).partitioner.cpu_operators
    assert any(remedy in each.reason for each in left), left


def test_a_maximum_is_not_asked_for_where_there_is_one():
    module = Two(lambda x, i: x * (torch.arange(x.shape[1]) * i * i * i * i > 5))
    program = torch.export.export(module, (X, IDS), dynamic_shapes=[{1: torch.export.Dim("t", max=64)}] * 2)
    left = harness.lower(program, harness.FLOAT).partitioner.cpu_operators
    assert left and not any("maximum" in each.reason for each in left), left


def test_a_bug_on_one_operator_leaves_the_others_narrowed(executor, monkeypatch):
    serve = int64._Narrowing.serve
    monkeypatch.setattr(
        int64._Narrowing, "serve", lambda self, x: 1 / 0 if "gt" in x.name else serve(self, x)
    )
    module = Two(lambda x, i: x * (i > 1) + x * (i < 1))
    program = torch.export.export(module, (X, IDS))
    with pytest.warns(arm_passes.InternalErrorWarning, match="ZeroDivisionError"):
        lowering = harness.lower(program, harness.FLOAT)
    assert [each for each in lowering.cpu_targets if ".gt." in each or ".lt." in each] == ["aten.gt.Scalar"]
    harness.assert_matches(executor, lowering, program, module, (X, IDS))
