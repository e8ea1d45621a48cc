"""``verify-arm --bucket``, as a user meets it."""

import json
from pathlib import Path

import pytest
import torch

import arm_passes
from arm_passes import cli
from arm_passes.buckets import Manifest
from tests.buckets.models import model_file
from tests.verification.models import EXAMPLE, SIMPLE, write

PLANTED = """
from executorch.backends.arm._passes import InsertTableOpsPass
from executorch.backends.arm._passes.arm_pass_manager import register_pass_insertions_before
from tests.verification import models

class OnlyWhenLongPass(models.{}):
    def spoil(self, node):
        if node.meta["val"].shape[1] > 10:
            super().spoil(node)

register_pass_insertions_before(InsertTableOpsPass, [OnlyWhenLongPass()])
"""
TWO_BUCKETS = ["--target", "TOSA-1.0+FP", "--bucket", "2x4x4", "--bucket", "2x20x4", "--output", "net.pte"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_writes_a_program_and_its_manifest(capfd):
    buckets = ["--bucket", "input:1x3x32x32", "--bucket", "input:1x3x48x48"]
    files = ["--calibration", "example", "--output", "mon réseau.pte", "--json", "report.json"]
    assert cli.main([str(EXAMPLE), "--target", "ethos-u85-256", *buckets, *files]) == 0
    output = capfd.readouterr()
    text, manifest = " ".join(output.out.split()), Manifest.load("mon réseau.pte")
    assert output.err == "" and "Verified 2 buckets. SQNR " in text
    assert "each exactly as the reference model" in text
    for bucket in manifest.buckets:
        assert f"{bucket.method} {bucket.cost.flash_bytes:,}" in text and f"{bucket.cost.cycles:,}" in text
    (report,) = json.loads(Path("report.json").read_text())["reports"]
    assert report["manifest"]["pte_sha256"] == manifest.pte_sha256 and report["output"] == "mon réseau.pte"


@pytest.mark.slow
def test_a_network_on_the_u65(tmp_path):
    options = ["--target", "ethos-u65-256", "--calibration", "example", "--output", "net.pte"]
    assert cli.main([*model_file(tmp_path, "SPOTTER"), *options]) == 0
    assert all(bucket.cost.fast_scratch_bytes for bucket in Manifest.load("net.pte").buckets)


@pytest.mark.parametrize("options", [["-t", "TOSA-1.0+FP"], ["-o", "net.pte"], ["-t", "ethos-u55-32"]])
def test_a_dynamic_model_with_no_bucket_is_a_fault(options, capfd):
    assert cli.main([write(Path("net.py")), *options]) == 1
    assert "--bucket" in capfd.readouterr().out and not Path("net.pte").exists()


def test_a_static_model_is_written_as_forward():
    report = arm_passes.verify(torch.nn.ReLU().eval(), (torch.randn(2, 3),), output="net.pte")
    assert report.ok and Manifest.load("net.pte").pick((2, 3)).method == "forward"


@pytest.mark.parametrize(
    "options, cause",
    [
        ("--bucket 2x25x4", "outside its range 4..24"),
        ("--bucket 2x9x4 --stock", "stock has no buckets"),
        ("--bucket 2x9x4 --shape 2x8x4", "only buckets can be run"),
        ("--bucket 2x9x4 --inputs eight.pt", "eight.pt: no bucket takes x:2x8x4"),
        ("--bucket 2x20x4 --max-elements 100", "past the limit"),
        ("--bucket 2x9x4 --output missing/net.pte", "its folder does not exist"),
        ("--bucket 2x9x4 --output .", "it is a folder"),
        ("--bucket 2x9x4 --output net.py", "already uses that file"),
        ("--bucket 2x9x4 --output net.pte --json net.buckets.json", "already uses that file"),
        ("--bucket 2x9x4 --output net.pte net.py", "takes one MODEL"),
    ],
)
def test_refuses(options, cause, capfd):
    torch.save(torch.zeros(2, 8, 4), "eight.pt")
    assert cli.main([write(Path("net.py")), *options.split()]) == 2
    error = capfd.readouterr().err
    assert cause in error and error.count("\n") == 1


def test_one_wrong_bucket_keeps_the_old_file_and_can_be_replayed(capfd):
    model = write(
        Path("net.py"), SIMPLE.replace("x + x", "x.sigmoid()") + PLANTED.format("WrongOperatorPass")
    )
    Path("net.pte").write_text("old")
    for arguments in ([model, *TWO_BUCKETS], ["reproducers/net"]):
        assert cli.main(arguments) == 1
        text = capfd.readouterr().out
        assert "OnlyWhenLongPass" in text and "FAIL  x:2x20x4" in text and "ok    x:2x4x4" in text
    assert Path("net.pte").read_text() == "old" and not Path("net.buckets.json").exists()


@pytest.mark.slow
def test_operators_on_the_cpu_need_consent(capfd):
    model = write(Path("net.py"), SIMPLE.replace("x + x", "(x + x).topk(2)[0]"))
    assert cli.main([model, *TWO_BUCKETS]) == 1
    assert "--allow-cpu" in capfd.readouterr().out and not Path("net.pte").exists()
    assert cli.main([model, *TWO_BUCKETS, "--allow-cpu"]) == 0
    assert "topk" in capfd.readouterr().out and Path("net.pte").exists()


def test_a_compiler_that_fails_is_a_fault_of_that_bucket(monkeypatch):
    monkeypatch.setattr("arm_passes.upstream.vela_process._Vela.main", lambda *_: 1)
    options = {"buckets": [(1, 3, 9, 9)], "calibration_files": "example", "output": "net.pte"}
    report = arm_passes.verify(EXAMPLE, target="ethos-u85-256", **options)
    (fault,) = report.faults
    assert "vela refused" in fault.message and fault.shapes == {"image": (1, 3, 9, 9)}
    assert not Path("net.pte").exists()
