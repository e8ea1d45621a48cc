"""A model between ``prepare_qat_pt2e`` and ``convert_pt2e``: its ranges, modes and checkpoints."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import Sequential
from torchao.quantization import pt2e
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

from tests.passes.training.checks import (
    IMAGE,
    VECTOR,
    Net,
    assert_same_state,
    block,
    prepare,
    train,
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_a_parameter_that_starts_at_zero_is_not_held_back_by_its_range():
    model = Net(lambda m, x: x + m.shift.view(1, -1), shift=4)
    nn.init.zeros_(model.shift)
    reference = copy.deepcopy(model)
    for each in (prepare(model, VECTOR), reference):
        each(3 * torch.randn(8, 4))  # So that the range of the sum clips nothing.
        train(each, VECTOR, 20, rate=0.1)
    torch.testing.assert_close(model.shift, reference.shift, atol=0.1, rtol=0)


def test_tensors_that_share_a_range_are_not_clipped_to_its_mean():
    model = Net(lambda m, x: torch.cat([m.token.expand(x.shape[0], -1) / 100, x], 1), token=(1, 4))
    train(prepared := prepare(model, VECTOR), VECTOR, 20)
    x = torch.randn(8, 4).clamp(-2, 2)
    torch.testing.assert_close(convert_pt2e(prepared)(x), model(x), atol=0.03, rtol=0)


def test_switching_modes_keeps_eps_momentum_and_the_rate_of_dropout():
    reference = copy.deepcopy(model := Sequential(block(eps=0.1, momentum=0.3), nn.Dropout(0.1)))
    prepared, x = prepare(model, IMAGE).apply(pt2e.disable_fake_quant), torch.randn(5, *IMAGE)
    torch.testing.assert_close(pt2e.move_exported_model_to_eval(prepared)(x), reference.eval()(x))
    for each in (pt2e.move_exported_model_to_train(prepared), reference.train()):
        torch.manual_seed(0)
        train(each, IMAGE, 2)
    assert_same_state(model, reference)


def test_a_checkpoint_and_a_copy_convert_to_the_same_model_without_dropout():
    def build():
        return Sequential(block(), nn.Dropout2d(0.5), nn.Dropout(0.5))

    train(prepared := prepare(build(), IMAGE), IMAGE, 3)
    (restored := prepare(build(), IMAGE)).load_state_dict(prepared.state_dict())
    x = torch.randn(5, *IMAGE)
    first, *others = (convert_pt2e(each)(x) for each in (copy.deepcopy(prepared), restored, prepared))
    assert all(torch.equal(first, each) for each in others)


@pytest.mark.slow
def test_a_branch_learns():
    model = Net(lambda m, x: torch.cond(x.sum() > 0, m.layer, torch.tanh, (x,)), layer=nn.Linear(4, 4))
    before, x = model.layer.weight.clone(), torch.rand(5, 4)
    train(prepared := prepare(model, VECTOR), VECTOR, 3)
    assert not torch.equal(model.layer.weight, before)
    torch.testing.assert_close(convert_pt2e(prepared)(x), model(x), atol=0.05, rtol=0)
