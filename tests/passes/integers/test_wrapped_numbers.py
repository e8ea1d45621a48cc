"""An integer that its tensor's dtype cannot hold gives what it gives in torch."""

import pytest
import torch

from arm_passes.passes.integers.wrapped_numbers import WrapNumbersPass
from tests import harness
from tests.assumptions.probe import Probe, check, each_probe, integers
from tests.corpus import Case, One
from tests.passes.checks import changing, check_declined, check_prepared

VALUES = integers(-100, -7, 0, 1, 100)


class Narrow(Case):
    def inputs(self, sizes):
        return (torch.randint(-128, 128, (sizes["t"],), dtype=torch.int8),)


@each_probe(
    {
        "booleans": ("int8", Probe(lambda mask: (mask == 2, mask > -1), VALUES > 0)),
        "uint8": ("int8", Probe(lambda i: (i < 256, i == -7), VALUES.byte()), ""),
        "compared": ("float int8", Probe(lambda i: (i < 2**31, i[3] == 2**32 + 1), VALUES)),
        "divided": ("float int8", Probe(lambda i: (i // (2**32 + 3), i.fmod(2**32 + 3)), VALUES)),
        "summed": ("float int8", Probe(lambda i: (i + 2**31, 2**31 - i), VALUES), "int64"),
    },
    slow=["divided", "uint8"],
)
def test_lowered(executor, probe, kind, on_cpu):
    with changing(WrapNumbersPass):
        check(executor, probe, kind, on_cpu)


def test_a_size_past_the_dtype():
    case = Narrow("", lambda: One(lambda i: i < i.shape[0]), (("t",),), {"t": (120, 300)})
    check_prepared(WrapNumbersPass, case)


@pytest.mark.slow
def test_the_float_profile_has_no_narrow_size():
    case = Narrow("", lambda: One(lambda i: i < i.shape[0]), (("t",),), {"t": (2, 9)})
    check_declined("cannot give a size as torch.int8", case, harness.FLOAT, in_dry_run=True)
