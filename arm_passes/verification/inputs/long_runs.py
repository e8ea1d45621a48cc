"""A run of calls that is long enough to replace a model's state, as a delay line of 8 needs 8 calls."""

import dataclasses

import torch

from arm_passes.model.exported import Model
from arm_passes.model.graphs import State
from arm_passes.model.samples import Sample, laid_out_as
from arm_passes.verification.inputs.comparisons import Comparisons
from arm_passes.verification.inputs.values import is_data

MOST_CALLS = 64
_PATIENCE = 4  # calls in which nothing new happens


def later_call(model: Model, sample: Sample, turn: int) -> Sample:
    """``sample`` with other float values: moved, and scaled so that their sum and maximum change too."""
    named = zip(model.space.names, sample.inputs, strict=True)
    gain = 1 - turn % 5 / 10
    return dataclasses.replace(
        sample, inputs=[laid_out_as(x, x.roll(turn) * gain) if is_data(name, x) else x for name, x in named]
    )


def until_replaced(model: Model, sample: Sample) -> list[Sample]:
    """The calls after ``sample``. They go on while they change further elements of the state, or while a
    comparison that reads the state has had only one outcome.
    """
    watch, initial = Comparisons(model), dict(model.program.named_buffers())
    state: State = {}
    touched: dict[str, torch.Tensor] = {}
    calls, idle = list[Sample](), 0
    while len(calls) < MOST_CALLS:
        call, before = (
            later_call(model, sample, len(calls)),
            sum(int(each.sum()) for each in touched.values()),
        )
        try:
            state, _ = watch.run(call, state)
        except Exception:  # A full cache refuses further calls.
            break
        calls.append(call)
        touched = {name: (value != initial[name]) | touched.get(name, False) for name, value in state.items()}
        on_state = (
            node for node, sources in watch.sources.items() if any(each.target in state for each in sources)
        )
        is_open = any(len(watch.signs[node]) == 1 for node in on_state)
        idle = 0 if is_open or sum(int(each.sum()) for each in touched.values()) > before else idle + 1
        if idle == _PATIENCE:
            break
    return calls[1:]
