"""int64 becomes int32 where that changes no result, and only there."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from arm_passes.passes.integers.int64 import NarrowInt64Pass
from tests import harness
from tests.corpus import BT, SEQ, T, Two, _one
from tests.harness import INT8, cases
from tests.passes.checks import check_alone


def _positions(ids, words, places, project):
    return project(words(ids) + places(torch.arange(ids.shape[1]) + 2))


POSITIONS = _one("positions", lambda x: x * (torch.arange(x.shape[1]) * 2 < 9)[:, None], SEQ, T)
WORDS_AND_PLACES = _one(
    "word_and_place",
    lambda ids, word, place: word(ids) + place(torch.arange(ids.shape[1])),
    (2, "t"),
    T,
    lambda: [nn.Embedding(20, 8), nn.Embedding(24, 8)],
    vocab={0: 20},
)


def test_alone():
    check_alone(NarrowInt64Pass, POSITIONS)


def test_a_value_that_may_not_fit_is_left_alone():
    case = _one("", lambda x: x * (torch.arange(x.shape[1]) * 2**29 > 2**30)[:, None], SEQ, T)
    check_alone(NarrowInt64Pass, case, must_change=False)


@cases(
    slow=[
        _one(
            "learned_positions",
            _positions,
            (1, "t"),
            T,
            lambda: [nn.Embedding(20, 6), nn.Embedding(64, 6), nn.Linear(6, 3)],
            vocab={0: 20},
        ),
        WORDS_AND_PLACES,
        _one(
            "index_by_batch_and_time",
            lambda x: x[torch.arange(x.shape[0])[:, None], torch.arange(x.shape[1])[None]] * 2.0,
            ("b", "t"),
            BT,
        ),
        _one("index_list", lambda x: x[:, [0, 3]] * 2.0, SEQ, T),
        _one(
            "gather",
            lambda x: x.gather(2, x.argmax(2, keepdim=True)) * 2.0,
            SEQ,
            T,
        ),
    ]
)
def test_lowered(lowered, case, target):
    lowered(NarrowInt64Pass, case, target)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x.tanh().take(i),
        lambda x, i: x.tanh().take_along_dim(i[:, None], 1),
        lambda x, i: x.tanh().put(i, x[:, 0]),
        lambda x, i: F.cross_entropy(x.tanh(), i),
    ],
    ids=["take", "take_along_dim", "put", "cross_entropy"],
)
def test_indices_that_must_stay_int64(quick_observers, function):
    inputs, batch = (torch.randn(3, 6), torch.tensor([4, 0, 2])), {0: Dim.AUTO}
    program = torch.export.export(Two(function), inputs, dynamic_shapes=(batch, batch))
    assert harness.quantize(program, INT8, [inputs])(*inputs).shape == function(*inputs).shape
