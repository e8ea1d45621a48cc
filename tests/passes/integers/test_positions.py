import torch
from torch import nn

from tests.passes.matrix import case, check_one_delegate, in_every_mode


def with_ids(name, function):
    return case(name, function, (2, "t"), layers=lambda: [nn.Embedding(40, 8)], vocab={0: 20})


@in_every_mode(
    with_ids("last_token", lambda i, e: e(i)[torch.arange(2), i.int().argmax(-1)]),
    with_ids("least_id", lambda i, e: e(i) + e(i.argmin(1, True))),
    with_ids("whole_tensor", lambda i, e: e(i) + e(i.argmax()[None] // 2)),
    case("least_value", lambda x: x.argmin(1).int()),
    quick=["last_token-float"],
)
def test_one_delegate(executor, case, target, static):
    check_one_delegate(executor, case, target, static, least_sqnr=None if case.name == "least_value" else 15)
