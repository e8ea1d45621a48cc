"""What only training does is not shipped."""

import pytest
import torch
from torch import nn
from torch.nn import BatchNorm1d
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

from tests.passes.training.checks import (
    SEQUENCE,
    VECTOR,
    Net,
    assert_ships,
    prepare,
    train,
)


def test_no_counter_is_left():
    model = Net(lambda m, x: m.norm(m.norm(x)), norm=BatchNorm1d(4))
    train(prepared := prepare(model, VECTOR), VECTOR, 1)
    program = torch.export.export(convert_pt2e(prepared), (torch.ones(2, 4),)).run_decompositions({})
    assert not program.graph_signature.buffers_to_mutate


@pytest.mark.slow
def test_an_attention_with_dropout_ships_without_it(executor):
    torch.manual_seed(0)
    model = nn.TransformerEncoderLayer(6, 2, 8, dropout=0.1, batch_first=True)
    train(prepared := prepare(model, SEQUENCE), SEQUENCE, 5)
    assert_ships(executor, convert_pt2e(prepared), model, torch.randn(5, *SEQUENCE))
