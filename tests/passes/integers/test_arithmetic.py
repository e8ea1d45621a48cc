import torch
from torch import nn

from tests.assumptions.probe import Probe, check, each_probe, integers
from tests.corpus import Case, One
from tests.passes.matrix import T, case, check_one_delegate, in_every_mode, positions


class Large(Case):
    """int32 values of both signs, beyond what float32 holds exactly."""

    def inputs(self, sizes):
        return (torch.randint(-(2**26), 2**26, (3, sizes["t"]), dtype=torch.int32),)


def large(name, function):
    return Large(name, lambda: One(function), ((3, "t"),), T)


def divisions(i):
    divisors = torch.tensor([[7], [-3], [41]], dtype=torch.int32)
    return i // divisors, torch.div(i, 5, rounding_mode="trunc"), i % divisors, i.fmod(9)


def compared_then_cast(x):
    offsets = positions(x)[:, None] - 3
    return torch.where(offsets < 2, x, x * offsets.float())


def table():
    return [nn.Embedding(40, 8)]


@in_every_mode(
    large("divisions", divisions),
    large("by_a_size", lambda i: (i // i.shape[1], i % i.shape[1])),
    large("ordered", lambda i: (i.abs(), i.sign(), i.clamp(-5, 2**25 + 1), i.clamp(min=3))),
    large("reduced", lambda i: (i.sum(1, dtype=torch.int32), i.amax(1), i.amin(0, True))),
    case("compared_then_cast", compared_then_cast),
    case("distance_window", lambda x: torch.where((positions(x)[:, None] - 5).abs() <= 2, x, -x)),
    case("blocks", lambda x, e: x + e(positions(x) // 3 + positions(x) % 2), layers=table),
    case("levels", lambda x, e: e((x[..., 0] * 3).long().clamp(0, 9)), layers=table),
    quick=["divisions-int8", "reduced-float", "compared_then_cast-float"],
)
def test_one_delegate(executor, case, target, static):
    check_one_delegate(executor, case, target, static, least_sqnr=None if case.name == "levels" else 15)


ENDS = integers(-(2**31), -7, 0, 1, 2**31 - 1)


@each_probe(
    {
        "remainder": ("float int8", Probe(lambda i: i % (2**31 - 1), ENDS)),
        "quotient": ("float int8", Probe(lambda i, j: i // j, ENDS, integers(1, 2, 3, -4, 5))),
    },
    slow=["float"],
)
def test_no_step_of_a_division_overflows(executor, probe, kind, on_cpu):
    check(executor, probe, kind, on_cpu)
