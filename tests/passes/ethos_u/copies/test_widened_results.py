"""A result keeps its range when it is widened."""

import pytest
import torch

from arm_passes.passes.ethos_u.copies.widened_results import CopyWidenedResultsPass
from patches.vela.faults import FAULTS, U55, U85, Program, of

ELEMENTWISE = {"neg": torch.neg, "abs": torch.abs, "maximum": lambda x: torch.maximum(x, x.flip(0))}


def doubled(function, target):
    return Program(of(lambda x: (y := function(x)) + y), (10, 4), target, 16)


def test_the_reproducer(mended):
    mended(CopyWidenedResultsPass, FAULTS["widened_results"])


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_an_elementwise_result_that_is_added_to_itself(mended, name):
    mended(CopyWidenedResultsPass, doubled(ELEMENTWISE[name], U85))


def test_the_u55_keeps_that_rescale_apart_by_itself(spared):
    spared(CopyWidenedResultsPass, doubled(torch.neg, U55))
