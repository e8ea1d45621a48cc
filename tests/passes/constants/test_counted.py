"""Floats that come from positions and sizes are not rounded to 8 bits on the way, table or no table."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from arm_passes.model.exported import Model, export_like
from tests import harness, references
from tests.corpus import One

_SHARES, _STORED = torch.tensor([0.1, 0.35, 0.8, 0.95]), torch.arange(2001.0)


def places(x):
    return torch.arange(x.shape[2], dtype=torch.float32)


def distances(positions):
    return (positions[:, None] - positions).abs()


def interleaved(x):
    angles, table = places(x)[:, None] * _SHARES[:2], torch.zeros(x.shape[2], 4)
    table[:, 0::2], table[:, 1::2] = angles.sin(), angles.cos()
    return x + table.T


_PROGRAMS = {
    "interleaved": interleaved,
    "two_waves": lambda x: x[0, 0, :, None] + (places(x).sin()[:, None] + places(x).cos()),
    "float_distances": lambda x: x[0, 0, :, None] + distances(places(x)) * -0.01,
    "index": lambda x: x[:, :, (places(x) * 0.37).long()],
    "shares_of_a_size": lambda x: x[:, :, (_SHARES * x.shape[2]).long()],
    "mask": lambda x: torch.where(places(x)[:, None] >= places(x), x[0, 0, :, None], 0.0),
    "angles": lambda x: x * (_SHARES[:, None] * places(x)).cos(),
    "stored_positions": lambda x: x * (_STORED[: x.shape[2]] * 0.7).cos(),
    "angle_of_a_size": lambda x: x * (_SHARES[:, None] * x.shape[2]).cos(),
    "ramp": lambda x: x * (places(x) / x.shape[2]),
    "returned_ramp": lambda x: (x + 1, places(x) / x.shape[2]),
    "integer_distances": lambda x: x[0, 0, :, None] + distances(torch.arange(x.shape[2])) * -0.01,
    "nearest": lambda x: F.interpolate(x, 7),
    "bicubic": lambda x: F.interpolate(x[None], (4, 4), mode="bicubic"),
}


def lowered_near_float(executor, name, maximum):
    torch.manual_seed(0)
    module, samples = One(_PROGRAMS[name]), [(torch.randn(1, 4, size),) for size in (20, 9, 400)]
    shapes = [{2: Dim.DYNAMIC(min=9, max=maximum)}]
    exported = torch.export.export(module, samples[0], dynamic_shapes=shapes)
    converted = harness.quantize(exported, harness.INT8, samples, original=module)
    lowering = harness.lower_checked(export_like(Model(exported), converted), harness.INT8)
    for inputs in samples:
        actual, expected = executor.run(lowering.program, inputs), references.run_in_turn(module, [inputs])
        assert references.sqnr([actual], expected) > 25
    return lowering


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "maximum"),
    [
        ("shares_of_a_size", 700),
        *(slow(name, 700) for name in ("stored_positions", "angle_of_a_size", "returned_ramp")),
        *(slow(name, 2000) for name in ("integer_distances", "interleaved", "two_waves")),
    ],
)
def test_delegated_whole(executor, name, maximum):
    assert lowered_near_float(executor, name, maximum).cpu_targets == []


@pytest.mark.parametrize(
    ("name", "maximum"),
    [
        ("mask", 2000),
        *(slow(name, 2000) for name in ("ramp", "float_distances")),
        *(slow(name, None) for name in ("index", "angles", "nearest", "bicubic")),
    ],
)
def test_without_a_table_they_stay_in_float(executor, name, maximum):
    left = lowered_near_float(executor, name, maximum).partitioner.cpu_operators
    assert any("declare smaller maxima" in each.reason for each in left)
    assert not any(each.failed_pass for each in left)
