"""The user's own samples: those to run, those to calibrate on, and those to measure the SQNR on."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from arm_passes.model.exported import Model
from arm_passes.model.files import PathLike
from arm_passes.model.samples import Sample, check_calibration_data, to_sample
from arm_passes.model.words import count
from arm_passes.verification.inputs.sample_files import Preprocess, read_samples, sample_files
from arm_passes.verification.options import Options

_ENOUGH_TO_HOLD_OUT = 10
_ONE_IN = 5
_MOST_HELD_OUT = 32


@dataclass(frozen=True)
class Data:
    """Any list may be empty. ``notes`` say what was read, and ``measured_on`` describes ``measured``."""

    inputs: list[Sample]
    calibration: list[Sample]
    measured: list[Sample]
    measured_on: str
    notes: list[str]


def _read(
    model: Model, paths: Sequence[PathLike], option: str, preprocess: Preprocess
) -> tuple[list[Sample], list[str]]:
    files = sample_files(paths, preprocess)
    samples = [sample for file in files for sample in read_samples(model, file, preprocess)]
    note = f"Read {count(len(samples), 'sample')} from {count(len(files), 'file')} for {option}."
    return samples, [note] if files else []


def _spread_over(total: int) -> set[int]:
    """One index from each of several equal stretches, so that sorted data is covered from end to end."""
    number = min(total // _ONE_IN, _MOST_HELD_OUT) if total >= _ENOUGH_TO_HOLD_OUT else 0
    generator = random.Random(0)
    return {generator.randrange(at * total // number, (at + 1) * total // number) for at in range(number)}


def check_paths(options: Options, preprocess: Preprocess) -> None:
    """Refuses what is seen to be unusable without the exported model, such as a folder of images."""
    sample_files(options.input_files, preprocess)
    sample_files(() if options.calibrates_on_example else options.calibration_files, preprocess)


def read_data(
    model: Model, options: Options, calibration: Iterable[Any] | None = None, preprocess: Preprocess = None
) -> Data:
    """``calibration`` has samples that come from memory, and not from a file."""
    inputs, notes = _read(model, options.input_files, "--inputs", preprocess)
    files = () if options.calibrates_on_example else options.calibration_files
    samples, more_notes = _read(model, files, "--calibration", preprocess)
    if calibration is not None:
        samples += [to_sample(model, each, "calibration") for each in calibration]
    if files or calibration is not None:
        check_calibration_data(model, samples)
    notes += more_notes
    if inputs:
        return Data(inputs, samples, inputs, f"all {count(len(inputs), 'sample')} of --inputs", notes)
    if not (held_out := _spread_over(len(samples))):
        return Data([], samples, samples, "the samples that calibration has seen", notes)
    seen = [each for at, each in enumerate(samples) if at not in held_out]
    measured_on = f"{len(held_out)} samples, spread over all {len(samples)}, that calibration has not seen"
    return Data([], seen, [samples[at] for at in sorted(held_out)], measured_on, notes)
