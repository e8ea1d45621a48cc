"""Reads samples from the user's files."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from arm_passes.model.errors import UsageError, summarize
from arm_passes.model.exported import Model
from arm_passes.model.files import check_file
from arm_passes.model.samples import Sample, to_sample


def _read(path: Path) -> Any:
    check_file(path)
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
    stored = _read(path)
    several_inputs = len(model.space.dimensions) > 1
    one = not isinstance(stored, list) or (several_inputs and stored and all(map(torch.is_tensor, stored)))
    if not one and not stored:
        raise UsageError(f"{path} holds no sample")
    try:
        return [to_sample(model, each, path.name) for each in ([stored] if one else stored)]
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
