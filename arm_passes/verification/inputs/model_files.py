"""Reads a model from a ``.py`` file or a ``.pt2`` archive."""

import contextlib
import os
import sys
import traceback
import types
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from arm_passes.model.errors import UsageError, summarize
from arm_passes.model.exported import Recipe, Source
from arm_passes.model.files import check_file
from arm_passes.upstream import tools

_MODULE_NAME = "_model_under_test"
_STATE_DICT = (
    "holds a state dict or another torch.save pickle, not a program; "
    "write one with torch.export.save, or give a .py file that builds the model"
)


def _load_program(path: Path, start: bytes) -> ExportedProgram:
    if start.startswith(b"\x80"):
        raise UsageError(f"{path} {_STATE_DICT}")
    if not start.startswith(b"PK"):
        raise UsageError(f"{path} is neither a .py file nor a .pt2 archive from torch.export.save")
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
            damaged = archive.testzip()
    except zipfile.BadZipFile:
        raise UsageError(f"{path} is truncated or damaged: its archive has no valid index") from None
    if damaged:
        raise UsageError(f"{path} is damaged: {damaged} fails its checksum")
    if "data.pkl" in names and "archive_format" not in names:
        raise UsageError(f"{path} {_STATE_DICT}")
    tools.register_quantized_operators()
    try:
        with path.open("rb") as file:
            return tools.load_program(file)
    except Exception as error:
        raise UsageError(
            f"torch {torch.__version__} cannot read {path} ({summarize(error)}); "
            "export it again with this torch"
        ) from error


def _execute(path: Path, module: types.ModuleType) -> None:
    filename = str(module.__file__)
    arguments, sys.argv = sys.argv, [filename]  # The file may parse a command line of its own.
    try:
        source = path.read_bytes()
        if source.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise UsageError(f"{path} is in UTF-16, which Python does not run; save it as UTF-8")
        exec(compile(source, filename, "exec", dont_inherit=True), vars(module))
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == filename
        ]
        place = f"{path}:{lines[-1]}" if lines else path
        raise UsageError(f"{place} raised {summarize(error)}") from error
    finally:
        sys.argv = arguments


def _read_names(path: Path, names: dict[str, Any]) -> Source:
    model = names.get("ModelUnderTest")
    if model is None:
        raise UsageError(f"{path} does not define ModelUnderTest")
    recipe = Recipe(
        *map(names.get, ("ModelQuantizer", "ModelQuantizationConfig", "ModelCompileSpec", "ModelConverted"))
    )
    functions: dict[str, Any] = {key: names.get(f"Model{key.title()}") for key in ("metric", "preprocess")}
    for key, each in functions.items():
        if each is not None and not callable(each):
            raise UsageError(f"{path}: Model{key.title()} must be a function, not a {type(each).__name__}")
    if isinstance(model, ExportedProgram):
        return Source(model, recipe=recipe, **functions)
    if not isinstance(model, torch.nn.Module):
        found = f"the class {model.__name__}" if isinstance(model, type) else f"a {type(model).__name__}"
        raise UsageError(f"{path}: ModelUnderTest must be an instance of torch.nn.Module, not {found}")
    if "ModelInputs" not in names:
        raise UsageError(f"{path} does not define ModelInputs, the tuple of example inputs")
    args, kwargs = names["ModelInputs"], names.get("ModelKwargs") or {}
    if not isinstance(kwargs, dict):
        raise UsageError(f"{path}: ModelKwargs must be a dict, not a {type(kwargs).__name__}")
    args = tuple(args) if isinstance(args, (tuple, list)) else (args,)
    return Source(model, args, kwargs, names.get("ModelDynamicShapes"), recipe, **functions)


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Afterwards forget the neighbours, since the next model may have others of the same names."""
    known = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            sys.path.remove(str(folder))
        sys.path_importer_cache.pop(str(folder), None)
        sys.modules.pop(_MODULE_NAME, None)
        for name in set(sys.modules) - known:
            top = name.partition(".")[0]
            file = str(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
            homes = (f"{folder / top}{os.sep}", f"{folder / top}.py")
            if top not in known and (file.startswith(homes) or (not file and (folder / top).is_dir())):
                del sys.modules[name]


@contextlib.contextmanager
def open_source(path: Path) -> Iterator[Source]:
    """The model in ``path``. Its neighbours stay importable, and its passes registered, until the end."""
    start = check_file(path)
    if path.suffix.lower() != ".py":
        yield Source(_load_program(path, start))
        return
    real = path.resolve()
    with _importing_from(real.parent), tools.scoped_pass_insertions() as inserted:
        module = sys.modules[_MODULE_NAME] = types.ModuleType(_MODULE_NAME)
        module.__file__ = str(real)
        _execute(path, module)
        source = _read_names(path, vars(module))
        source.passes_from = (
            real if inserted() or source.recipe.quantizes or source.recipe.compile_spec else None
        )
        yield source
