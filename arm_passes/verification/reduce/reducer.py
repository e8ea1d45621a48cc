"""The reducer, for any test of whether a program fails."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

from torch import fx

from arm_passes.verification.reduce.excerpt import Cutter, Excerpt
from arm_passes.verification.reduce.search import shrink

FEW_OPERATORS = 5
"""A program with no more operators than these is not worth reducing."""

_WIDEST_GUESS = 3


class OutOfTime(BaseException):
    """Not an ``Exception``, which the code under test would catch and take for a fault."""


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds
        self.has_passed = False

    def seconds_left(self) -> float:
        """Raises ``OutOfTime`` if there are none."""
        left = self._end - time.monotonic()
        if left <= 0:
            self.has_passed = True
            raise OutOfTime
        return left


def _around(suspects: Sequence[fx.Node], operators: Sequence[fx.Node]) -> Iterator[Sequence[fx.Node]]:
    """The first suspect alone and with ever more neighbours, and then all the suspects."""
    for at in map(operators.index, suspects[:1]):
        yield from (operators[max(at - reach, 0) : at + reach + 1] for reach in range(_WIDEST_GUESS + 1))
    yield suspects


def reduce(
    cutter: Cutter,
    fails: Callable[[Excerpt], bool],
    deadline: Deadline,
    is_suspect: Callable[[fx.Node], bool] = lambda _: False,
) -> Excerpt | None:
    """The smallest excerpt that ``fails`` and is found in time; None if the program is small, or none is.

    A slow ``fails`` should call ``deadline.seconds_left`` now and then, which ends the search.
    """
    operators, failing = cutter.operators, list[Excerpt]()

    def still_fails(part: Sequence[fx.Node]) -> bool:
        deadline.seconds_left()
        try:
            excerpt = cutter.excerpt(part)
        except Exception:  # torch cannot export every excerpt, for instance one that has no input.
            return False
        if is_failing := fails(excerpt):
            failing[:] = [excerpt]
        return is_failing

    if len(operators) > FEW_OPERATORS:
        with contextlib.suppress(OutOfTime):
            shrink(operators, still_fails, _around(list(filter(is_suspect, operators)), operators))
    return next(iter(failing), None)
