"""The settings of one verification. Imports no torch, so that bad ones are refused at once."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from arm_passes.model.errors import UsageError
from arm_passes.model.files import PathLike


def _cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(usable, 4)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field is the command's option of the same name; see docs/verifying.md."""

    target: str = "TOSA-1.1+FP+shape"
    stock: bool = False
    quantize: bool = False
    buckets: Sequence[Any] = ()
    output: PathLike | None = None
    allow_cpu: bool = False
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
    verbose: bool = False

    def __post_init__(self) -> None:
        for name in ("buckets", "shapes", "input_files", "calibration_files"):
            given = getattr(self, name)
            object.__setattr__(
                self, name, (given,) if isinstance(given, (str, os.PathLike, Mapping)) else tuple(given)
            )
        least = {"trials": 0, "max_elements": 1, "atol": 0, "rtol": 0, "jobs": 1}
        for name, bound in least.items():
            value = getattr(self, name)
            if value is not None and not bound <= value < math.inf:
                raise UsageError(f"--{name.replace('_', '-')} must be {bound} or more, not {value}")
        if not 0 < self.timeout <= 1e6:
            raise UsageError(f"--timeout must be above 0 and at most 1000000 seconds, not {self.timeout:g}")
        if not (self.trials or self.shapes or self.input_files or self.is_bucketed):
            raise UsageError("--trials 0 leaves nothing to run; add --shape or --inputs")
        if self.is_bucketed and self.stock:
            raise UsageError("--stock goes with neither --bucket nor --output: stock has no buckets")
        if self.is_bucketed and self.shapes:
            raise UsageError("--shape goes with neither --bucket nor --output: only buckets can be run")

    @property
    def is_bucketed(self) -> bool:
        return bool(self.buckets) or self.output is not None
