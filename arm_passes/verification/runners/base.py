"""What the eager model, the reference model and VGF have in common."""

from collections.abc import Iterable
from typing import Any, Protocol

from arm_passes.model.lower import Method
from arm_passes.model.samples import Sample


class Runner(Protocol):
    def run_sample(self, sample: Sample) -> list[Any]:
        """The flat outputs for ``sample``."""


def method_for(methods: Iterable[Method], sample: Sample) -> Method:
    """The bucket that takes ``sample``, or the one dynamic method."""
    return next(each for each in methods if each.shapes in ({}, sample.shapes))
