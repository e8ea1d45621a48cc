"""No constant is transposed on the NPU."""

import pytest
import torch
from torch.fx.passes.infra.pass_base import PassResult

from arm_passes.passes.base.constants import constant_data
from arm_passes.passes.ethos_u.transposed_constants import StoreTransposedPass
from arm_passes.upstream.arm import stock_pass
from arm_passes.upstream.torch_private import real_tensors
from patches.vela.faults import FAULTS
from tests import streams
from tests.corpus import One

FAULT = FAULTS["transposed_constants"]


@pytest.mark.parametrize("bits", [8, 16])
def test_the_reproducer(mended, bits):
    mended(StoreTransposedPass, FAULT._replace(bits=bits))


def test_each_value_goes_where_tosa_would_move_it(executor, quick_observers, monkeypatch):
    """Stock leaves only fills to be transposed, so this one is given values that differ."""
    inputs, ours = (torch.randn(FAULT.shape),), StoreTransposedPass.call
    quantized = streams.quantize(FAULT.model(), inputs, FAULT.target)

    def results(call):
        def after_varying(self, module):
            for node in module.graph.nodes:
                if (data := constant_data(self.exported_program, node)) is not None and data.dim() == 4:
                    with real_tensors():
                        data.copy_(torch.arange(data.numel()).reshape(data.shape) % 127)
            return call(self, module)

        monkeypatch.setattr(StoreTransposedPass, "call", after_varying)
        made = streams.lower(quantized, inputs, FAULT.target)
        return made.runner(executor).run(made.program, inputs)

    torch.testing.assert_close(results(ours), results(lambda _, module: PassResult(module, False)))


def test_one_that_is_returned(executor, quick_observers, monkeypatch):
    """Stock's own folding would hide the transpose from us, so it is switched off."""
    monkeypatch.setattr(stock_pass("FuseConstantArgsPass"), "call", lambda _, x: PassResult(x, False))
    model = One(lambda x: (x + (fill := torch.full((3, 2, 8, 4), 0.5).permute(0, 2, 3, 1)), fill))
    streams.check(executor, model, (3, 8, 4, 2))
