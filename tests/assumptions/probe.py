"""A small static program with its own inputs, and its check against the float model."""

import copy
import math

import pytest
import torch
from executorch.backends.arm import quantizer as stock_quantizer
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from torch import nn
from torch.utils import _pytree as pytree
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import arm_passes
from tests import harness, references

TARGETS = {
    "float": "TOSA-1.0+FP",
    "mixed": "TOSA-1.0+INT+FP",
    "int8": "TOSA-1.0+INT",
    "int16": "TOSA-1.0+INT+int16",
}
_CONFIGS = {
    "int8": stock_quantizer.get_symmetric_quantization_config,
    "int16": stock_quantizer.get_symmetric_a16w8_quantization_config,
}
LEAST_SQNR = 25  # dB. Each probe has a few operators only, and is run on the data that it is calibrated on.
SQUARE = (4, 4)
ENDS = torch.tensor([-math.inf, -1.0, 0.0, 2.0, math.inf])


def integers(*values):
    return torch.tensor(values, dtype=torch.int32)


class Probe(nn.Module):
    """``function(*inputs)``, or ``function(self, *inputs)`` if there are ``parts``.

    An input is a tensor, or the shape of a random one. A part is a tensor, or a function that makes a layer.
    """

    def __init__(self, function, *inputs, **parts):
        super().__init__()
        self.function, self.has_parts = function, bool(parts)
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.inputs = tuple(torch.randn(x) if isinstance(x, tuple) else x for x in inputs)
            for name, part in parts.items():
                if torch.is_tensor(part):
                    self.register_buffer(name, part, persistent=False)
                else:
                    setattr(self, name, part())

    def forward(self, *inputs):
        given = (self, *inputs) if self.has_parts else inputs
        return tuple(pytree.tree_leaves(self.function(*given)))


def _quantized(program, inputs, expected, kind):
    quantizer = arm_passes.TOSAQuantizer(TosaCompileSpec(TARGETS[kind])).set_global(_CONFIGS[kind]())
    prepared = prepare_pt2e(program.module(), quantizer)
    references.assert_prepared(prepared, [inputs], [expected])
    return torch.export.export(convert_pt2e(prepared), inputs)


def check(executor, probe, kind, on_cpu=None):
    """The lowered program gives the float model's results. ``on_cpu`` is part of a reason to expect."""
    module = copy.deepcopy(probe).eval()
    (expected,) = references.run_in_turn(module, [probe.inputs])
    program = torch.export.export(module, references.copies(probe.inputs))
    if kind in _CONFIGS:
        program = _quantized(program, probe.inputs, expected, kind)
    lowering = harness.lower(program, TARGETS[kind])
    actual = executor.run(lowering.program, references.copies(probe.inputs), state={})
    for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if kind in _CONFIGS and wanted.is_floating_point():
            assert got.shape == wanted.shape, f"output {index}"
            sqnr = references.sqnr([[got]], [[wanted]])
            assert got.isfinite().all() and sqnr >= LEAST_SQNR, f"output {index} has {sqnr:.1f} dB"
        else:
            references.assert_close(got, wanted, None, f"output {index}", narrowed_too=True)
    reasons = [each.reason for each in lowering.partitioner.cpu_operators]
    if on_cpu is None:
        assert not reasons, lowering.partitioner.cpu_operators
    else:
        assert any(on_cpu in each for each in reasons), reasons
    return lowering


def each_probe(table, marks=(), slow=()):
    """Parametrizes ``probe``, ``kind`` and ``on_cpu``. A row is ``name: (kinds, probe[, on_cpu])``.

    `make test` leaves out the names and kinds in ``slow``.
    """

    def marks_of(*words):
        return marks if set(words).isdisjoint(slow) else pytest.mark.slow

    params = [
        pytest.param(probe, kind, next(iter(on_cpu), None), id=f"{name}-{kind}", marks=marks_of(name, kind))
        for name, (kinds, probe, *on_cpu) in table.items()
        for kind in kinds.split()
    ]
    return pytest.mark.parametrize(("probe", "kind", "on_cpu"), params)
