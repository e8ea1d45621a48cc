"""The settings of one verification. Imports no torch, so that bad ones are refused at once."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from arm_passes.buckets.manifest import manifest_path
from arm_passes.model.errors import UsageError
from arm_passes.model.files import PathLike

EXAMPLE = "example"
"""In place of calibration data: calibrate on the example inputs, and on values drawn from them."""

LEAST_SQNR = 10
"""The default of ``min_sqnr``, in dB. Below it the noise is more than a third of the signal."""

LONGEST_TIMEOUT = 1_000_000
_LEAST = {"min_sqnr": 0, "max_scratch": 1, "trials": 0, "max_elements": 1, "atol": 0, "rtol": 0, "jobs": 1}
_LEAST |= {"reduce_seconds": 0}


def _cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(usable, 4)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field is the command's option of the same name; see docs/verifying.md."""

    target: str = "TOSA-1.1+FP+shape"
    stock: bool = False
    quantize: bool = False
    activations: int = 8
    buckets: Sequence[Any] = ()
    output: PathLike | None = None
    header: PathLike | None = None
    feedback: Sequence[str] | Mapping[str, str] = ()
    allow_cpu: bool | Sequence[str] = False
    memory_mode: str | None = None
    system_config: str | None = None
    vela_config: PathLike | None = None
    optimise: str | None = None
    max_scratch: int | None = None
    share_weights: bool = False
    share_state: bool = True
    integer_io: bool = False
    bundled: bool = False
    file_per_bucket: bool = False
    allow_unchecked_stream: bool = False
    pte: PathLike | None = None
    min_sqnr: float | None = None
    trials: int = 12
    seed: int = 0
    shapes: Sequence[str] = ()
    input_files: Sequence[PathLike] = ()
    calibration_files: Sequence[PathLike] = ()
    max_elements: int = 2**22
    atol: float | None = None
    rtol: float | None = None
    jobs: int = field(default_factory=_cores)
    timeout: float = 120
    reproducers: PathLike | None = None
    reduce_seconds: float = 60
    verbose: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.feedback, Mapping):
            object.__setattr__(self, "feedback", [f"{key}={each}" for key, each in self.feedback.items()])
        for name in ("buckets", "feedback", "shapes", "input_files", "calibration_files"):
            given = getattr(self, name)
            object.__setattr__(
                self, name, (given,) if isinstance(given, (str, os.PathLike, Mapping)) else tuple(given)
            )
        if not isinstance(self.allow_cpu, bool):
            listed = [self.allow_cpu] if isinstance(self.allow_cpu, str) else self.allow_cpu
            object.__setattr__(self, "allow_cpu", " ".join(listed).replace(",", " ").split())
            if models := [
                each for each in " ".join(listed).split() if each.lower().endswith((".py", ".pt2"))
            ]:
                raise UsageError(f"--allow-cpu takes operators, not {models[0]}; put the model before it")
        for name, least in _LEAST.items():
            if (value := getattr(self, name)) is not None and not least <= value < math.inf:
                raise UsageError(f"--{name.replace('_', '-')} must be {least} or more, not {value}")
        if self.activations not in (8, 16):
            raise UsageError(f"--activations must be 8 or 16, not {self.activations!r}")
        if self.activations == 16 and self.stock:
            raise UsageError("--stock does not go with --activations 16, which is a recipe of arm_passes")
        if odd := [each for each in self.feedback if not isinstance(each, str) or "=" not in each]:
            raise UsageError(f"--feedback takes INPUT=OUTPUT, as in h=output_2, not {odd[0]!r}")
        if self.optimise is not None:
            object.__setattr__(self, "optimise", str(self.optimise).capitalize())
            if self.optimise not in ("Size", "Performance"):
                raise UsageError(f"--optimise takes Size or Performance, not {self.optimise}")
        if not 0 < self.timeout <= LONGEST_TIMEOUT:
            raise UsageError(
                f"--timeout must be above 0 and at most {LONGEST_TIMEOUT} seconds, not {self.timeout:g}"
            )
        if not (self.trials or self.shapes or self.input_files or self.is_bucketed):
            raise UsageError("--trials 0 leaves nothing to run; add --shape or --inputs")
        if self.is_bucketed and self.stock:
            raise UsageError("--stock goes with neither --bucket nor --output: stock has no buckets")
        if self.is_bucketed and self.shapes:
            raise UsageError("--shape goes with neither --bucket nor --output: only buckets can be run")
        for name in ("share_weights", "integer_io", "max_scratch"):
            if getattr(self, name) and not self.is_bucketed:
                raise UsageError(f"--{name.replace('_', '-')} needs --bucket or --output")
        for name in ("bundled", "file_per_bucket"):
            if getattr(self, name) and self.output is None:
                raise UsageError(f"--{name.replace('_', '-')} needs --output")
        if self.calibrates_on_example and len(self.calibration_files) > 1:
            raise UsageError(f"--calibration {EXAMPLE} goes with no other; write ./{EXAMPLE} for a file")
        if self.pte is not None and (self.is_bucketed or self.stock):
            raise UsageError(
                "--pte checks a file as it is, so it goes with none of --bucket, --output and --stock"
            )

    @property
    def quantizes(self) -> bool:
        """Whether to quantize even for a target that runs float."""
        return self.quantize or self.activations == 16

    @property
    def is_bucketed(self) -> bool:
        return bool(self.buckets) or self.writes_files

    @property
    def writes_files(self) -> bool:
        return self.output is not None or self.header is not None

    @property
    def headers(self) -> list[PathLike]:
        return [] if self.header is None else [self.header]

    @property
    def vela_settings(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in ("memory_mode", "system_config", "vela_config", "optimise")
        }

    @property
    def calibrates_on_example(self) -> bool:
        return EXAMPLE in self.calibration_files

    @property
    def least_sqnr(self) -> float:
        return LEAST_SQNR if self.min_sqnr is None else self.min_sqnr or -math.inf

    @property
    def files_read(self) -> list[PathLike]:
        data = () if self.calibrates_on_example else self.calibration_files
        given = [] if self.pte is None or Path(self.pte).is_dir() else [self.pte, manifest_path(self.pte)]
        config = [] if self.vela_config is None else [self.vela_config]
        return [*self.input_files, *data, *given, *config]
