"""A declared size that export has left out is a fault, with the line that did it."""

import pytest
import torch
from torch.export import Dim

import arm_passes
from arm_passes.model.exported import Source, export_model
from arm_passes.verification.checks.declared_sizes import check_declared_sizes
from tests.corpus import One

X = (torch.randn(2, 32),)


def as_a_number(x):
    return x[:, : int(x.shape[1] // 8)] * 2


def if_even(x):
    return x * 2 if x.shape[1] % 2 == 0 else x


def if_long(x):
    return x * 2 if x.shape[1] > 20 else x


def fixed(x):
    return x * int(x.shape[1])


def in_fours(x):
    return x.view(2, -1, 4) * 2


def findings(function, dimension):
    source = Source(One(function), X, {}, ({1: dimension},))
    return check_declared_sizes(export_model(source), source)


@pytest.mark.parametrize(
    ("function", "dimension", "size", "code"),
    [
        (as_a_number, 8 * Dim("t", min=2, max=6), 16, "int(x.shape[1] // 8)"),
        (if_even, Dim.DYNAMIC(min=8, max=48), 9, "% 2 == 0"),
        (if_even, Dim.AUTO, 3, "% 2 == 0"),
        (if_long, Dim.DYNAMIC(min=8, max=48), 8, "> 20"),
        (fixed, Dim.AUTO(min=8, max=48), 8, "int(x.shape[1])"),
    ],
)
def test_a_size_that_is_left_out(function, dimension, size, code):
    (fault,) = findings(function, dimension)
    assert fault.fatal and fault.shapes == {"x": (2, size)}
    assert "test_declared_sizes.py:" in fault.blame.source and code in fault.blame.source


def test_without_bounds_a_size_that_the_model_refuses_too_is_no_fault():
    assert [each.fatal for each in findings(in_fours, Dim.AUTO)] == [False]
    assert findings(fixed, Dim.AUTO) == findings(torch.tanh, Dim("t", max=48)) == []


def test_the_verdict_of_a_saved_program(tmp_path):
    program = torch.export.export(One(as_a_number), X, dynamic_shapes=({1: 8 * Dim("t", min=2, max=6)},))
    torch.export.save(program, tmp_path / "net.pt2")
    report = arm_passes.verify(tmp_path / "net.pt2", trials=1)
    assert report.exit_code == 1 and "leaves out x:2x16" in report.faults[0].message
    assert "whole range" not in str(report)


def test_without_a_maximum_the_verdict_says_how_far_values_were_run():
    report = arm_passes.verify(One(torch.tanh), X, dynamic_shapes=({1: Dim("t", min=2)},), trials=2)
    assert "Values were run up to x:2x128 only." in str(report).splitlines()[-1]


def test_a_shapes_collection_is_not_lost():
    shapes = torch.export.ShapesCollection()
    shapes[X[0]] = {1: Dim("t", min=4, max=48)}
    assert export_model(Source(One(torch.tanh), X, {}, shapes)).space.describe("x") == "x [2, 4..48]"


@pytest.mark.parametrize("target", ["TOSA-1.1+FP+shape", "TOSA-1.1+INT+shape"])
@pytest.mark.parametrize("hint", [Dim.DYNAMIC, Dim.AUTO], ids=["dynamic", "auto"])
def test_a_minimum_of_1_is_kept_and_run(quick_observers, hint, target):
    # torch traces this slice as if its length were always 2.
    last_two, shapes = One(lambda x: (x * 2)[:, -2:].tanh()), ({1: hint(min=1, max=8)},)
    report = arm_passes.verify(last_two, (torch.randn(1, 5),), dynamic_shapes=shapes, target=target, trials=2)
    assert report.ok, report
    assert "x [1, 1..8]" in str(report) and "x:1x1 " in str(report)
