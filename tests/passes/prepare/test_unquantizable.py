"""What no quantized tensor can hold stays in its own dtype."""

import torch

from arm_passes.passes.prepare.unquantizable import KeepUnquantizablePass
from tests import harness
from tests.corpus import SEQ, One, T, _one
from tests.harness import CAST, cases
from tests.passes.checks import check_prepared, each_case

DOUBLE = _one(
    "through_double", lambda x: (x.tanh().double() * 3).float() + x, SEQ, T, on_cpu=(CAST, "aten.mul.Tensor")
)


@each_case(DOUBLE, _one("complex", lambda x: (torch.fft.rfft(x.tanh()) * 2.0).abs(), SEQ, T))
def test_before_quantization(quick_observers, case):
    check_prepared(KeepUnquantizablePass, case)


@cases(slow=[DOUBLE])
def test_the_rest_is_delegated(executor, quick_observers, case, target):
    lowering = harness.check_delegated(executor, case, target)
    assert lowering.delegates and lowering.manager.to_executorch().buffer


def test_a_size_that_a_float_operator_reads_is_not_rounded(quick_observers):
    def scaled(x):
        return torch.where(torch.arange(x.shape[1]) < 1, -1e30, x) * x.shape[1]

    case = _one("", scaled, (2, "t"), {"t": (2, 50)})
    samples = [case.inputs({"t": size}) for size in (3, 7, 50)]
    converted = harness.quantize(harness.export(case, case.build()), harness.INT8, samples, least_sqnr=None)
    for (x,) in samples:
        assert torch.equal(converted(x)[:, 0], scaled(x)[:, 0])


def test_an_lstm_with_a_projection_keeps_it():
    module, inputs = (
        One(lambda x, lstm: lstm(x)[0], torch.nn.LSTM(4, 4, proj_size=1)),
        (torch.randn(1, 1, 4),),
    )
    harness.quantize(torch.export.export(module, inputs), harness.INT8, [inputs], original=module)
