"""Samples are read whole and rightly, and no file is calibrated on a placeholder unasked."""

from pathlib import Path

import numpy as np
import pytest
import torch
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from torch import nn

import arm_passes
from arm_passes import cli
from arm_passes.buckets import Manifest, UsageError, compile_buckets
from arm_passes.model.exported import Source, export_model
from arm_passes.model.samples import to_sample
from arm_passes.verification.inputs.sample_files import read_samples
from tests.verification.models import write

INT8, X = "TOSA-1.0+INT", (torch.linspace(-1, 1, 64).view(1, 64),)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model():
    return export_model(Source(nn.Tanh(), X))


class Nested(nn.Module):
    def forward(self, x, left, *, right):
        return x + left["a"] - left["b"][0] * left["b"][1] + right["a"]


def test_a_nested_dict_goes_by_its_keys():
    x, a, b, c, d = torch.arange(5.0).view(5, 1)
    nested = export_model(Source(Nested(), (x, {"a": a, "b": [b, c]}), {"right": {"a": d}}))
    for stored in (
        {"right": {"a": d}, "left": {"b": [b, c], "a": a}, "x": x},
        (x, {"b": [b, c], "a": a}, {"a": d}),
        ((x, {"b": (b, c), "a": a}), {"right": {"a": d}}),
        {"right_a": d, "left_b_1": c, "left_b_0": b, "left_a": a, "x": x},
        (x, a, b, c, d),
    ):
        assert torch.cat(to_sample(nested, stored, "").inputs).tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(UsageError, match="no input 'left_c'"):
        to_sample(nested, {"x": x, "left": {"a": a, "c": [b, c][0]}, "right": {"a": d}}, "")


def firsts(model, path):
    return [float(each.inputs[0][0, 0]) for each in read_samples(model, Path(path))]


def test_a_folder_is_read_through_links_and_without_hidden_folders(model):
    for value, folder in enumerate(["data", "elsewhere", "data/.ipynb_checkpoints"]):
        Path(folder).mkdir()
        np.save(f"{folder}/a.npy", np.full((1, 64), float(value)))
    Path("data/linked").symlink_to("../elsewhere")
    Path("data/loop").symlink_to(".")
    assert firsts(model, "data") == [0, 1]


def test_files_that_were_saved_in_a_loop(model):
    arrays = [np.full((1, 64), float(each)) for each in range(3)]
    with open("all.npy", "wb") as appended, open("all.pt", "wb") as archives:
        for each in arrays:
            np.save(appended, each)
            torch.save(torch.tensor(each), archives)
    np.savez("all.npz", *arrays)
    assert firsts(model, "all.npy") == firsts(model, "all.npz") == [0, 1, 2]
    with pytest.raises(UsageError, match="several archives"):
        firsts(model, "all.pt")


def test_the_sqnr_covers_the_end_of_sorted_inputs():
    torch.save([X[0]], "small.pt")
    torch.save([X[0]] * 32 + [X[0] * 20] * 8, "sorted.pt")
    report = arm_passes.verify(
        nn.ReLU(), X, target=INT8, calibration_files="small.pt", input_files="sorted.pt"
    )
    assert report.exit_code == 1 and report.sqnr[0] < 3
    assert "Read 40 samples from 1 file for --inputs." in report.notes


def test_the_sqnr_is_measured_on_samples_that_calibration_has_not_seen(quick_observers):
    torch.save(list(torch.randn(20, 1, 64)), "data.pt")
    report = arm_passes.verify(nn.Tanh(), X, target=INT8, calibration_files="data.pt", output="net.pte")
    assert report.ok and "calibrated on 16 inputs" in report.stage("quantize").summary, report
    assert any(
        "4 samples, spread over all 20, that calibration has not seen" in each for each in report.notes
    )
    assert Manifest.load("net.pte").calibration == "data"


def test_a_file_is_calibrated_on_the_example_only_on_request(capfd, quick_observers):
    arguments = [write(Path("net.py")), "-t", INT8, "--bucket", "2x9x4", "-o", "net.pte"]
    assert cli.main(arguments) == 2
    assert "--calibration FILE" in capfd.readouterr().err and not Path("net.pte").exists()
    assert cli.main([*arguments, "--calibration", "example"]) == 0
    assert "Calibrated on the example only" in capfd.readouterr().out.splitlines()[-1]
    assert Manifest.load("net.pte").calibration == "example"
    Path("example").mkdir()
    assert cli.main([*arguments, "--calibration", "example"]) == 2 and "./example" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("calibration", "cause"),
    [(None, "needs real calibration data"), ([X[0].sqrt()], "holds a NaN"), ([X[0] * 0] * 2, "zero in all")],
)
def test_compile_buckets_refuses_what_is_no_data(model, calibration, cause):
    with pytest.raises(UsageError, match=cause):
        compile_buckets(model.program, TosaCompileSpec(INT8), [], calibration=calibration)
