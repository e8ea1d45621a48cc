"""What the tests of the passes share."""

import pytest
import torch
import torch.nn.functional as F

from tests import harness
from tests.corpus import Case, One

FLOAT_AND_INT8 = pytest.mark.parametrize("target", [harness.FLOAT, harness.INT8], ids=["float", "int8"])
STATIC_AND_DYNAMIC = pytest.mark.parametrize("static", [True, False], ids=["static", "dynamic"])


class Loose(Case):
    """torch refuses a named ``Dim`` for a size that it rounds."""

    def dynamic_shapes(self):
        return tuple(
            {axis: torch.export.Dim.DYNAMIC(min=dim.min, max=dim.max) for axis, dim in dims.items()}
            for dims in super().dynamic_shapes()
        )


def resize(name, shape, ranges, **options):
    return Loose(name, lambda: One(lambda x: F.interpolate(x, **options)), (shape,), ranges)


def each_case(*cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def check_whole(executor, case, target=harness.FLOAT, static=False):
    """Right on the TOSA reference model, with nothing on the CPU."""
    lowering = harness.check(executor, case, target, static=static)
    assert lowering.cpu_targets == [], lowering.partitioner.cpu_operators
    return lowering
