"""Buckets for a module that torch cannot export with a dynamic size, such as an LSTM: an export for each."""

import copy
import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx

from arm_passes.model.exported import Model, Source, export_model
from arm_passes.model.samples import resized
from arm_passes.model.shapes import Shapes
from arm_passes.upstream.torch_private import pytree


def stand_in(source: Source) -> Model:
    """A ``Model`` with the module's inputs and declared ranges but an empty graph; calls run the module."""
    assert isinstance(source.model, torch.nn.Module)
    empty = torch.nn.Module()
    empty.forward = functools.wraps(source.model.forward)(lambda *args, **kwargs: torch.zeros(()))
    return Model(export_model(dataclasses.replace(source, model=empty)).program, source.model)


def export_at(source: Source, whole: Model, shapes: Shapes) -> Model:
    return export_model(Source(source.model, *whole.arguments(resized(whole, whole.example, shapes))))


def _observers(prepared: fx.GraphModule, everywhere: bool) -> Iterator[tuple[Any, Any]]:
    """The observers of the inputs and outputs, or all if ``everywhere``, keyed alike in every export."""
    returned = pytree.tree_leaves(prepared.graph.output_node().args)
    for node in prepared.graph.nodes:
        observer = prepared.get_submodule(node.target) if node.op == "call_module" else None
        if hasattr(observer, "min_val") and (source := node.all_input_nodes[0]):
            if node in returned:
                yield returned.index(node), observer
            elif everywhere or source.op == "placeholder":
                yield source.name, observer


@contextmanager
def calibrated_as_one(graphs: Sequence[fx.GraphModule]) -> Iterator[None]:
    """Gives all the prepared ``graphs`` the same scales, from the calibration that runs in this context.

    If the graphs differ in their operators, as unrolled loops do, only inputs and outputs share scales.
    """
    is_alike = len({tuple((node.name, node.target) for node in each.graph.nodes) for each in graphs}) == 1
    groups = defaultdict(list)
    for prepared in graphs if len(graphs) > 1 else ():
        found = sorted(_observers(prepared, is_alike), key=lambda each: str(each[0]), reverse=True)
        for observer, key in {observer: key for key, observer in found}.items():
            groups[key].append(observer)
    leaders = {key: copy.deepcopy(members[0]) for key, members in groups.items()}
    hooks = [
        each.register_forward_pre_hook(functools.partial(_show, leaders[key]))
        for key, members in groups.items()
        for each in members
    ]
    yield
    for hook in hooks:
        hook.remove()
    for key, members in groups.items():
        for each in members:
            each.load_state_dict(leaders[key].state_dict())


def _show(leader: Any, _: Any, inputs: tuple[Any, ...]) -> None:
    leader(*inputs)
