"""What the stages work on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from arm_passes.buckets.parts import Part
from arm_passes.model.exported import Model, Recipe
from arm_passes.model.samples import Sample
from arm_passes.model.shapes import Shapes
from arm_passes.model.target import Target
from arm_passes.verification.inputs.data import Data
from arm_passes.verification.options import Options


@dataclass(frozen=True)
class Job:
    """The float ``model`` with its declared ranges, the ``parts`` to lower, and the ``samples`` to run."""

    model: Model
    parts: list[Part]
    recipe: Recipe
    target: Target
    options: Options
    data: Data
    samples: list[Sample]
    metric: Callable[[Any, Any], Any] | None = None

    @property
    def buckets(self) -> list[Shapes]:
        return [shapes for part in self.parts for shapes in part.buckets.values()]

    def samples_of(self, part: Part) -> list[Sample]:
        return [each for each in self.samples if part.takes(each.shapes)]

    def model_for(self, sample: Sample) -> Model:
        """The float model that takes ``sample``."""
        return next(part.original for part in self.parts if part.takes(sample.shapes))
