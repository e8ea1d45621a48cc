"""Reads samples from the user's files."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from arm_passes.model.errors import UsageError, summarize
from arm_passes.model.exported import Model
from arm_passes.model.files import check_file
from arm_passes.model.samples import Sample, to_sample
from arm_passes.model.sizes import evaluate

_SUFFIXES = (".npy", ".npz", ".pt", ".pth")
_IMAGES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_FOR_IMAGES = (
    "only you know how the model wants them resized and normalized. Do that as in training, and save the "
    "tensors: torch.save([preprocess(image) for image in images], 'samples.pt')"
)


def _files_in(folder: Path) -> list[Path]:
    files = sorted(each for each in folder.rglob("*") if not each.name.startswith("."))
    if found := [each for each in files if each.suffix.lower() in _SUFFIXES]:
        return found
    if any(each.suffix.lower() in _IMAGES for each in files):
        raise UsageError(f"{folder} is a folder of images; {_FOR_IMAGES}")
    raise UsageError(f"{folder} is a folder with no .pt, .npy or .npz file in it")


def _unstacked(model: Model, stored: Any) -> Any:
    """An array with one axis too many, or with more of a batch than the model takes, is many samples."""
    arrays = list(stored.values()) if isinstance(stored, dict) else [stored]
    if not arrays or not all(isinstance(each, (np.ndarray, torch.Tensor)) and each.ndim for each in arrays):
        return stored
    space = model.space
    name = (
        space.input_name(str(next(iter(stored))))
        if isinstance(stored, dict)
        else next(iter(space.dimensions))
    )
    dimensions, count = space.dimensions.get(name, ()), len(arrays[0])
    if not dimensions or any(len(each) != count for each in arrays):
        return stored
    tops = {symbol: high or count for symbol, (_, high) in space.ranges.items()}
    batch = evaluate(dimensions[0], tops)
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
    """The inputs whose first axis is surely no length: images, and those that name it a batch."""
    space = model.space
    return [
        name
        for name, dims in space.dimensions.items()
        if len(dims) > 3
        or (dims and space.dimension_names.get(str(dims[0]), "").lower() in ("b", "n", "batch"))
    ]


def _read(path: Path) -> Any:
    check_file(path)
    if path.suffix.lower() in _IMAGES:
        raise UsageError(f"{path} is an image; {_FOR_IMAGES}")
    try:
        if path.suffix.lower() == ".npy":
            return np.load(path)
        if path.suffix.lower() == ".npz":
            with np.load(path) as archive:
                return {name.removeprefix("arr_"): archive[name] for name in archive}
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise UsageError(
            f"cannot read {path}: it must hold only tensors, from torch.save, numpy.save or numpy.savez "
            f"({summarize(error, limit=80)})"
        ) from error


def read_samples(model: Model, path: Path) -> list[Sample]:
    """A file holds one sample or a list of them; a sample is a tensor, a tuple, or a dict by input name."""
    if path.is_dir():
        return [sample for each in _files_in(path) for sample in read_samples(model, each)]
    stored = _unstacked(model, _read(path))
    several_inputs = len(model.space.dimensions) > 1
    one = not isinstance(stored, list) or (several_inputs and stored and all(map(torch.is_tensor, stored)))
    if not one and not stored:
        raise UsageError(f"{path} holds no sample")
    try:
        return [to_sample(model, each, path.name) for each in ([stored] if one else stored)]
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
