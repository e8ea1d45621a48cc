"""A dynamic graph holds no copy and no size arithmetic that it can do without."""

import pytest
from torch import nn

from arm_passes.upstream.flatbuffer import read_blocks
from tests import corpus, harness
from tests.corpus import HW, IMAGE, _layers

pytestmark = pytest.mark.slow


def counts(case, target=harness.FLOAT, classes=harness.arm_passes, static=False):
    program = harness.prepare(case, target, classes, static)[0]
    return harness.lower(program, target, classes).operator_counts()


@pytest.mark.parametrize("name", ["linear_mlp", "attention", "residual_stride", "super_resolution"])
def test_no_more_transposes_than_stocks_static_lowering(name):
    assert (
        counts(corpus.NAMED[name])["TRANSPOSE"]
        <= counts(corpus.NAMED[name], classes=harness.STOCK, static=True)["TRANSPOSE"]
    )


def test_a_permute_crosses_the_views_of_a_group_norm():
    case = _layers(
        "", lambda: [nn.Conv1d(1, 4, 3), nn.GroupNorm(4, 4), nn.Conv1d(4, 4, 3)], (1, 1, "t"), {"t": (8, 24)}
    )
    assert counts(case)["TRANSPOSE"] == 1


@pytest.mark.parametrize(
    ("layer", "shape", "pads", "slices"),
    [
        (nn.Conv2d(3, 4, 3, 2, 1), (1, 3, ("h", 2, 0), ("w", 2, 1)), 0, 0),
        (nn.MaxPool2d(2), (1, 3, ("h", 2, 0), ("w", 2, 0)), 0, 0),
        (nn.Conv2d(3, 4, 3, 2, 1), IMAGE, 1, 0),
        (nn.Conv2d(3, 4, 3, 2), IMAGE, 0, 1),
        (nn.AvgPool2d(3, 2, 1, count_include_pad=False), IMAGE, 0, 0),
    ],
)
def test_copies_around_a_window(layer, shape, pads, slices):
    found = counts(_layers("", lambda: [layer], shape, HW))
    assert (found["PAD"], found["SLICE"]) == (pads, slices)


def test_each_size_is_computed_once():
    program = harness.prepare(corpus.NAMED["resnet_stem_head"], harness.FLOAT)[0]
    (tosa,) = harness.lower(program, harness.FLOAT).tosa
    operators = read_blocks(tosa)[0].operators
    arithmetic = [
        (each.name, *each.inputs) for each in operators if each.name.endswith("_SHAPE") and each.inputs
    ]
    assert len(set(arithmetic)) == len(arithmetic) > 0
    assert sum(each.name == "DIM" for each in operators) == 2
