"""Other names for an operator are quantized like the name that Arm's quantizer knows."""

import torch

from arm_passes.passes.prepare.aliases import RespellAliasesPass
from tests import harness
from tests.corpus import BT, SEQ, T, _one
from tests.harness import FLOAT, INT8, cases
from tests.passes.checks import check_prepared


def _aliases(x):
    y = x.clip(-1, 1).absolute().swapaxes(1, 2).mT
    return y.multiply(y[:1].expand_as(y)).reshape_as(x).type_as(x) + x.new_ones(8)


def _packed(x):
    positions = torch.arange(x.shape[1])[None]
    is_start = torch.diff(positions, prepend=positions[:, :1] - 2) != 1
    return torch.where(is_start[..., None], x, x.diff(append=x[..., :1]))


ALIASES = _one("aliases", _aliases, SEQ, T)


def test_before_quantization(quick_observers):
    check_prepared(RespellAliasesPass, ALIASES)


@cases(
    ALIASES,
    _one("differences", _packed, SEQ, T),
    slow=[
        _one("narrowed", lambda x: x.narrow(1, 1, x.shape[1] - 2) * 2.0, SEQ, T),
        _one("lower_triangle", lambda x: (x @ x.mT).tril(-1), SEQ, T),
        _one("scaled_difference", lambda x: torch.rsub(x, 1.0, alpha=3.0), SEQ, T),
        _one("zeros_cat", lambda x: torch.cat([x.new_zeros(x.shape[0], 2, 4), x], 1), ("b", "t", 4), BT),
    ],
    targets=[INT8],
)
def test_lowered(lowered, case, target):
    lowered(RespellAliasesPass, case, target)


@cases(
    slow=[
        _one("narrowed", lambda x: x.narrow(1, 1, x.shape[1] - 2) * 2.0, SEQ, T),
        _one("lower_triangle", lambda x: (x @ x.mT).tril(-1), SEQ, T),
        _one("scaled_difference", lambda x: torch.rsub(x, 1.0, alpha=3.0), SEQ, T),
        _one("zeros_cat", lambda x: torch.cat([x.new_zeros(x.shape[0], 2, 4), x], 1), ("b", "t", 4), BT),
    ],
    targets=[FLOAT],
)
def test_in_float(executor, case, target):
    harness.check_delegated(executor, case, target)


FILLED = _one("filled_like", lambda x: x + torch.ones_like(x).cumsum(1) / x.shape[1], SEQ, T)


@cases(slow=[FILLED], targets=[INT8])
def test_a_fill_that_is_divided_by_a_size(lowered, case, target):
    lowered(RespellAliasesPass, case, target)
