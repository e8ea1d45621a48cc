"""Names a program's companion files, and keeps outputs from overwriting the user's files. Needs no torch."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from arm_passes.buckets.errors import ManifestError
from arm_passes.buckets.manifest import Manifest, manifest_path
from arm_passes.model.errors import UsageError
from arm_passes.model.files import SAMPLE_SUFFIXES, PathLike, check_writable, write_atomically

_SOURCES = (".py", ".pt2")
_DATA = (*SAMPLE_SUFFIXES, ".safetensors", ".ckpt", ".onnx")
_PROGRAMS = (".pte", ".bpte", ".buckets.json")


def _stem(pte: PathLike) -> str:
    return Path(pte).name.removesuffix(".pte")


def bundle_path(pte: PathLike) -> Path:
    return Path(pte).with_name(f"{_stem(pte)}.bpte")


def bucket_path(pte: PathLike, method: str) -> Path:
    """Where ``--file-per-bucket`` writes one method."""
    return Path(pte).with_name(f"{_stem(pte)}.{method}.pte")


def _is_same(first: PathLike, second: PathLike) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samefile(first, second)
    return Path(first).resolve() == Path(second).resolve()


def _goes_with(pte: PathLike, path: PathLike) -> bool:
    """Whether writing the program ``pte`` may replace or remove ``path``."""
    of_a_bucket = re.escape(_stem(pte)) + r"\.forward[_x\d]*\.(pte|bpte|buckets\.json)"
    own = [pte, manifest_path(pte), bundle_path(pte)]
    if re.fullmatch(of_a_bucket, Path(path).name):
        own.append(Path(pte).with_name(Path(path).name))
    return any(_is_same(each, path) for each in own)


def _is_read(path: PathLike, source: PathLike) -> bool:
    """Whether ``path`` is ``source``, or would be read as a part of that folder."""
    real = Path(path).resolve()
    if real.is_relative_to(Path(source).resolve()) and Path(source).is_dir():
        is_reproducer = Path(source, "reproducer.json").exists()
        return real.exists() if is_reproducer else real.suffix.lower() in SAMPLE_SUFFIXES
    return _is_same(path, source)


def check_outputs(read: Sequence[PathLike], program: PathLike | None, others: Sequence[PathLike]) -> None:
    """Refuses an output that cannot be written, or is an input, another output, or a model's source or data.

    ``program`` is the ``.pte`` to write, if any, and ``others`` are further outputs such as reports.
    """
    written = [*others]
    if program is not None:
        check_writable(program)  # First, since a folder such as "." has no name to derive the others from.
        written += [program, manifest_path(program)]
    for index, path in enumerate(written):
        check_writable(path)
        if any(_is_read(path, each) for each in (*read, *written[:index])):
            raise UsageError(f"cannot write {path}: this command already uses that file")
        names = Path(path).name.lower(), Path(path).resolve().name.lower()
        kept = _DATA + _PROGRAMS if index < len(others) else _DATA
        if any(name.endswith(_SOURCES) for name in names):
            raise UsageError(
                f"cannot write {path}: that is the name of a model; was an output's name left out?"
            )
        if Path(path).exists() and any(name.endswith(kept) for name in names):
            raise UsageError(
                f"cannot write {path}: it holds data or a program; was an output's name left out?"
            )
    for path in (*read, *others):
        if program is not None and _goes_with(program, path):
            raise UsageError(f"cannot write {program} and its {path}: this command already uses that file")


def _left_by_an_earlier_build(pte: PathLike) -> Iterable[Path]:
    """The bundles and per-bucket files of an earlier build, which could be mistaken for new ones."""
    try:
        singles = [bucket_path(pte, each.method) for each in Manifest.load(manifest_path(pte)).buckets]
    except (OSError, ManifestError):
        singles = []
    yield from (*singles, *map(manifest_path, singles), *map(bundle_path, (pte, *singles)))


def write_program(pte: PathLike, files: Mapping[Path, bytes]) -> None:
    """Writes the ``files`` of the program ``pte``, and removes what an earlier build left beside it."""
    stale = [each for each in _left_by_an_earlier_build(pte) if each.is_file() and each not in files]
    write_atomically(files, stale)
