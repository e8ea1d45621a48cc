"""A detector's boxes are computed before anything is rounded to the steps of its joined output."""

import pytest
import torch

from tests import corpus, harness, references
from tests.corpus import One


def sliced(y):
    return torch.cat([y[:, :2] * 100, y[:, 2:]], 1).flatten(1)


def scores_first(y):
    return torch.cat([y[:, 2:], y[:, :2] * 100], 1)


def split(y):
    boxes, scores = y.split(2, 1)
    return torch.cat([boxes * 100, scores], 1)


def scores_read_again(y):
    scores = y[:, 2:]
    return torch.cat([y[:, :2] * 100, scores], 1), scores.amax(1), scores * scores


@pytest.mark.parametrize("decode", [sliced, scores_first, split, scores_read_again])
def test_the_boxes_keep_their_eight_bits(decode, quick_observers):
    model, samples = One(lambda x: decode(x.sigmoid())), [(torch.randn(1, 4, 50),)]
    converted = harness.quantize(torch.export.export(model, samples[0]), harness.INT8, samples)
    assert references.sqnr(*(references.run_in_turn(each, samples) for each in (converted, model))) > 35


def test_a_part_that_others_read_too(quick_observers):
    def decode(x):
        y = x.roll(2, 2)
        return torch.stack([y, x], 1), y[..., 1:] - y[..., :-1]

    model, samples = One(decode), [(torch.randn(2, 4, 14, 6),)]
    converted = harness.quantize(torch.export.export(model, samples[0]), harness.INT8, samples)
    assert references.sqnr(*(references.run_in_turn(each, samples) for each in (converted, model))) > 30


@pytest.mark.parametrize("static", [False, True])
def test_such_a_part_is_lowered_with_its_join(executor, quick_observers, static):
    case = corpus._one("", lambda x: scores_read_again(x.sigmoid()), (1, 4, "n"), {"n": (8, 50)})
    harness.check_delegated(executor, case, harness.INT8, static)
