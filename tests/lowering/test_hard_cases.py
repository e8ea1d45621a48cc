"""Programs that stock gets wrong, crashes on or leaves on the CPU, against the float model."""

import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from torch.export import Dim

from arm_passes.buckets import compile_buckets
from tests import hard_cases, harness, whole_cases
from tests.corpus import IMAGE, Two, _one

CAST = "dim_order_ops._to_dim_order_copy.default"
# What TOSA cannot do: float64, and a cast from int64.
ON_THE_CPU = {
    "through_double": {CAST, "aten.mul.Tensor"},
    "fill_columns": {
        CAST,
        "aten.scalar_tensor.default",
        "aten.expand_copy.default",
        "aten.index_put.default",
    },
    **{name: {CAST} for name in ("attention_on_tokens", "cached_attention")},
}
QUICK = {
    "window_mean",
    "attention_with_mask",
    "first_half",
    "peak_normalize",
    "streaming",
    "written_in_place",
}
QUICK |= {"log1p_negative", "half_pool_count", "running_sum", "channels_last", "negative_indices"}


def cases(both, float_only):
    pairs = [(case, harness.FLOAT) for case in both + float_only] + [(case, harness.INT8) for case in both]
    return [
        pytest.param(
            case,
            target,
            id=f"{case.name}-{'int8' if target == harness.INT8 else 'float'}",
            marks=() if case.name in QUICK else pytest.mark.slow,
        )
        for case, target in pairs
    ]


@pytest.mark.parametrize(
    ("case", "target"),
    cases(
        hard_cases.FAULTS + hard_cases.ON_THE_CPU + whole_cases.WHOLE,
        hard_cases.FLOAT_FAULTS + whole_cases.FLOAT_WHOLE,
    ),
)
def test_right_and_delegated(executor, case, target):
    lowering = harness.check(executor, case, target)
    assert set(lowering.cpu_targets) <= ON_THE_CPU.get(case.name, set())
    assert len(lowering.delegates) == 1 or case.name in ("through_double", "fill_columns")
    if case.name != "huge_maximum":  # A .pte holds each maximum in 32 bits.
        with torch.no_grad():
            assert lowering.manager.to_executorch().buffer


@pytest.mark.slow
@pytest.mark.parametrize("target", [harness.FLOAT, harness.INT8], ids=["float", "int8"])
def test_arithmetic_in_nested_branches_is_delegated(executor, target):
    (case,) = whole_cases.WITH_BRANCHES
    module, samples = case.build(), [case.inputs(sizes) for sizes in case.trial_sizes()]
    for index, (x,) in enumerate(samples):
        x[0, 0, :2] = torch.tensor([(-1.0) ** index, (-1.0) ** (index // 2)])
    if target == harness.INT8:
        module = harness.quantize(harness.export(case, module), target, samples, original=module)
    lowering = harness.lower(harness.export(case, module), target)
    assert {each.operator for each in lowering.partitioner.cpu_operators} == {"cond"}
    for inputs in samples:
        torch.testing.assert_close(
            executor.run(lowering.program, inputs)[0], case.build()(*inputs), atol=0.1, rtol=0
        )


@pytest.mark.slow
def test_an_int8_product_does_not_overflow_its_accumulator(executor):
    module, length = Two(lambda x, y: x @ y), Dim("t", min=4, max=50_000)
    samples = [
        (torch.rand(1, 2, n) * 0.1 + 0.9, torch.rand(1, n, 2) * 0.1 + 0.9) for n in (9, 33_333, 50_000)
    ]

    def export(module):
        return torch.export.export(module, samples[0], dynamic_shapes=({2: length}, {1: length}))

    quantized = harness.quantize(export(module), harness.INT8, samples, original=module)
    lowering = harness.lower(program := export(quantized), harness.INT8)
    assert lowering.cpu_targets == []
    for inputs in samples:
        harness.assert_matches(executor, lowering, program, quantized, inputs)


@pytest.mark.slow
def test_a_power_of_sizes_on_the_cpu_has_kernels(executor):
    case = _one(
        "", lambda x: x.tanh() * (x.shape[2] * x.shape[3]) ** -0.5, IMAGE, {"h": (2, 300), "w": (2, 300)}
    )
    lowering = harness.check(executor, case, harness.INT8)
    assert lowering.cpu_targets and lowering.manager.to_executorch().buffer


@pytest.mark.parametrize("fill", [torch.ones_like, torch.zeros_like], ids=["ones", "zeros"])
def test_an_input_that_only_gives_a_shape_on_ethos_u(fill):
    program = torch.export.export(Two(lambda x, y: fill(x) + y), (torch.randn(2, 4), torch.randn(2, 4)))
    (method,) = compile_buckets(
        program, EthosUCompileSpec("ethos-u85-256"), [], calibration="example"
    ).methods.values()
    assert len(method.delegates) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x.tanh().take(i),
        lambda x, i: x.tanh().take_along_dim(i[:, None], 1),
        lambda x, i: x.tanh().put(i, x[:, 0]),
        lambda x, i: torch.nn.functional.cross_entropy(x.tanh(), i),
    ],
    ids=["take", "take_along_dim", "put", "cross_entropy"],
)
def test_indices_that_must_stay_int64(function):
    inputs, batch = (torch.randn(3, 6), torch.tensor([4, 0, 2])), {0: Dim.AUTO}
    program = torch.export.export(Two(function), inputs, dynamic_shapes=(batch, batch))
    assert harness.quantize(program, harness.INT8, [inputs])(*inputs).shape == function(*inputs).shape


def test_calibration_leaves_the_users_buffers_alone():
    module, x = whole_cases.Counter().eval(), torch.randn(1, 2, 12)
    harness.quantize(torch.export.export(module, (x,)), harness.INT8, [(x,), (x + 1,)])
    assert not module.tail.any() and (module.total == 0.125).all()
