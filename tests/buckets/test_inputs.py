"""Reading buckets and calibration samples, and what is refused before any work starts."""

from importlib import util

import pytest
import torch
from executorch.backends.arm import quantizer as stock
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.vgf import VgfCompileSpec
from torch import nn
from torch.export import Dim

from arm_passes.buckets import UsageError, compile_buckets
from arm_passes.buckets.choice import covering, read_buckets
from arm_passes.model.exported import Model
from arm_passes.model.samples import to_sample
from tests.buckets.models import Masked, masked_program

FLOAT, INT8 = TosaCompileSpec("TOSA-1.0+FP"), TosaCompileSpec("TOSA-1.0+INT")
SHAPES = {"x": (1, 6, 4), "mask": (1, 6, 1), "bias": (4,)}


@pytest.fixture(scope="module")
def program():
    return masked_program()


@pytest.mark.parametrize(
    "bucket",
    [SHAPES, {"mask": [1, 6, 1]}, list(SHAPES.values()), torch.Size((1, 6, 4)), "x:1x6x4", "1x6x4,1x6x1"],
)
def test_spellings_of_a_bucket(program, bucket):
    assert read_buckets(Model(program), [bucket, bucket]) == {"forward_1x6x4_1x6x1": SHAPES}


@pytest.mark.parametrize(
    "buckets, cause",
    [
        ([(1, 33, 4)], r"outside its range 2\.\.32"),
        ([(1, 6, 5)], "fixed at 4"),
        ([(6, 4)], "rank 2"),
        ([{"x": (1, 6, 4), "mask": (1, 7, 1)}], "tied"),
        ([{"bias": (4,)}], r"lacks a shape for x \[1, 2\.\.32, 4\]"),
        ([{"y": (1, 6, 4)}], "no input 'y'"),
        ([(1, 6.5, 4)], "cannot read the bucket"),
        ((1, 6, 4), "give a list of buckets"),
        ([], "no bucket is given"),
    ],
)
def test_refuses_a_bad_bucket(program, buckets, cause):
    with pytest.raises(UsageError, match=cause):
        compile_buckets(program, FLOAT, buckets)


def test_a_static_program_is_its_own_bucket():
    program = torch.export.export(nn.ReLU(), (torch.zeros(2, 3),))
    assert read_buckets(Model(program), [{}]) == {"forward": {"input": (2, 3)}}


def test_refuses_a_dynamic_integer():
    class Head(nn.Module):
        def forward(self, x, count):
            return x * count

    program = torch.export.export(Head(), (torch.zeros(3), 5), dynamic_shapes=(None, Dim.DYNAMIC))
    with pytest.raises(UsageError, match="count is a dynamic integer"):
        compile_buckets(program, FLOAT, [(3,)])


def test_calibration_reaches_every_bucket(program):
    buckets = read_buckets(model := Model(program), [(1, 2, 4), (1, 6, 4), (1, 9, 4)])
    sample = {name: torch.rand(shape) for name, shape in SHAPES.items()}
    own, cropped, repeated = (
        each[0] for each in covering(model, iter([to_sample(model, sample, "")]), buckets.values())
    )
    assert torch.equal(own, sample["x"]) and torch.equal(cropped, own[:, :2])
    assert torch.equal(repeated, torch.cat([own, own[:, :3]], 1))


@pytest.mark.parametrize(
    "spec, options, cause",
    [
        (INT8, {"calibration": []}, "holds no sample"),
        (INT8, {"calibration": [torch.zeros(1, 6, 4)]}, "must hold just the program's inputs"),
        (INT8, {"calibration": [(torch.zeros(1, 40, 4), torch.zeros(1, 40, 1), torch.zeros(4))]}, "range"),
        (INT8, {"quantizer": stock.TOSAQuantizer(INT8)}, "use arm_passes.TOSAQuantizer"),
        (FLOAT, {"quantize": True}, "needs a target with INT"),
        (FLOAT, {"calibration": []}, "stays float"),
        ("ethos-u85-256", {}, "is no EthosUCompileSpec"),
    ],
)
def test_refuses_bad_options(program, spec, options, cause):
    with pytest.raises(UsageError, match=cause):
        compile_buckets(program, spec, [SHAPES], **options)


def test_refuses_a_module():
    with pytest.raises(UsageError, match=r"torch\.export\.export"):
        compile_buckets(Masked(), FLOAT, [SHAPES])


@pytest.mark.parametrize(
    "spec, command",
    [
        (EthosUCompileSpec("ethos-u55-128"), r"pip install ethos-u-vela==5\.2"),
        (VgfCompileSpec(), r"pip install 'executorch\[vgf\]=="),
    ],
)
def test_a_missing_extra_gives_its_install_command(program, spec, command, monkeypatch):
    monkeypatch.setattr(util, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=command):
        compile_buckets(program, spec, [SHAPES])
