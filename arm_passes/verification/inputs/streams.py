"""Many calls in a row for ``--feedback``, each on the state that the call before it returned."""

import dataclasses
import itertools
from collections.abc import Sequence

from arm_passes.model.exported import Model
from arm_passes.model.graphs import Result
from arm_passes.model.samples import Sample
from arm_passes.running.eager import EagerRunner
from arm_passes.verification.inputs.values import make_sample

STEPS = 32


def frames_of(model: Model, data: Sequence[Sample], sizes: Sequence[Sample], seed: int) -> list[Sample]:
    """The user's ``data`` in order, repeated up to ``STEPS`` calls.

    Without any, new values are drawn for each call at the ``sizes`` in turn, from the example's state.
    """
    if data:
        frames = list(itertools.islice(itertools.cycle(data), max(STEPS, len(data))))
    else:
        turns = zip(range(1, STEPS + 1), itertools.cycle(sizes))
        frames = [make_sample(model, each.sizes, "", seed * STEPS + turn) for turn, each in turns]
    pairs = tuple((model.space.names.index(name), output) for name, output in model.feedback.items())
    return [dataclasses.replace(each, why="state fed back", feedback=pairs) for each in frames]


def rolled_forward(runner: EagerRunner, frames: Sequence[Sample]) -> list[Sample]:
    """``frames``, each with the state that ``runner`` has reached by then."""
    calls, result = [], Result([])
    for frame in frames:
        calls.append(frame.after(result.outputs))
        result = runner.call(calls[-1], result.state or {})
    return calls
