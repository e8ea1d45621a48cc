"""What the eager model, the reference model, a stored program and VGF have in common."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from arm_passes.model.graphs import Result
from arm_passes.model.lower import Method
from arm_passes.model.samples import Sample
from arm_passes.model.shapes import Shapes


class Runner(Protocol):
    def run_calls(self, calls: Sequence[Sample]) -> list[Result]:
        """Calls one new instance with each sample in turn."""


def method_for(methods: Iterable[Method], sample: Sample) -> Method:
    """The bucket that takes ``sample``, or the one dynamic method."""
    return next(each for each in methods if each.shapes in ({}, sample.shapes))


def name_for(shapes: dict[str, Shapes], sample: Sample) -> str:
    """The same, for methods that are known by their names and shapes."""
    return next(name for name, own in shapes.items() if own in ({}, sample.shapes))
