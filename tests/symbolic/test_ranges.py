import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, seed, settings

from arm_passes.symbolic.guards import GuardError, no_new_guards
from arm_passes.symbolic.ranges import bounds
from tests.symbolic.graphs import Symbols
from tests.symbolic.test_emit import compute, expressions


@seed(0)
@settings(max_examples=80, deadline=None, database=None)
@given(expressions())
def test_bounds_are_the_extremes_over_the_whole_range(tree):
    symbols = Symbols()
    values = [compute(tree, s=s, t=t) for s, t in itertools.product(range(4, 41), range(4, 31))]
    assert bounds(compute(tree, s=symbols.s, t=symbols.t)) == (min(values), max(values))


def test_an_implied_question_is_answered_and_any_other_refused():
    symbols = Symbols()
    with no_new_guards(symbols.env):
        assert 2 * (symbols.s // 2) <= symbols.s
        with pytest.raises(GuardError, match="varies within the declared ranges"):
            bool(symbols.s % 2 == 0)
    assert symbols.env.guards == []
    assert "evaluate_expr" not in vars(symbols.env)


def test_another_thread_may_still_guard():
    symbols = Symbols()
    with no_new_guards(symbols.env), ThreadPoolExecutor(1) as pool:
        assert pool.submit(bool, symbols.s % 2 == 1).result()
    assert len(symbols.env.guards) == 1
