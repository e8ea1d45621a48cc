"""A folder that holds a fault, and that ``verify-arm FOLDER`` replays."""

import contextlib
import dataclasses
import itertools
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from arm_passes.buckets.manifest import manifest_path
from arm_passes.buckets.parts import Part
from arm_passes.model.errors import UsageError
from arm_passes.model.samples import Sample
from arm_passes.verification.options import Options
from arm_passes.verification.report.data import ReportData, versions

VERSION = 1
PROGRAM = "program.pt2"
REDUCED = "reduced"
_LISTING = "program.txt"
_FORMAT = "arm-passes-reproducer"
_MANIFEST = "reproducer.json"
_INPUTS = "inputs.pt"
_PTE = "program.pte"
_VELA_CONFIG = "vela.ini"
_SETTINGS = (
    *("target", "stock", "quantize", "buckets", "allow_cpu", "atol", "rtol", "timeout", "max_elements"),
    *(
        "memory_mode",
        "system_config",
        "optimise",
        "feedback",
        "max_scratch",
        "share_weights",
        "share_state",
        "integer_io",
        "min_sqnr",
        "activations",
    ),
)


@dataclasses.dataclass(frozen=True)
class Evidence:
    """A part, and the ``program`` that replays it, saved before any pass could narrow its ranges."""

    part: Part
    program: bytes


def _new_folder(parent: Path, name: str) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        folder = parent / (name if number == 1 else f"{name}-{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return folder
    raise AssertionError


def save_reproducer(
    report: ReportData, options: Options, program: bytes, samples: Sequence[Sample], passes_from: Path | None
) -> Path:
    """Write a new folder under ``options.reproducers``. ``passes_from`` registers the user's passes."""
    assert options.reproducers is not None
    folder = _new_folder(Path(options.reproducers), Path(report.model).stem)
    write_reproducer(folder, report, options, program, [each.inputs for each in samples], passes_from)
    return folder


def write_reproducer(
    folder: Path,
    report: ReportData,
    options: Options,
    program: bytes,
    inputs: Sequence[Sequence[Any]],
    passes_from: Path | None,
    listing: str = "",
) -> None:
    """Fills the new ``folder``, or removes it. ``listing`` is the program as text."""
    try:
        (folder / PROGRAM).write_bytes(program)
        torch.save(list(map(tuple, inputs)), folder / _INPUTS)
        if listing:
            (folder / _LISTING).write_text(listing, encoding="utf-8")
        if options.vela_config is not None:
            shutil.copyfile(options.vela_config, folder / _VELA_CONFIG)
        if options.pte is not None:
            shutil.copyfile(options.pte, folder / _PTE)
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(manifest_path(options.pte), manifest_path(folder / _PTE))
        for finding in report.faults:
            if blame := finding.blame:
                for moment, graph in (("before", blame.graph_before), ("after", blame.graph_after)):
                    name = "".join(filter(str.isalnum, blame.pass_name))
                    (folder / f"{finding.stage}.{moment}.{name}.txt").write_text(graph, encoding="utf-8")
        manifest = {
            "format": _FORMAT,
            "version": VERSION,
            "versions": versions(),
            "options": {name: getattr(options, name) for name in _SETTINGS},
            "passes_from": passes_from and str(passes_from),
            "findings": report.to_dict()["findings"],
        }
        (folder / _MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def as_replayed(options: Options, inputs: Path, **changes: Any) -> Options:
    """The defaults, with what a reproducer records of ``options``, to run the file ``inputs`` alone."""
    recorded = {name: getattr(options, name) for name in (*_SETTINGS, "vela_config")}
    return Options(**recorded | changes, trials=0, input_files=(inputs,))


def read_reproducer(folder: Path, options: Options) -> tuple[Options, Path | None]:
    """``options`` as they replay ``folder``, and the file that registers the user's passes, if any."""
    path = folder / _MANIFEST
    if not path.is_file():
        raise UsageError(f"{folder} is a folder, but no reproducer: it has no {_MANIFEST}")
    try:
        manifest = json.loads(path.read_bytes())
        if (manifest["format"], manifest["version"]) != (_FORMAT, VERSION):
            raise UsageError(
                f"{path} has version {manifest['version']}; this release reads version {VERSION}"
            )
        settings = {name: value for name, value in manifest["options"].items() if name in _SETTINGS}
        Options(**settings)  # Refuses a value that no option takes.
        settings |= {"pte": folder / _PTE} if (folder / _PTE).exists() else {}
        if (folder / _VELA_CONFIG).exists():
            settings["vela_config"] = folder / _VELA_CONFIG
        passes_from = Path(manifest["passes_from"]) if manifest["passes_from"] else None
    except UsageError:
        raise
    except (AttributeError, OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path} is damaged: {error!r}") from error
    if passes_from and not passes_from.is_file():
        raise UsageError(
            f"{path} needs the passes in {passes_from}, which is missing; correct passes_from there"
        )
    # What the user sets now wins over what was recorded.
    defaults = Options()
    recorded = {
        name: value for name, value in settings.items() if getattr(options, name) == getattr(defaults, name)
    }
    files = (folder / _INPUTS, *options.input_files)
    return dataclasses.replace(
        options, trials=0, input_files=files, reproducers=None, **recorded
    ), passes_from
