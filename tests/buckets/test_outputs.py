"""Nothing of the user's is overwritten, and old and new files never stand together."""

import os
import signal
from pathlib import Path

import pytest
import torch

import arm_passes
from arm_passes import cli
from arm_passes.model.files import write_atomically
from tests.verification.models import SIMPLE, write

BUCKETS = ["-t", "TOSA-1.0+FP", "--bucket", "2x9x4", "--trials", "0"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents():
    return {str(each): each.read_bytes() for each in Path().rglob("*") if each.is_file()}


@pytest.mark.parametrize(
    "arguments",
    [
        "--junit other.py net.py",
        "net.py --json data/a.pt",
        "net.py --json link.json --inputs data/a.pt",
        "net.py --calibration data --json data/new.npy",
        "net.py --bucket 2x9x4 -o new.pte --bundled --json new.bpte",
        "net.py --bucket 2x9x4 -o new.pte --file-per-bucket --junit new.forward_2x9x4.buckets.json",
        "net.py --pte old.pte --json old.buckets.json",
        "net.py --json out --junit out",
    ],
)
def test_the_command_refuses_before_the_model_runs(arguments, capfd):
    for name in ("net.py", "other.py", "data/a.pt", "old.pte", "old.buckets.json"):
        write(Path(name), "open('ran', 'w').close()")
    os.link("data/a.pt", "link.json")
    before = contents()
    assert cli.main(arguments.split()) == 2
    assert "cannot write" in capfd.readouterr().err and contents() == before


def test_the_api_refuses_to_replace_the_calibration_data():
    torch.save(torch.randn(2, 4), "data.bin")
    with pytest.raises(ValueError, match="already uses that file"):
        arm_passes.verify(
            torch.nn.Tanh(), (torch.randn(2, 4),), output="data.bin", calibration_files="data.bin"
        )


def test_a_rebuild_removes_the_files_of_the_old_program():
    model = write(Path("net.py"), SIMPLE)
    assert cli.main([model, *BUCKETS, "-o", "net.pte", "--bundled", "--file-per-bucket"]) == 0
    assert len(contents()) == 7
    assert cli.main([model, *BUCKETS, "-o", "net.pte"]) == 0
    assert sorted(contents()) == ["net.buckets.json", "net.pte", "net.py"]


@pytest.mark.parametrize("nth", range(4))
@pytest.mark.parametrize("is_signal", [True, False])
def test_an_interruption_between_two_renames(nth, is_signal, monkeypatch):
    paths, replace, calls = [Path("net.pte"), Path("net.buckets.json")], Path.replace, []
    write_atomically(dict.fromkeys(paths, b"old"))

    def interrupted(source, target):
        calls.append(target)
        if len(calls) == nth + 1:
            signal.raise_signal(signal.SIGTERM) if is_signal else signal.default_int_handler(0, None)
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with cli._terminate_as_interrupt(), pytest.raises(KeyboardInterrupt):
        write_atomically(dict.fromkeys(paths, b"new"))
    assert contents() == dict.fromkeys(map(str, paths), b"new" if is_signal else b"old")
