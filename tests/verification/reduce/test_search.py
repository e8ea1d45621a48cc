"""The search, on lists of numbers."""

import itertools

from arm_passes.verification.reduce.search import shrink


def test_it_finds_exactly_the_items_that_are_needed():
    for length, size in itertools.product(range(1, 10), (1, 2, 3)):
        for needed in itertools.combinations(range(length), size):
            assert tuple(shrink(range(length), set(needed).issubset)) == needed


def test_neighbours_among_a_thousand_take_few_tries():
    for start in (0, 499, 997):
        tried, needed = [], {start, start + 1, start + 2}
        shrink(range(1000), lambda part: tried.append(part) or needed.issubset(part))  # noqa: B023
        assert len(tried) == len(set(tried)) <= 40


def test_a_right_guess_comes_first():
    tried = []
    assert shrink(range(1000), lambda part: tried.append(part) or 7 in part, [[3], [7]]) == (7,)
    assert tried == [(3,), (7,)]
