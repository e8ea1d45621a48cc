import pytest
import torch
from torch import nn

from tests.accuracy.checks import check_lowered, quantized, sqnr

IDS = [(torch.arange(start, 40, 4)[None],) for start in range(4)]


@pytest.mark.parametrize(("outlier", "dtype"), [(1, torch.int8), (60, torch.int16)])
def test_a_table_keeps_8_bits_where_that_loses_little(executor, outlier, dtype):
    torch.manual_seed(0)
    module = nn.Embedding(40, 128)
    module.weight.data[:, 0] *= outlier
    module.weight.data[3] *= 50  # On one scale with this row, the others would have few steps.
    program = quantized(module, IDS)
    assert [each.dtype for each in program.state_dict.values() if each.numel() == 40 * 128] == [dtype]
    assert sqnr(program, module, IDS[:1]) > 40
    check_lowered(executor, program, [(torch.tensor([[39, 0, 3]]),)])
