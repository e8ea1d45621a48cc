"""Runs cases in float and int8, dynamic and at a fixed size. `make test-operators` runs every combination."""

import pytest
import torch

from tests import harness
from tests.corpus import Case, One, Two

SEQ, T = (2, "t", 8), {"t": (4, 24)}
IMAGE, SQUARE = (1, 3, "h", "w"), {"h": (6, 12), "w": (6, 12)}
_MODES = {
    "float": (harness.FLOAT, False),
    "int8": (harness.INT8, False),
    "float-static": (harness.FLOAT, True),
    "int8-static": (harness.INT8, True),
}


class WithInt64(Case):
    """The inputs in ``vocab`` are int64, as a tokenizer gives ids and masks."""

    def inputs(self, sizes):
        return tuple(x if x.is_floating_point() else x.long() for x in super().inputs(sizes))


def case(name, function, *shapes, ranges=T, layers=tuple, vocab=None):
    shapes = shapes or (SEQ,)
    module = One if len(shapes) == 1 else Two
    return WithInt64(name, lambda: module(function, *layers()), shapes, ranges, vocab=vocab or {})


def positions(x):
    return torch.arange(x.shape[1])


def in_every_mode(*cases, quick=(), only=""):
    """``quick`` has the ids, such as ``rotary-int8``, that `make test` runs. ``only`` is float or int8."""
    params = [
        pytest.param(each, *mode, id=key, marks=() if key in quick else pytest.mark.sweep)
        for each in cases
        for name, mode in _MODES.items()
        if (key := f"{each.name}-{name}") and name.startswith(only)
    ]
    assert set(quick) <= {each.id for each in params}
    return pytest.mark.parametrize(("case", "target", "static"), params)


def check_one_delegate(executor, case, target, static, **options):
    """Right on the TOSA reference model, with nothing on the CPU but the casts of int64 inputs."""
    lowering = harness.check(executor, case, target, static=static, **options)
    graph = lowering.program.graph
    inputs = [each for each in graph.find_nodes(op="placeholder") if each.meta["val"].dtype == torch.int64]
    casts = [user for each in inputs for user in each.users if "_to_dim_order_copy" in str(user.target)]
    assert len(lowering.cpu_targets) == len(casts), lowering.partitioner.cpu_operators
    assert len(lowering.delegates) == 1
    return lowering
