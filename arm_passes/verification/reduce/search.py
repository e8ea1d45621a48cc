"""Delta debugging: the search for a small part of a list that still fails."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def _parts(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Halves, then quarters and so on: first each such stretch, and then all but that stretch."""
    width = len(items)
    while width > 1:
        width = (width + 1) // 2
        # The stretches overlap, since a fault often needs neighbours on both sides of a cut.
        for start in range(0, len(items) - width // 2, max(width // 2, 1)):
            yield items[start : start + width]
        for start in range(0, len(items), width):
            yield [*items[:start], *items[start + width :]]


def shrink(
    items: Sequence[Item], fails: Callable[[Sequence[Item]], bool], guesses: Iterable[Sequence[Item]] = ()
) -> Sequence[Item]:
    """A part of ``items`` that ``fails``, and from which no single item can be taken away.

    The ``guesses`` are tried first. ``fails`` is asked about each part once, and each part that fails is
    smaller than the one before.
    """
    tried = {(), tuple(items)}

    def first_failing(parts: Iterable[Sequence[Item]]) -> Sequence[Item] | None:
        for part in map(tuple, parts):
            if part not in tried:
                tried.add(part)
                if fails(part):
                    return part
        return None

    items = first_failing(guesses) or items
    while smaller := first_failing(_parts(items)):
        items = smaller
    return items
