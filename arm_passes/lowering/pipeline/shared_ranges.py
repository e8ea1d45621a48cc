"""Gives a small tensor its own range back, where sharing one with a large tensor would ruin it for others.

A ``cat``, ``where``, ``pad`` or comparison needs one range for all its tensors, and torchao extends that to
every other reader of them. So ``cat([x * 1000, x])`` would round ``x`` to 0 before it is multiplied. Only
calibration tells which tensors are small, so each gets a gauge, and ``convert_pt2e`` parts the ranges.
Tensors of like size keep the one range, and need no rescaling.
"""

import operator
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import DerivedObserverOrFakeQuantize, MinMaxObserver
from torchao.quantization.pt2e.quantizer import SharedQuantizationSpec
from torchao.quantization.pt2e.quantizer.quantizer import Q_ANNOTATION_KEY

from arm_passes.lowering.pipeline.calibration import at_convert
from arm_passes.passes.base.kinds import MOVES, PICKS, SPLITS
from arm_passes.passes.base.known_values import state_of
from arm_passes.passes.base.nodes import first_input, operator_of
from arm_passes.symbolic.canonical import is_size_node

_FEWEST_STEPS = 64  # A tensor that spans fewer steps than this, and under a quarter of the range, is small.


class _Gauge(MinMaxObserver):
    """The extremes of one tensor among those that share an observer."""


class _Tie(NamedTuple):
    """An operator whose tensors must have one range, and the observer calls that stand for them."""

    node: Node
    operands: list[Node]
    results: list[Node]


def _module_of(node: Any) -> Any:
    return node.graph.owning_module.get_submodule(node.target) if node.op == "call_module" else None


def _gauges_of(call: Node) -> list[Node]:
    return [each for each in call.users if isinstance(_module_of(each), _Gauge)]


def _readers(call: Node) -> list[Node]:
    return [each for each in call.users if each.op != "call_module" and not is_size_node(each)]


def _groups(model: GraphModule) -> dict[Any, list[Node]]:
    """The calls of each observer that has one range for whole tensors."""
    groups = defaultdict(list)
    for call in model.graph.find_nodes(op="call_module"):
        observer = _module_of(call)
        if hasattr(observer, "min_val") and not observer.min_val.dim() and not isinstance(observer, _Gauge):
            groups[observer].append(call)
    return groups


def _shares(node: Node) -> bool:
    annotation = node.meta.get(Q_ANNOTATION_KEY)
    specs = [annotation.output_qspec, *annotation.input_qspec_map.values()] if annotation else []
    return any(isinstance(each, SharedQuantizationSpec) for each in specs)


def _ties(calls: list[Node]) -> list[_Tie]:
    """In the order of the graph."""
    ties, members = [], set(calls)
    for node in sorted({each for call in calls for each in _readers(call)}):
        values = [node, *(each for each in node.users if each.target is operator.getitem)]
        if any(map(_shares, values)):
            results = [each for value in values for each in value.users if each in members]
            ties.append(_Tie(node, [each for each in node.all_input_nodes if each in members], results))
    return ties


def _span(observers: Iterable[Any]) -> float:
    """The width of a range that holds theirs, and 0. It is infinite if one has seen nothing."""
    ends = torch.stack([end for each in observers for end in (each.min_val, each.max_val)])
    return float(ends.max().clamp(min=0) - ends.min().clamp(max=0))


def _small_parts(shared: Any, gauges: dict[Node, Any], ties: list[_Tie]) -> list[list[Node]]:
    """The sets of small tensors that are tied to each other, and that no large tensor leads to."""
    levels = shared.quant_max - shared.quant_min
    limit = _span([shared]) * min(_FEWEST_STEPS / levels, 1 / 4)
    parts = {call: [call] for call, gauge in gauges.items() if _span([gauge]) < limit}
    for tie in ties:
        if not all(each in parts for each in tie.operands + tie.results):
            for each in tie.results:
                parts.pop(each, None)
            continue
        joined = list({call: None for each in tie.operands + tie.results for call in parts[each]})
        parts |= dict.fromkeys(joined, joined)
    return list({id(each): each for each in parts.values()}.values())


def _own_observers(shared: Any, gauges: dict[Node, Any], ties: list[_Tie]) -> dict[Node, _Gauge]:
    """For each tensor and each tie that gains by leaving ``shared``, the observer that it gets instead."""
    found: dict[Node, _Gauge] = {}
    sharing = {tie.node for tie in ties}
    for part in _small_parts(shared, gauges, ties):
        members = {call: gauges[call] for call in part}
        inner = [tie for tie in ties if all(each in members for each in tie.operands + tie.results)]
        is_read = any(each not in sharing for call in part for each in _readers(call))
        if _span(members.values()) and (is_read or any(not tie.results for tie in inner)):
            whole = max(members.values(), key=lambda each: _span([each]))
            for each in members.values():
                whole(torch.stack([each.min_val, each.max_val]))
            found |= dict.fromkeys([*part, *(tie.node for tie in inner)], whole)
            found |= _own_observers(whole, members, inner)
    return found


def _rescale_bias(reader: Node, shared: Any, own: _Gauge) -> None:
    for derived in map(_module_of, reader.all_input_nodes):
        if isinstance(derived, DerivedObserverOrFakeQuantize):
            derived.obs_or_fqs = [own if each is shared else each for each in derived.obs_or_fqs]


def _part_ranges(dropped: str, model: GraphModule) -> None:
    """torchao has listed its nodes and modules by now, so those of the gauges serve for the new ranges."""
    names = {_module_of(each): each.target for each in model.graph.find_nodes(op="call_module")}
    for shared, calls in _groups(model).items():
        spare = {call: nodes for call in calls if (nodes := _gauges_of(call))}
        if not spare:
            continue
        ties = _ties(calls)
        own = _own_observers(shared, {call: _module_of(nodes[0]) for call, nodes in spare.items()}, ties)
        for call in filter(own.__contains__, calls):
            call.target = names[own[call]]
            for reader in _readers(call):
                _rescale_bias(reader, shared, own[call])
        for tie in ties:
            for call in (each for each in tie.operands if own.get(each) is not own.get(tie.node)):
                rescaled = spare[call].pop()
                rescaled.target = names[own.get(tie.node, shared)]
                tie.node.replace_input_with(call, rescaled)
        for node in (each for nodes in spare.values() for each in nodes):
            node.target = dropped


def add_gauges(model: GraphModule) -> None:
    """For a model that has just got its observers. State keeps its range: it must hold later calls' too."""
    state, has_gauges = state_of(model), False
    for shared, calls in _groups(model).items():
        ties = _ties(calls)
        can_widen = any(operator_of(tie.node) not in MOVES | SPLITS | PICKS for tie in ties)
        if not can_widen or shared.is_dynamic or any(first_input(each).target in state for each in calls):
            continue
        has_gauges = True
        format_ = {key: getattr(shared, key) for key in ("dtype", "qscheme", "quant_min", "quant_max")}
        uses = Counter(each for tie in ties for each in tie.operands)
        for call in calls:
            model.add_module(name := f"{call.target}_gauge", _Gauge(**format_, eps=float(shared.eps)))
            with model.graph.inserting_after(call):
                for _ in range(uses[call] or 1):  # Each tie may need a node that rescales for it.
                    model.graph.call_module(name, (call,))
    if has_gauges:
        at_convert(model, "ranges", partial(_part_ranges, at_convert(model, "gauges", id)), first=True)


def remove_gauges(model: GraphModule, shared: Any) -> None:
    """Has all the tensors that the observer ``shared`` sees keep its range."""
    for node in (each for call in _groups(model).get(shared, ()) for each in _gauges_of(call)):
        model.graph.erase_node(node)
    model.recompile()
