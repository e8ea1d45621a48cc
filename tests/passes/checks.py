"""One check for a pass's test: right on the TOSA reference model, and delegated whole."""

import pytest

from tests import harness

FLOAT_AND_INT8 = pytest.mark.parametrize("target", [harness.FLOAT, harness.INT8], ids=["float", "int8"])
STATIC_AND_DYNAMIC = pytest.mark.parametrize("static", [True, False], ids=["static", "dynamic"])


def each_case(*cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def check_whole(executor, case, target=harness.FLOAT, static=False):
    lowering = harness.check(executor, case, target, static=static)
    assert lowering.cpu_targets == [], lowering.partitioner.cpu_operators
    return lowering
