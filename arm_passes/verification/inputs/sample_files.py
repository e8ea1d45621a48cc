"""Reads samples from the user's files."""

import os
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from arm_passes.model.errors import UsageError, summarize
from arm_passes.model.exported import Model
from arm_passes.model.files import SAMPLE_SUFFIXES, PathLike, check_file
from arm_passes.model.samples import Sample, inputs_named, to_sample
from arm_passes.model.sizes import value_at

_IMAGES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_FOR_IMAGES = (
    "only you know how the model wants them resized and normalized. Define ModelPreprocess(image) in the "
    "model's .py file, to turn a PIL image into the model's inputs. Or save the tensors yourself: "
    "torch.save([preprocess(image) for image in images], 'samples.pt')"
)

Preprocess = Callable[[Any], Any] | None


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in _IMAGES


def _refuse_unreadable(error: OSError) -> None:
    raise UsageError(f"{error.filename}: {error.strerror}") from error


def _files_in(folder: Path, preprocess: Preprocess) -> list[Path]:
    """Links are followed, each folder is read once, and hidden files and folders are left out."""
    files, seen = list[Path](), set()
    for place, folders, names in os.walk(folder, onerror=_refuse_unreadable, followlinks=True):
        is_new = (real := Path(place).resolve()) not in seen
        seen.add(real)
        folders[:] = sorted(each for each in folders if is_new and not each.startswith("."))
        files += [Path(place, each) for each in names if is_new and not each.startswith(".")]
    suffixes = (*SAMPLE_SUFFIXES, *(_IMAGES if preprocess else ()))
    if found := sorted(each for each in files if each.suffix.lower() in suffixes):
        return found
    if any(map(_is_image, files)):
        raise UsageError(f"{folder} is a folder of images; {_FOR_IMAGES}")
    raise UsageError(
        f"{folder} is a folder with no {'image, ' if preprocess else ''}.pt, .npy or .npz file in it"
    )


def sample_files(paths: Iterable[PathLike], preprocess: Preprocess = None) -> list[Path]:
    """The files that ``paths`` name, or hold. Images need ``preprocess``."""
    files = [
        file
        for path in map(Path, paths)
        for file in (_files_in(path, preprocess) if path.is_dir() else [path])
    ]
    if not preprocess and (images := list(filter(_is_image, files))):
        raise UsageError(f"{images[0]} is an image; {_FOR_IMAGES}")
    return files


def _unstacked(model: Model, stored: Any) -> Any:
    """An array with one axis too many, or with more of a batch than the model takes, is many samples."""
    arrays = list(stored.values()) if isinstance(stored, dict) else [stored]
    if not arrays or not all(isinstance(each, (np.ndarray, torch.Tensor)) and each.ndim for each in arrays):
        return stored
    space = model.space
    names = inputs_named(model, (str(next(iter(stored))),)) if isinstance(stored, dict) else space.dimensions
    name = min(names, key=lambda each: each in model.feedback)
    dimensions, count = space.dimensions.get(name, ()), len(arrays[0])
    if not dimensions or any(len(each) != count for each in arrays):
        return stored
    tops = {symbol: high or count for symbol, (_, high) in space.ranges.items()}
    batch = value_at(dimensions[0], tops)
    if arrays[0].ndim == len(dimensions) + 1:
        parts: list[Any] = list(range(count))
    elif arrays[0].ndim == len(dimensions) > 1 and count > batch and (batch == 1 or name in _batched(model)):
        parts = [slice(start := min(at, count - batch), start + batch) for at in range(0, count, batch)]
    else:
        return stored
    return [
        {key: each[at] for key, each in stored.items()} if isinstance(stored, dict) else stored[at]
        for at in parts
    ]


def _batched(model: Model) -> list[str]:
    """The inputs whose first axis is surely a batch: those of rank 4 or more, or with a Dim named so."""
    space = model.space
    return [
        name
        for name, dims in space.dimensions.items()
        if len(dims) > 3
        or (dims and space.dimension_names.get(str(dims[0]), "").lower() in ("b", "n", "batch"))
    ]


def _load(path: Path, is_archive: bool) -> list[Any]:
    """All that was saved into ``path``. Saving in a loop into one open file gives several entries."""
    if is_archive:
        with zipfile.ZipFile(path) as archive:
            if min(each.header_offset for each in archive.infolist()):
                raise UsageError(f"{path} holds several archives in a row; save one list of all the samples")
    if path.suffix.lower() == ".npz":
        with np.load(path) as arrays:
            return [{name.removeprefix("arr_"): arrays[name] for name in arrays}]
    entries: list[Any] = []
    with path.open("rb") as file:
        while file.peek(1) and not (is_archive and entries):
            is_numpy = path.suffix.lower() == ".npy"
            entries.append(np.load(file) if is_numpy else torch.load(file, "cpu", weights_only=True))
    return entries


def _read(path: Path) -> list[Any]:
    start = check_file(path)
    try:
        return _load(path, start.startswith(b"PK"))
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"cannot read {path}: it must hold only tensors, from torch.save, numpy.save or numpy.savez "
            f"({summarize(error, limit=80)})"
        ) from error


def _samples_in(model: Model, stored: Any) -> list[Any]:
    several_inputs = len(model.space.dimensions) - len(model.feedback) > 1
    if not several_inputs and isinstance(stored, dict) and list(stored) == [*map(str, range(len(stored)))]:
        return [sample for each in stored.values() for sample in _samples_in(model, each)]  # savez(*samples)
    stored = _unstacked(model, stored)
    is_one = not isinstance(stored, list) or (several_inputs and stored and all(map(torch.is_tensor, stored)))
    return [stored] if is_one else stored


def _preprocessed(model: Model, path: Path, preprocess: Callable[[Any], Any]) -> Any:
    """``preprocess`` gets the image upright, and in RGB unless its pixels have more than 8 bits."""
    from PIL import Image, ImageOps

    check_file(path)
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            image = image if image.mode.startswith(("I", "F")) else image.convert("RGB")
    except Exception as error:
        raise UsageError(f"cannot read the image {path} ({summarize(error, limit=80)})") from error
    try:
        result = preprocess(image)
    except Exception as error:
        raise UsageError(f"{path}: ModelPreprocess raised {summarize(error)}") from error
    ranks = [len(each) for each in model.space.dimensions.values()]
    lacks_batch = isinstance(result, np.ndarray | torch.Tensor) and ranks == [result.ndim + 1]
    return result[None] if lacks_batch else result


def read_samples(model: Model, path: Path, preprocess: Preprocess = None) -> list[Sample]:
    """A file holds one sample or a list of them; a sample is a tensor, a tuple, or a dict by input name."""
    if (files := sample_files([path], preprocess)) != [path]:
        return [sample for each in files for sample in read_samples(model, each, preprocess)]
    entries = [_preprocessed(model, path, preprocess)] if preprocess and _is_image(path) else _read(path)
    try:
        samples = [
            to_sample(model, each, path.name) for entry in entries for each in _samples_in(model, entry)
        ]
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
    if not samples:
        raise UsageError(f"{path} holds no sample")
    return samples
