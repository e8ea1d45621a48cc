import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, seed, settings

from arm_passes.symbolic.declared import declare_ranges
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


def _size_up_to(most):
    sizes = ({0: torch.export.Dim("n", min=4, max=most)},)
    program = torch.export.export(torch.nn.ReLU(), (torch.ones(8),), dynamic_shapes=sizes)
    return next(iter(program.graph.nodes)).meta["val"].shape[0]


def test_a_minimum_within_a_range_too_large_to_list():
    size = _size_up_to(10**6)
    assert bounds(size + torch.sym_min(0, 4 * ((size - 1) // 4) + 2 - size))[0] == 2


def test_a_size_padded_to_whole_blocks_within_a_range_too_large_to_list():
    size = _size_up_to(10**7)
    length = 3 * size + 2
    for _ in range(3):
        blocks = (length + 127) // 128
        assert bounds(size * (length + -length % 128) - size * blocks * 128) == (0, 0)
        assert bounds(size * (length - length % 128) - size * (length // 128) * 128) == (0, 0)
        assert bounds(size * (length + length % 128) - size * blocks * 128) != (0, 0)
        length = blocks


def test_a_quotient_of_a_difference_within_a_range_too_large_to_list():
    size = _size_up_to(2 * 10**6)

    def blocks(n):
        return (((2 * n + 2) // 3 - n // 3 + 127) // 128 + 127) // 128

    every = blocks(torch.arange(4, 2 * 10**6 + 1))
    assert bounds(blocks(size)) == (every.min(), every.max())


@pytest.mark.parametrize("least", [1, 2, 3])
def test_a_dimension_that_is_only_derived_from_keeps_its_minimum(least):
    doubled = 2 * torch.export.Dim("h", min=least, max=10)
    program = torch.export.export(torch.nn.ReLU(), (torch.ones(8),), dynamic_shapes=({0: doubled},))
    (size,) = next(iter(program.graph.nodes)).meta["val"].shape
    declare_ranges(size.node.shape_env, program.range_constraints)
    assert bounds(size) == (2 * least, 20)


def test_an_implied_question_is_answered_and_any_other_refused():
    symbols = Symbols()
    with no_new_guards(symbols.env):
        assert 2 * (symbols.s // 2) <= symbols.s
        with pytest.raises(GuardError, match="the declared ranges do not settle"):
            bool(symbols.s % 2 == 0)
    assert symbols.env.guards == []
    assert "evaluate_expr" not in vars(symbols.env)


def test_the_choice_of_a_kernel_for_a_convolution_is_no_question_about_sizes():
    symbols = Symbols()
    with symbols.mode, no_new_guards(symbols.env):
        result = torch.conv2d(torch.empty(symbols.s, 4, 5, 5), torch.empty(3, 4, 1, 1))
    assert str(result.shape[0]) == str(symbols.s)
    assert symbols.env.guards == []


def test_another_thread_may_still_guard():
    symbols = Symbols()
    with no_new_guards(symbols.env), ThreadPoolExecutor(1) as pool:
        assert pool.submit(bool, symbols.s % 2 == 1).result()
    assert len(symbols.env.guards) == 1


def test_a_remainder_of_a_whole_multiple_within_ranges_too_large_to_list():
    sizes = ({0: torch.export.Dim("b", max=30000), 1: torch.export.Dim("t", max=30000)},)
    program = torch.export.export(torch.nn.Identity(), (torch.ones(3, 5),), dynamic_shapes=sizes)
    b, t = next(iter(program.graph.nodes)).meta["val"].shape
    assert bounds((3 * b * t + 2 * b) % b) == (0, 0)
    assert bounds((3 * b * t + 2) % b)[1] > 0
    assert bounds(((b + 1) * (2 * t + 4)) % (2 * b + 2)) == (0, 0)
    assert bounds(((b + 1) * (2 * t + 3)) % (2 * b + 2))[1] > 0


def test_the_number_of_chunks_is_the_one_that_export_assumed():
    class Halves(torch.nn.Module):
        def forward(self, x):
            return x.chunk(2)[1]

    program = torch.export.export(Halves(), (torch.ones(9),), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    (n,) = next(iter(program.graph.nodes)).meta["val"].shape
    half = (n + 1) // 2
    with no_new_guards(n.node.shape_env):
        assert int((n + half - 1) // half) == 2
        with pytest.raises(GuardError):
            int(half)
