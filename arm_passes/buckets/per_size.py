"""Buckets for a module that torch cannot export with a dynamic size, such as an LSTM: an export for each."""

import copy
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from torch import fx

from arm_passes.lowering.pipeline.shared_ranges import remove_gauges
from arm_passes.model.exported import Model, Source, export_model
from arm_passes.model.samples import resized
from arm_passes.model.shapes import Shapes
from arm_passes.passes.base.known_values import state_of
from arm_passes.upstream.torch_private import pytree


def export_at(source: Source, whole: Model, shapes: Shapes) -> Model:
    return export_model(Source(source.model, *whole.arguments(resized(whole, whole.example, shapes))))


def _observers(
    prepared: fx.GraphModule, everywhere: bool, feedback: Mapping[int, int]
) -> Iterator[tuple[Any, Any]]:
    """The observers of inputs, outputs and state, or all if ``everywhere``, keyed alike in every export."""
    returned = pytree.tree_leaves(prepared.graph.output_node().args)
    inputs, state = prepared.graph.find_nodes(op="placeholder"), state_of(prepared)
    for node in prepared.graph.nodes:
        observer = prepared.get_submodule(node.target) if node.op == "call_module" else None
        if not hasattr(observer, "min_val"):
            continue
        source = node.all_input_nodes[0]
        keys: list[Any] = [index for index, each in enumerate(returned) if each is node]
        if source in inputs:
            keys.append(feedback.get(inputs.index(source), source.name))
        elif everywhere or (source.op == "get_attr" and source.target in state):
            keys.append(source.target if source.op == "get_attr" else source.name)
        yield from (((key, type(observer), observer.dtype), observer) for key in keys)  # type: ignore[union-attr]


def _merged(keyed: Iterable[tuple[Any, Any]]) -> list[list[Any]]:
    """The groups of several observers that are linked by their keys."""
    group_of: dict[Any, list[Any]] = {}
    for key, observer in keyed:
        ours, theirs = group_of.setdefault(observer, [observer]), group_of.setdefault(key, [key])
        if ours is not theirs:
            ours += theirs
            group_of.update(dict.fromkeys(theirs, ours))
    groups = {
        id(group): [each for each in group if not isinstance(each, tuple)] for group in group_of.values()
    }
    return [each for each in groups.values() if len(each) > 1]


@contextmanager
def calibrated_as_one(graphs: Sequence[fx.GraphModule], feedback: Mapping[int, int]) -> Iterator[None]:
    """Gives all the prepared ``graphs`` the same scales, from the calibration that runs in this context.

    If the graphs differ in their operators, as unrolled loops do, only inputs, outputs and state do so.
    ``feedback`` has the positions of inputs, each with that of an output whose scale it must have.
    """
    is_alike = len({tuple((node.name, node.target) for node in each.graph.nodes) for each in graphs}) == 1
    linked = graphs if len(graphs) > 1 or feedback else ()
    for prepared in linked:  # An input or output must keep the scale that it gets here.
        for _, observer in list(_observers(prepared, False, feedback)):
            remove_gauges(prepared, observer)
    groups = _merged(each for prepared in linked for each in _observers(prepared, is_alike, feedback))
    leaders = [copy.deepcopy(members[0]) for members in groups]
    pairs = [(leader, each) for leader, members in zip(leaders, groups, strict=True) for each in members]
    hooks = [each.register_forward_pre_hook(functools.partial(_show, leader)) for leader, each in pairs]
    yield
    for hook in hooks:
        hook.remove()
    for leader, each in pairs:
        each.load_state_dict(leader.state_dict())


def _show(leader: Any, _: Any, inputs: tuple[Any, ...]) -> None:
    leader(*inputs)
