import pytest
import torch
import torch.nn.functional as F
from torch import nn

from arm_passes.passes.prepare import unknown
from tests import harness
from tests.passes.checks import declining
from tests.passes.matrix import IMAGE, SEQ, SQUARE, case, check_one_delegate, in_every_mode


def between_linears(name, function, width):
    return case(
        name, lambda x, a, b: b(function(a(x))), layers=lambda: [nn.Linear(8, 8), nn.Linear(width, 4)]
    )


@in_every_mode(
    between_linears("split_by_indices", lambda x: torch.tensor_split(x, [4], 2)[0].transpose(0, 1), 4),
    between_linears("patches", lambda x: x.unfold(-1, 4, 2), 4),
    between_linears("stacked", lambda x: torch.hstack([x, x.fliplr()]), 8),
    between_linears("interpolated", lambda x: torch.addcmul(x, x, x.tanh(), value=0.5), 8),
    case("unfold_image", lambda x: F.unfold(x, 3, padding=1, stride=2), IMAGE, ranges=SQUARE),
    case(
        "global_pool_3d",
        lambda x, conv: F.adaptive_avg_pool3d(conv(x), 1),
        (1, 3, "t", 4, 4),
        layers=lambda: [nn.Conv3d(3, 4, 1)],
    ),
    case("scaled_sums", lambda x, y: torch.rsub(torch.add(x, y, alpha=3), y, alpha=-2), SEQ, SEQ),
    case("sign", lambda x: torch.where(x.permute(0, 2, 3, 1) < 0.9, 1.0, -1.0), IMAGE, ranges=SQUARE),
    quick=["split_by_indices-int8", "sign-int8"],
)
def test_one_delegate(executor, case, target, static):
    check_one_delegate(executor, case, target, static, least_sqnr=10)


def test_a_definition_that_edits_its_list(executor, quick_observers):
    def masked_rows(x):
        return torch.ops.aten._unsafe_masked_index(x, x[:3] > 0, [torch.tensor([2, 0, 9])], 0.5)

    harness.check(
        executor, case("rows", masked_rows, (4, 8), ranges={}), harness.INT8, static=True, delegated=None
    )


_ROW = torch.ones(8)


@pytest.mark.parametrize(
    ("reason", "definition"),
    [
        ("needs aten.lgamma", lambda x: x.lgamma()),
        ("needs aten.mul_", lambda x: x.clone().mul_(2)),
        ("a tensor that cannot be traced", lambda x: x + _ROW),
        ("torch cannot trace its definition", lambda x: x.view(7, 11)),
        ("another shape or dtype", lambda x: x[0]),
    ],
    ids=["unknown part", "in place", "hidden tensor", "error", "other shape"],
)
def test_an_operator_stays_whole_if_its_definition_will_not_do(monkeypatch, reason, definition):
    i0 = torch.ops.aten.i0.default
    monkeypatch.setattr(unknown, "decomposition_of", {i0: definition}.get)
    with declining(reason):
        program, _, _ = harness.prepare(case("i0", torch.i0), harness.INT8, static=True, least_sqnr=None)
    assert program.graph.find_nodes(op="call_function", target=i0)
