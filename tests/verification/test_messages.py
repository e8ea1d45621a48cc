"""What the user is told, and the files and flags that they bring."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import arm_passes
from arm_passes import cli
from arm_passes.model.exported import Source, export_model
from arm_passes.symbolic.declared import shape_env_of
from arm_passes.symbolic.names import dimension_names, in_plain_words
from arm_passes.verification.inputs.sample_files import read_samples
from tests.corpus import One
from tests.verification.models import LENGTH, SIMPLE, write

RANKING = SIMPLE.replace("x + x", "(x + x).topk(2).values")


@pytest.fixture(scope="module")
def images():
    side = Dim("side", min=4, max=16)
    return export_model(Source(nn.Tanh(), (torch.randn(1, 3, 6, 6),), {}, ({2: side, 3: side},)))


def test_a_size_that_export_ties_to_another_is_named():
    class Add(nn.Module):
        def forward(self, x, y):
            return x + y

    shapes = ({0: Dim.AUTO}, {0: Dim.AUTO})
    program = torch.export.export(Add(), (torch.ones(3), torch.ones(3)), dynamic_shapes=shapes)
    symbols = " ".join(map(str, shape_env_of(program.graph_module).var_to_sources))
    assert re.fullmatch(r"[xy]\.shape\[0] [xy]\.shape\[0]", in_plain_words(symbols, dimension_names(program)))


def test_a_size_that_export_leaves_out_is_named():
    module, sizes = One(lambda x: x[::2].tanh() * x.mean()), ({0: 2 * Dim("half", min=1, max=4)},)
    report = arm_passes.verify(module, (torch.randn(6, 3),), dynamic_shapes=sizes, trials=1)
    assert not report.ok and report.faults[0].shapes == {"x": (2, 3)}, report
    assert ["assumed `Ne(half, 1)`" in each.message for each in report.findings] == [True]


def test_reasons_are_in_the_users_words():
    module = One(lambda x: (x.tanh().int().double().float(), x.tanh().logical_not()))
    report = arm_passes.verify(module, (torch.randn(2, 9, 4),), dynamic_shapes=LENGTH, trials=1)
    assert any("not supported in dim_order_ops" in each.reason for each in report.cpu_operators), str(report)
    assert not re.search(r"schema|\bs\d+\b", str(report))


def test_an_export_error_is_whole():
    report = arm_passes.verify(One(lambda x: x.view(72)), (torch.randn(2, 9, 4),), dynamic_shapes=LENGTH)
    assert re.search(r"Suggested fixes:\s+length = 9.*Try: ", report.faults[0].message, re.DOTALL)


def test_an_input_that_requires_gradients():
    x = torch.randn(2, 9, 4, requires_grad=True)
    assert arm_passes.verify(One(lambda x: x.mul_(2.0).tanh()), (x,), dynamic_shapes=LENGTH, trials=2).ok


@pytest.mark.parametrize("text", ["1,3,8,8", "input:1,3,8,8", "(1, 3, 8, 8)", "[1,3,8,8]"])
def test_a_shape_with_commas(images, text):
    assert images.space.read(text) == {"input": (1, 3, 8, 8)}


@pytest.mark.parametrize("shape", [(5, 3, 8, 8), (5, 1, 3, 8, 8)])
def test_stacked_samples(images, shape, tmp_path):
    np.save(tmp_path / "all.npy", stack := np.random.default_rng(0).random(shape))
    for path in (tmp_path / "all.npy", tmp_path):
        samples = torch.cat([each.inputs[0] for each in read_samples(images, path)])
        torch.testing.assert_close(samples, torch.tensor(stack).float().view(5, 3, 8, 8))


def test_a_folder_of_images(images, tmp_path):
    (tmp_path / "cat.JPG").write_bytes(b"\xff\xd8")
    with pytest.raises(ValueError, match=r"folder of images.*torch\.save"):
        read_samples(images, tmp_path)


@pytest.mark.parametrize(("allowed", "status"), [("aten.sort,topk", 0), ("sort", 1)])
def test_allowed_operators(allowed, status, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    assert cli.main([write(Path("-dash.py"), RANKING), "--allow-cpu", allowed, "--trials", "1"]) == status
    if status:
        (folder,) = re.findall(r"Replay: verify-arm (\S+)", capfd.readouterr().out)
        assert cli.main([folder]) == 1 and "does not name aten.topk" in capfd.readouterr().out


def test_one_report_file_does_not_cost_the_other(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (
        cli.main([write(Path("net.py")), "--trials", "1", "--json", "/dev/full", "--junit", "out.xml"]) == 2
    )
    assert "<testsuites" in Path("out.xml").read_text()


def test_cpu_operators_of_every_bucket(tmp_path):
    arguments = ["-t", "TOSA-1.0+FP", "--bucket", "2x5x4", "--bucket", "2x7x4", "--allow-cpu", "topk"]
    assert (
        cli.main([write(tmp_path / "net.py", RANKING), *arguments, "--json", str(tmp_path / "out.json")]) == 0
    )
    assert len(json.loads((tmp_path / "out.json").read_text())["reports"][0]["cpu_operators"]) == 2
