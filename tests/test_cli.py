"""The command, as a user meets it."""

import json
import os
import subprocess
import sys
import zipfile
from importlib import metadata, util
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from arm_passes import cli
from arm_passes.verification.report.data import STAGES
from tests.verification.models import EXAMPLE, INT8, LENGTH, ROOT, SIMPLE, Gate, write


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def refused(capfd):
    def check(cause, *arguments):
        assert cli.main(list(map(str, arguments))) == 2
        output = capfd.readouterr()
        assert output.out == "" and output.err.count("\n") == 1
        assert cause in output.err

    return check


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("program") / "gate.pt2"
    torch.export.save(torch.export.export(Gate(), (torch.randn(2, 9, 4),), dynamic_shapes=LENGTH), path)
    return path


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_answers_without_importing_torch(option):
    command = [sys.executable, "-X", "importtime", str(ROOT / "scripts" / "verify_arm.py"), option]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert " torch\n" not in result.stderr and " numpy\n" not in result.stderr
    assert (
        "--stock" if option == "--help" else f"executorch {metadata.version('executorch')}"
    ) in result.stdout


@pytest.mark.parametrize("target", ["tosa-1.1+fp+SHAPE", INT8])
def test_the_example(target, capfd):
    status = cli.main([str(EXAMPLE), "--target", target, "--trials", "4", "--shape", "input:1x3x40x41"])
    output = capfd.readouterr()
    assert output.err == ""
    assert status == 0 and "image:1x3x40x41" in output.out and "Verified at 5 sizes." in output.out
    assert not Path("reproducers").exists()


def test_several_models_and_both_formats(program, capfd):
    for folder, operator in (("é one", "+"), ("two", "*")):
        write(Path(folder, "layers.py"), f"def combine(x): return x {operator} x\nSIGN = '{operator}'")
        text = f"import layers\nassert layers.SIGN == '{operator}'\n" + SIMPLE.replace(
            "x + x", "layers.combine(x)"
        )
        Path(folder, "net.py").write_bytes(
            b"\xef\xbb\xbf" + text.replace(".eval()", "").replace("\n", "\r\n").encode()
        )
    models = ["é one/net.py", "missing.py", "two/net.py", str(program)]
    assert cli.main([*models, "--trials", "2", "--json", "out.json", "--junit", "out.xml"]) == 2
    output = capfd.readouterr().out
    assert "3 of 4 models verified" in output and "training mode" in output

    document = json.loads(Path("out.json").read_text())
    assert document["version"] == 2
    assert [report["exit_code"] for report in document["reports"]] == [0, 2, 0, 0]
    assert tuple(stage["name"] for stage in document["reports"][0]["stages"]) == STAGES
    suites = ElementTree.parse("out.xml").getroot()
    assert (len(suites), suites.get("errors"), suites.get("failures")) == (4, "1", "0")
    assert sorted(os.listdir()) == ["out.json", "out.xml", "two", "é one"]


def test_bad_program_files(program, refused):
    refused("no such file", "absent.pt2")
    refused("is empty", write(Path("empty.pt2"), ""))
    refused("neither a .py file nor", write(Path("text.pt2"), "hello"))
    refused("no reproducer", ".")
    Path("cut.pt2").write_bytes(program.read_bytes()[:2000])
    refused("truncated", "cut.pt2")
    torch.save(torch.nn.Linear(2, 2).state_dict(), "weights.pt2")
    refused("state dict", "weights.pt2")
    with zipfile.ZipFile(program) as old, zipfile.ZipFile("future.pt2", "w") as new:
        for name in old.namelist():
            new.writestr(name, b"99" if name.endswith("archive_version") else old.read(name))
    refused(f"torch {torch.__version__} cannot read", "future.pt2")
    write(Path("folder/reproducer.json"), '{"format": "arm-passes-reproducer", "version": 2}')
    refused("has version 2", "folder")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x = 1\n1 / 0", "net.py:2 raised ZeroDivisionError"),
        ("import sys; sys.exit(0)", "SystemExit"),
        ("import no_such_neighbour", "no_such_neighbour"),
        ("def (", "SyntaxError"),
        ("x = 1", "does not define ModelUnderTest"),
        (SIMPLE.replace("Net().eval()", "Net"), "not the class Net"),
        (SIMPLE.replace("ModelInputs", "Inputs"), "does not define ModelInputs"),
        (SIMPLE.replace("x + x", "x @ x"), "does not run on its example inputs"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_model_files(text, cause, refused):
    refused(cause, write(Path("net.py"), text))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--target tpu", "unknown target 'tpu'"),
        ("--target TOSA-1.0+FP+shape", "unknown target"),
        ("--target ethos-u85-7", "ethos-u85-256"),
        ("--shape x:2x9", "rank 2"),
        ("--shape x:2x99x4", "range 4..24"),
        ("--shape x:3x9x4", "fixed at 2"),
        ("--shape y:2x9x4", "no input 'y'"),
        ("--shape x:2xninex4", "cannot read the shape"),
        ("--shape x:2x20x4 --max-elements 100", "limit of 100"),
        ("--inputs absent.npy", "no such file"),
        ("--quantize", "needs a target with INT"),
        ("--jobs 0", "--jobs must be 1 or more"),
        ("--atol nan", "--atol must be"),
        ("--trials many", "invalid int"),
    ],
)
def test_bad_options(program, arguments, cause, refused):
    refused(cause, program, *arguments.split())


def test_outputs_are_checked_before_the_model_runs(refused):
    model = write(Path("net.py"), "open('ran', 'w').close()")
    refused("its folder does not exist", model, "--json", "nowhere/out.json")
    refused("it is a folder", model, "--junit", ".")
    refused("already uses that file", model, "--json", model)
    refused("cannot write", model, "--reproducers", "net.py/faults")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("target", "module", "package"),
    [("Ethos-U55-128", "ethosu", "ethos-u-vela=="), ("VGF", "model_converter", "'executorch[vgf]==")],
)
def test_a_missing_extra(program, target, module, package, refused, monkeypatch):
    find = util.find_spec
    monkeypatch.setattr(util, "find_spec", lambda name, *rest: None if name == module else find(name, *rest))
    refused(f"pip install {package}", program, "--target", target)


def test_an_old_vela(program, refused, old_vela):
    refused("vela 5.1.0 compiles some ordinary programs wrongly", program, "--target", "ethos-u55-128")


def test_a_dynamic_model_on_hardware_needs_buckets(program, capfd):
    assert cli.main([str(program), "--target", "ethos-u85-256"]) == 1
    assert "--bucket" in capfd.readouterr().out


def test_a_failed_export_is_a_fault(capfd):
    assert cli.main([write(Path("net.py"), SIMPLE.replace("x + x", "x.view(72)")), "--junit", "out.xml"]) == 1
    assert "Fault in export" in capfd.readouterr().out
    assert ElementTree.parse("out.xml").find(".//testcase[@name='export']/failure") is not None
