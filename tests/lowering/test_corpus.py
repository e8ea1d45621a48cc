"""Each program lowers once and is right at every trial size, in float and in int8."""

import pytest

from arm_passes.upstream.arm import RELEASE
from tests import corpus, harness, more_cases

TARGETS = pytest.mark.parametrize("target", [harness.FLOAT, harness.INT8], ids=["float", "int8"])


def each(cases):
    marks = dict.fromkeys(("encoder_layer", "attention"), pytest.mark.slow)
    return pytest.mark.parametrize(
        "case", [pytest.param(c, id=c.name, marks=marks.get(c.name, ())) for c in cases]
    )


def expected_on_cpu(case, target):
    """What stays on the CPU in stock's static lowering too."""
    quantized = target == harness.INT8
    if case.name == "cond":
        return ["cond"]
    if case.name == "cpu_op_between_delegates":
        unquantized = ["aten.view_copy.default", "aten.permute_copy.default", "aten.view_copy.default"]
        return ["aten.sort.default", *(unquantized if quantized else [])]
    if case.name == "relu_into_cat" and quantized and RELEASE < (1, 5):
        return ["aten.convolution.default", "aten.relu.default"]
    if case.name == "batch_norm" and quantized and RELEASE < (1, 5):
        return ["aten._native_batch_norm_legit_no_training.default"]
    return []


@TARGETS
@each(corpus.CASES)
def test_corpus(executor, case, target):
    lowering = harness.check(
        executor, case, target, delegated=None if expected_on_cpu(case, target) and RELEASE < (1, 5) else True
    )
    assert lowering.cpu_targets == expected_on_cpu(case, target)
    assert lowering.cpu_targets or len(lowering.delegates) == 1
    assert not any(operator.failed_pass for operator in lowering.partitioner.cpu_operators)


@pytest.mark.slow
@TARGETS
@each(more_cases.DELEGATED)
def test_delegated_whole(executor, case, target):
    lowering = harness.check(executor, case, target)
    assert (len(lowering.delegates), lowering.cpu_targets) == (1, [])


@pytest.mark.slow
@TARGETS
@each(more_cases.OTHERS)
def test_right_wherever_it_runs(executor, case, target):
    options = {
        "ceil_pool_of_one_parity": {"narrowed": True, "delegated": False},  # Export assumes that parity.
        "instance_norm": {"delegated": False},
        "avgpool_divisor": {"delegated": target == harness.FLOAT},
        "data_dependent": {"least_sqnr": None},  # Rounding changes the size of its result.
    }
    lowering = harness.check(executor, case, target, **options.get(case.name, {}))
    assert all(
        operator.reason and not operator.failed_pass for operator in lowering.partitioner.cpu_operators
    )
    assert lowering.manager.to_executorch().buffer
