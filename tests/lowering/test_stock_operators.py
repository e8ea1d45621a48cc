"""Operators that Arm's own passes lower. Each must be right on dynamic shapes in our pipeline too."""

import torch
import torch.nn.functional as F
from torch import nn

from tests import harness, references
from tests.corpus import BT, HW, IMAGE, SEQ, T, _layers, _one, _two
from tests.harness import FLOAT, INT8, cases


def _nested_cond(x):
    def inner(x):
        return torch.cond(x[0, 0, 0] > 0, lambda x: x.tanh() * 2.0, lambda x: x.sigmoid() + x, (x,))

    return torch.cond(x[0, 0, 1] > 0, inner, lambda x: x * 0.5 - 1.0, (x,))


MOVES = [
    _one("unbind", lambda x: x.unbind(0)[1] * 2.0, SEQ, T),
    _one("stack", lambda x: torch.stack([x, x * 2.0], 2), SEQ, T),
    _one("flip", lambda x: x.flip(1, 2) * 2.0, SEQ, T),
    _one("squeeze", lambda x: x[:1].squeeze(0) * 2.0, SEQ, T),
    _layers("pixel_unshuffle", lambda: [nn.PixelUnshuffle(2)], (1, 2, ("h", 2, 0), ("w", 2, 0)), HW),
    _one("repeat_interleave", lambda x: x.repeat_interleave(2, 1) * 2.0, SEQ, T),
    _one("index_select", lambda x: x.index_select(1, torch.tensor([0, 2], dtype=torch.int32)) * 2.0, SEQ, T),
    _one(
        "unfold",
        lambda x: x.unfold(1, 3, 2) * 2.0,
        SEQ,
        {"t": (6, 24)},
    ),
    _one("two_outputs", lambda x: (x.amax(1), x[:, 1:] * 2.0), SEQ, T),
]
REDUCTIONS = [
    _one("log_softmax", lambda x: x.log_softmax(1), SEQ, T),
    _one("cumsum_static_axis", lambda x: x.cumsum(2), SEQ, T),
    _layers("adaptive_pool_batch", lambda: [nn.AdaptiveAvgPool2d(3)], ("b", 3, 8, 8), {"b": (2, 8)}),
    _one("any", lambda x: x * (x > 1).any(1, keepdim=True), SEQ, T),
    _one("max_dim", lambda x: x.max(1).values * 2.0, SEQ, T),
    _one("prod", lambda x: x.tanh().prod(1), SEQ, T, on_cpu_in_int8=("aten.prod.dim_int",)),
    _one("normalize", lambda x: F.normalize(x, dim=1), SEQ, T),
    _layers(
        "instance_norm",
        lambda: [nn.InstanceNorm2d(3)],
        IMAGE,
        HW,
    ),
]
PRODUCTS = [
    _two("einsum", lambda x, y: torch.einsum("btd,bsd->bts", x, y), SEQ, (2, "b", 8), BT),
    _two("matmul_broadcast", lambda x, y: x @ y, ("b", "t", 8), (8, 3), BT),
    _two("addmm", lambda x, y: torch.addmm(y[0], x, y), ("t", 8), (8, 8), T),
]
ELEMENTWISE = [
    _layers("prelu", lambda: [nn.PReLU(3)], IMAGE, HW),
    _one("where", lambda x: torch.where(x > 0, x, x * 0.1), SEQ, T),
    _one("eye", lambda x: x @ x.transpose(1, 2) + torch.eye(x.shape[1]), SEQ, T),
]
SIZES_AND_VALUES = [
    _one("returns_size", lambda x: (x.relu() + 1.0, x.shape[1] * 2), SEQ, T),
    _one(
        "clamp_to_size",
        lambda x: (x * 20.0).clamp(max=x.shape[1]) + 1.0,
        SEQ,
        T,
        on_cpu=("aten.clamp.default",),
    ),
]


@cases(slow=[*MOVES, *REDUCTIONS, *PRODUCTS, *ELEMENTWISE, *SIZES_AND_VALUES])
def test_operator(executor, quick_observers, case, target):
    assert harness.check_delegated(executor, case, target).manager.to_executorch().buffer


@cases(
    slow=[
        _one(
            "cross_entropy",
            lambda x: F.binary_cross_entropy(x.sigmoid(), x.cos().abs(), reduction="none"),
            SEQ,
            T,
        )
    ],
    targets=[FLOAT],
)
def test_a_loss(executor, case, target):
    harness.check_delegated(executor, case, target)


@cases(
    slow=[
        _one(
            "data_dependent",
            lambda x: (x * 2.0)[x > 0].relu() + 1.0,
            SEQ,
            T,
            on_cpu=("aten.index.Tensor", "aten.relu.default", "aten.add.Tensor"),
        )
    ]
)
def test_a_size_that_depends_on_the_data(executor, quick_observers, case, target):
    # Rounding changes the size of the result, so there is no SQNR.
    lowering = harness.check_delegated(executor, case, target, least_sqnr=None)
    assert lowering.delegates and lowering.manager.to_executorch().buffer


@cases(
    slow=[
        _layers(
            "ceil_pool_of_one_parity",
            lambda: [nn.MaxPool2d(1, 2, ceil_mode=True)],
            (1, 2, ("h", 3, 2), "w"),
            HW,
            on_cpu=("aten.max_pool2d_with_indices.default",),
        )
    ]
)
def test_a_pool_that_export_traced_for_one_parity(executor, quick_observers, case, target):
    assert harness.check_delegated(executor, case, target, narrowed=True).manager.to_executorch().buffer


@cases(slow=[_one("item", lambda x: x.relu() * (x.sum() * 0.01).item() + 1.0, SEQ, T)])
def test_a_number_that_is_read_from_the_data(executor, quick_observers, case, target):
    lowering = harness.check(executor, case, target)
    (fill,) = lowering.partitioner.cpu_operators
    assert "depends on the data" in fill.reason and lowering.manager.to_executorch().buffer


@cases(slow=[_one("nested_cond", _nested_cond, SEQ, T)])
def test_arithmetic_in_nested_branches_is_delegated(executor, case, target):
    module, samples = case.build(), [case.inputs(sizes) for sizes in case.trial_sizes()]
    for index, (x,) in enumerate(samples):
        x[0, 0, :2] = torch.tensor([(-1.0) ** index, (-1.0) ** (index // 2)])
    if target == INT8:
        module = harness.quantize(harness.export(case, module), target, samples, original=module)
    lowering = harness.lower(harness.export(case, module), target)
    assert {each.operator for each in lowering.partitioner.cpu_operators} == {"cond"}
    for inputs in samples:
        (actual,) = executor.run(lowering.program, inputs)
        references.assert_close(actual, case.build()(*inputs), references.coarsest_step(module), "the result")
