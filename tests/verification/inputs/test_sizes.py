"""Choosing sizes, making inputs for them, and comparing outputs."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

from arm_passes.model.errors import UsageError
from arm_passes.model.exported import Model
from arm_passes.running.compare import Tolerance, compare
from arm_passes.verification.inputs.sample_files import read_samples
from arm_passes.verification.inputs.sizes import choose_sizes, shrink
from arm_passes.verification.inputs.values import make_sample
from tests.corpus import One, Two


def export(module, *inputs, shapes):
    return Model(torch.export.export(module, inputs, dynamic_shapes=shapes), module)


def chosen(model, budget=12, seed=0, limit=2**22):
    sizes, notes = choose_sizes(model.program, model.space, budget, seed, limit)
    return [model.space.shapes(each) for each, _ in sizes], notes


@pytest.fixture(scope="module")
def image():
    net = One(lambda x, layers: layers(x), nn.Sequential(nn.Conv2d(1, 1, 3, 3), nn.MaxPool2d(2)))
    shapes = ({2: Dim("h", min=20, max=99), 3: Dim("w", min=20, max=99)},)
    return export(net, torch.rand(1, 1, 40, 50), shapes=shapes)


@pytest.fixture(scope="module")
def tokens():
    length = Dim("length", min=2, max=30)
    net = Two(lambda ids, wide, table: table(ids).sum() + wide.sum(), nn.Embedding(7, 2))
    ids = torch.tensor([[3, 6, 1, 4]])
    return export(net, ids, torch.rand(1, 9) + 1, shapes=({1: length}, {1: 2 * length + 1}))


def test_ends_remainders_and_unequal_sizes(image):
    shapes, notes = chosen(image)
    sizes = [each["x"][2:] for each in shapes]
    assert len(set(sizes)) == 12 and not notes
    assert {(20, 20), (99, 99), (99, 20), (20, 99)} <= set(sizes)
    for axis in (0, 1):
        assert {each[axis] % 3 for each in sizes} == {0, 1, 2}
        assert {each[axis] // 3 % 2 for each in sizes} == {0, 1}


def test_the_seed_and_the_budget(image):
    assert chosen(image) == chosen(image) != chosen(image, seed=1)
    shapes, notes = chosen(image, budget=2)
    assert len(shapes) == 2 and "--trials" in notes[0]


def test_a_range_too_large_to_run(image):
    shapes, notes = chosen(image, limit=3000)
    assert 2800 < max(each["x"][2] * each["x"][3] for each in shapes) <= 3000
    assert "too large" in notes[0]


def test_assumptions_of_export_are_respected():
    model = export(One(lambda x: x.view(-1, 4) * 2), torch.rand(16), shapes=({0: Dim.AUTO},))
    shapes, notes = chosen(model)
    assert len(shapes) > 4 and all(each["x"][0] % 4 == 0 for each in shapes)
    assert "no maximum" in notes[0]


def test_derived_and_shared_dimensions(tokens):
    assert all(each["y"][1] == 2 * each["x"][1] + 1 for each in chosen(tokens)[0])
    assert tokens.space.shapes(tokens.space.parse("y:1x21")) == {"x": (1, 10), "y": (1, 21)}
    assert tokens.space.parse("1X5, 1x11") == tokens.space.parse("x:1x5")
    with pytest.raises(UsageError, match=r"5\.\.61 in steps of 2"):
        tokens.space.parse("y:1x20")
    with pytest.raises(UsageError, match="makes it 11"):
        tokens.space.parse("x:1x5,y:1x13")


def test_values_are_drawn_from_the_example(tokens):
    ids, wide = make_sample(tokens, tokens.space.parse("x:1x30"), "", seed=0).inputs
    assert ids.dtype == torch.int64 and set(ids.flatten().tolist()) == {1, 3, 4, 6}
    assert wide.min() >= 1 and len(wide.unique()) > 2


def test_sample_files(tokens, tmp_path):
    ids, wide = np.ones((1, 3), np.int32), np.ones((1, 7))
    np.savez(tmp_path / "named.npz", y=wide, x=ids)
    np.savez(tmp_path / "ordered.npz", ids, wide)
    torch.save([torch.tensor(ids), torch.tensor(wide)], tmp_path / "one.pt")
    for name in ("named.npz", "ordered.npz", "one.pt"):
        (sample,) = read_samples(tokens, tmp_path / name)
        assert [each.dtype for each in sample.inputs] == [torch.int64, torch.float32]
    np.savez(tmp_path / "short.npz", x=ids)
    np.savez(tmp_path / "float.npz", x=ids / 2, y=wide)
    torch.save(nn.ReLU(), tmp_path / "code.pt")
    for name, cause in {
        "short.npz": "lacks y",
        "float.npz": "takes torch.int64",
        "code.pt": "only tensors",
    }.items():
        with pytest.raises(UsageError, match=cause):
            read_samples(tokens, tmp_path / name)


@pytest.mark.parametrize(
    ("fails", "smallest"),
    [(lambda h, w: h % 3 == 1, (22, 20)), (lambda h, w: w > 70, (20, 71)), (lambda h, w: h > w, (21, 20))],
)
def test_shrinking(image, fails, smallest):
    space = image.space
    found = shrink(space, space.parse("1x1x97x90"), lambda sizes: fails(*space.shapes(sizes)["x"][2:]))
    assert space.shapes(found)["x"][2:] == smallest


@pytest.mark.parametrize(
    ("actual", "expected", "tolerance", "problem"),
    [
        ([1.00005], [1.0], Tolerance(), ""),
        ([1.0005], [1.0], Tolerance(atol=1e-3), ""),
        ([2e-6], [1e-6], Tolerance(), "off by"),
        ([1.002], [1.0], Tolerance(), "off by up to 2.0e-03"),
        ([109.0], [100.0], Tolerance(atol=0, rtol=0.09), ""),
        ([100.0], [91.0], Tolerance(atol=0, rtol=0.09), "off by"),
        ([0.3], [0.0], Tolerance(steps=[0.1]), ""),
        ([0.4], [0.0], Tolerance(steps=[0.1]), "4 steps"),
        ([torch.nan], [1.0], Tolerance(atol=1e9), "NaN"),
        ([torch.nan], [torch.nan], Tolerance(), ""),
        ([torch.inf], [torch.inf], Tolerance(), ""),
        ([torch.inf], [1.0], Tolerance(), "infinite"),
        ([1.0, 1.0], [1.0], Tolerance(), "shape [2], not [1]"),
        ([3], [4], Tolerance(), "off by"),
    ],
)
def test_comparison(actual, expected, tolerance, problem):
    found = compare([torch.tensor(actual)], [torch.tensor(expected)], tolerance).problem
    assert problem in found and bool(found) == bool(problem)
