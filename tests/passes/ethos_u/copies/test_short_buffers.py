"""A tensor that vela writes and reads in another shape stays inside its memory."""

import pytest

from arm_passes.passes.ethos_u.copies.short_buffers import CopyShortBuffersPass
from patches.vela.faults import FAULTS, U55, U85, Program, of

PROGRAMS = {
    "maximum_of_sums": (lambda x: x.sum(2).amax(1), U55),
    "maximum_of_a_function_of_sums": (lambda x: (x.sum(2).tanh() * 0.7 + 1).amax(1), U85),
    "product_of_norms": (lambda x: (x * x).sum(2).sqrt() * x.abs().sum(2).sqrt(), U85),
    "one_activation": (lambda x: x.sum(2) * x.abs().sum(2).tanh(), U85),
}


def test_the_reproducer(mended):
    mended(CopyShortBuffersPass, FAULTS["short_buffers"])


@pytest.mark.parametrize("name", PROGRAMS)
def test_after_a_reshape(mended, name):
    function, target = PROGRAMS[name]
    mended(CopyShortBuffersPass, Program(of(function), (2, 8, 3), target))


@pytest.mark.parametrize(
    "function",
    [lambda x: x.sum(2) * x.abs().sum(2), lambda x: x.amax(2).tanh().amax(1)],
    ids=["plain_sums", "two_maxima"],
)
def test_a_buffer_that_is_large_enough(spared, function):
    spared(CopyShortBuffersPass, Program(of(function), (2, 8, 3)))
