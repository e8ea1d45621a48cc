"""Chooses sizes so that each piece of each size expression in a graph is run.

A piece is a set of sizes: where a remainder is 0, 1 or its greatest; where a maximum or a minimum changes
sides; where a computed size is 0, or is not; and where one that takes only a few values has each of them.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import z3

from arm_passes.model.sizes import Sizes
from arm_passes.verification.proof.terms import Algebra, Term

_FEW = 8  # values
_MOST_UNDECIDED = 5  # questions on which z3 gives up, before it is asked no more


def _known_pieces(algebra: Algebra) -> Iterator[Term]:
    yield from algebra.boundaries
    for term in algebra.integers:
        values = np.unique(term.values[algebra.valid]).tolist()
        for value in values if len(values) <= _FEW else ():
            yield Term(term.formula == value, term.values == value)
        if len(values) > _FEW and values[0] <= 0:
            yield Term(term.formula == 0, term.values == 0)
            yield Term(term.formula != 0, term.values != 0)


def _other_values(algebra: Algebra) -> Iterator[Any]:
    """That a size has another value than the few that it has at the algebra's points."""
    for term in algebra.integers:
        if len(values := np.unique(term.values[algebra.valid]).tolist()) <= _FEW:
            yield z3.And(*(term.formula != value for value in values))


def sizes_for_pieces(
    algebra: Algebra, chosen: Sequence[Sizes], is_runnable: Callable[[Sizes], bool]
) -> tuple[list[Sizes], list[Sizes]]:
    """Small sizes that reach the pieces which the ``chosen`` ones miss; and sizes for those too large to run.

    The ``chosen`` sizes are the algebra's last points. z3 looks for the pieces that no point reaches.
    """
    missed = [each for each in _known_pieces(algebra) if not each.values[-len(chosen) :].any()]
    table = np.array([each.values & algebra.valid for each in missed], bool).reshape(-1, len(algebra.valid))
    unseen = [each.formula for each, row in zip(missed, table, strict=True) if not row.any()]
    found, too_large = list[Sizes](), list[Sizes]()
    while table.any():
        point = int(table.sum(0).argmax())
        if not is_runnable(algebra.points[point]):  # Then take the smallest that reaches one of its pieces.
            point = int(table[table[:, point].argmax()].argmax())
        (found if is_runnable(algebra.points[point]) else too_large).append(algebra.points[point])
        table = table[~table[:, point]]
    solved, undecided = list[Sizes](), 0
    for formula in [*_other_values(algebra), *unseen]:
        if undecided == _MOST_UNDECIDED or any(
            z3.is_true(algebra.value_at(formula, each)) for each in solved
        ):
            continue
        if isinstance(sizes := algebra.small_solution(formula), dict):
            solved.append(sizes)
            (found if is_runnable(sizes) else too_large).append(sizes)
        undecided += sizes is False
    return found, too_large
