"""A loss in one part of an output."""

import pytest
import torch

import arm_passes
from arm_passes.model.exported import Model
from arm_passes.model.samples import to_sample
from arm_passes.running.eager import EagerRunner
from arm_passes.verification.quality.joined import worst_parts
from tests.corpus import One
from tests.verification.models import INT8

X = (torch.randn(2, 6, 4, generator=torch.Generator().manual_seed(0)),)


def boxes(x):
    return x.sigmoid() * 640


def detector(x):
    return torch.cat([boxes(x), (-x).sigmoid()], 1)


def levels(x):
    first, second = detector(x).flatten(1), torch.cat([boxes(x * 2), boxes(x * 3)], 1).flatten(1)
    return torch.cat([second, first], 1)


def worst_of(function):
    """For outputs in which all that is below 1 is lost."""
    model = Model(torch.export.export(One(function), X))
    outputs = [each * (each > 1) for each in model(X)]
    return worst_parts(EagerRunner(model), [[to_sample(model, X, "")]], [outputs])


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: detector(x).transpose(1, 2).reshape(2, -1) * 0.5, "part 1 of cat"),
        (lambda x: detector(x).split(8, 1)[0], "part 1 of cat"),
        (lambda x: torch.stack([x.sigmoid(), boxes(x)], dim=-1), "part 0 of stack"),
        (levels, "part 1 of cat"),
    ],
)
def test_parts_are_followed_to_the_output(function, name):
    (part,) = worst_of(function).values()
    assert (part.name, part.sqnr) == (name, 0) and "return the parts apart" in part.cause


def test_zeros_are_no_loss():
    assert worst_of(lambda x: torch.cat([boxes(x), torch.zeros_like(x)]))[0].sqnr > 100


def test_lost_scores_fail_by_default(quick_observers):
    report = arm_passes.verify(One(detector), X, target=INT8, trials=1)
    (fault,) = report.faults
    assert report.sqnr[0] < 3 and "outliers" not in str(report)
    for words in (
        "part 1 of cat",
        "The cat at ",
        "corpus.py:",
        "return the parts apart",
        "--activations 16",
    ):
        assert words in fault.message


def test_the_advice_works(quick_observers):
    apart = One(lambda x: (boxes(x), (-x).sigmoid()))
    assert min(arm_passes.verify(apart, X, target=INT8, trials=1).sqnr) > 30
    assert arm_passes.verify(One(detector), X, activations=16, trials=1, min_sqnr=25).ok


@pytest.mark.slow
def test_a_given_file_is_measured_in_parts(tmp_path, quick_observers):
    path = tmp_path / "detector.pte"
    assert arm_passes.verify(One(detector), X, target=INT8, calibration=[X], output=path, min_sqnr=0).ok
    assert "return the parts apart" in arm_passes.verify(One(detector), X, pte=path).faults[0].message
