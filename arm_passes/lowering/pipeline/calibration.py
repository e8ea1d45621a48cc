"""Handles what ``prepare_pt2e`` and ``convert_pt2e`` do not: updated buffers, and branches of a ``cond``."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import PlaceholderObserver
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from arm_passes.passes.base.known_values import state_of
from arm_passes.passes.base.nodes import is_tensor
from arm_passes.symbolic.raw import graph_modules
from arm_passes.upstream.tracing.retrace import copy_of, with_generated_code


class _AtConvert(PlaceholderObserver):
    """``convert_pt2e`` has one hook: it calls ``convert`` on each observer that has such a method."""

    _is_impure = True

    def __init__(self, action: Callable[[GraphModule], object]) -> None:
        super().__init__()
        self.action = action

    def convert(self, model: GraphModule, node: Node) -> None:
        self.action(model)
        model.graph.erase_node(node)


def at_convert(
    model: GraphModule, name: str, action: Callable[[GraphModule], object], first: bool = False
) -> str:
    """Has ``convert_pt2e`` call ``action``, and returns the name of the submodule that sees to it.

    That happens after the observers have become q and dq, or with ``first`` before those of the operators do.
    """
    model.add_module(target := f"activation_post_process_{name}", _AtConvert(action))
    observed = next(filter(is_tensor, model.graph.nodes))
    later = (node for node in model.graph.nodes if node > observed and node.op != "placeholder")
    with model.graph.inserting_before(next(later) if first else model.graph.output_node()):
        model.graph.call_module(target, (observed,))
    model.recompile()
    return target


def _restore(state: dict[str, torch.Tensor], model: GraphModule) -> None:
    for name, value in state.items():
        operator.attrgetter(name)(model).detach_().copy_(value)


def rejoin_state(model: GraphModule) -> GraphModule:
    """Arm gives each reader of an attribute a name of its own. A buffer that is updated must keep one."""
    attributes = model.graph.find_nodes(op="get_attr")
    for tensor in state_of(model).values():
        first, *others = (node for node in attributes if operator.attrgetter(node.target)(model) is tensor)
        for node in others:
            node.replace_all_uses_with(first)
            model.graph.erase_node(node)
            model.recompile()
        attributes = [node for node in attributes if node not in others]
    return model


def keep_initial_state(model: GraphModule) -> None:
    """Gives ``model`` its own copy of each buffer that it updates, and has ``convert_pt2e`` reset those.

    ``torch.export`` shares them with the user's module, and the converted model would start from whatever the
    last calibration sample left there.
    """
    state = {name: value.detach().clone() for name, value in state_of(model).items()}
    for name, value in state.items():
        path, _, leaf = name.rpartition(".")
        delattr(model.get_submodule(path), leaf)
        model.get_submodule(path).register_buffer(leaf, value.clone())
    if state:
        at_convert(model, "state", partial(_restore, state))


def _delete_unless_used(branch: GraphModule, name: str) -> None:
    """``convert_pt2e`` deletes each module that the outermost graph does not name, inner branches too."""
    if not (
        isinstance(getattr(branch, name), GraphModule) and branch.graph.find_nodes(op="get_attr", target=name)
    ):
        torch.nn.Module.__delattr__(branch, name)


def _convert_branches(originals: dict[str, GraphModule], model: GraphModule) -> None:
    for name, original in originals.items():
        prepared: Any = model.get_submodule(name)
        least = [each.min_val for each in prepared.children() if hasattr(each, "min_val")]
        has_run = all(each.numel() and each.isfinite().all() for each in least)
        model.set_submodule(name, convert_pt2e(prepared) if has_run else original)
        for branch in graph_modules(model.get_submodule(name)):  # type: ignore[arg-type]
            type(branch).__delattr__ = _delete_unless_used  # type: ignore[assignment]


def prepare_branches(model: GraphModule, quantizer: Any) -> None:
    """Has each branch quantized with the model. One that calibration never takes stays in float."""
    conds = model.graph.find_nodes(op="call_function", target=torch.ops.higher_order.cond)
    originals: dict[str, Any] = {
        each.target: model.get_submodule(each.target) for c in conds for each in c.args[1:3]
    }
    for name, branch in originals.items():
        model.set_submodule(name, prepare_pt2e(with_generated_code(copy_of(branch)), quantizer))
    if originals:
        at_convert(model, "branches", partial(_convert_branches, originals))
