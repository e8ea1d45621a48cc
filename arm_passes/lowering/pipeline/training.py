"""What ``prepare_qat_pt2e`` and ``convert_pt2e`` leave undone after the passes of ``passes/training``.

Preparing puts the recipes back, unobserved, so that every parameter learns. Converting drops the corrections
of the batch norms, and makes the computed parameters constants again.
"""

from collections import defaultdict
from operator import attrgetter
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import MovingAverageMinMaxObserver

from arm_passes.lowering.pipeline.calibration import at_convert
from arm_passes.passes.base.known_values import KnownValues
from arm_passes.passes.base.nodes import aten, operands, operator_of
from arm_passes.passes.training.recipes import BOOKMARK, CORRECTION, RECIPE, as_constant, inline, recipe_for
from arm_passes.symbolic.raw import graph_modules
from arm_passes.upstream.seams import after_prepare, hook_modes

_COMPUTED, _CORRECTED = "arm_passes_computed", "arm_passes_corrected"  # Keys of a node's meta.
_DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")


def remove_bookmarks(model: GraphModule) -> None:
    """For the annotators, which look for a layer and its activation. No retrace follows them."""
    for node in model.graph.find_nodes(op="call_function", target=BOOKMARK):
        result, source = node.args[0], node.args[1]
        result.meta[CORRECTION] = node.meta[CORRECTION], source
        node.replace_all_uses_with(result)
        model.graph.erase_node(node)
    model.recompile()


def _put_recipes_back(model: GraphModule) -> None:
    """In a prepared model. What is added here is not observed, and so is computed in float."""
    # Backwards, so that a correction whose source is the result of another one gets the corrected value.
    for node in reversed([each for each in model.graph.nodes if CORRECTION in each.meta]):
        (recipe, source), readers = node.meta.pop(CORRECTION), list(node.users)
        with model.graph.inserting_before(node.next):
            corrected = model.graph.call_function(aten.add.Tensor, (node, inline(model, recipe, source)))
        corrected.meta[_CORRECTED] = True
        for reader in readers:
            reader.replace_input_with(node, corrected)
    for node in model.graph.find_nodes(op="get_attr"):
        if recipe := getattr(attrgetter(node.target)(model), RECIPE, None):
            with model.graph.inserting_before(node):
                computed = inline(model, recipe)
            computed.meta = {**node.meta, _COMPUTED: True}
            node.replace_all_uses_with(computed)
            model.graph.erase_node(node)
    for name, value in list(model.named_parameters(recurse=False, remove_duplicate=False)):
        if hasattr(value, RECIPE):
            delattr(model, name)
    model.recompile()


def _widen_range(fake_quantize: Any, args: tuple[torch.Tensor]) -> None:
    observer = fake_quantize.activation_post_process
    if fake_quantize.observer_enabled[0] and args[0].numel():
        least, most = args[0].detach().aminmax()
        observer.min_val.clamp_(max=least)
        observer.max_val.clamp_(min=most)


def _keep_ranges_wide(model: GraphModule) -> None:
    """Where a moving average of ranges would clip for good, has it widen at once and narrow slowly.

    A parameter outgrows the average, and then gets no gradient. And tensors that share one range, as the
    parts of a ``cat`` do, would get the mean of their ranges.
    """
    known, observed = KnownValues(model), defaultdict[Any, list[Node]](list)
    for node in model.graph.nodes:
        if node.op == "call_module":
            observed[model.get_submodule(node.target)] += node.all_input_nodes
    for module, tensors in observed.items():
        is_average = type(getattr(module, "activation_post_process", None)) is MovingAverageMinMaxObserver
        if is_average and (len(tensors) > 1 or tensors[0] in known):
            module.register_forward_pre_hook(_widen_range)


def _set_operand(node: Node, name: str, value: Any) -> None:
    position = list(operands(node)).index(name)
    if position < len(node.args):
        node.update_arg(position, value)
    else:
        node.update_kwarg(name, value)


def _set_mode(model: GraphModule, training: bool) -> None:
    """Switches dropouts and batch norms, and keeps their other arguments, which torchao would reset."""
    for module in graph_modules(model):
        for node in module.graph.nodes:
            if operator_of(node) in _DROPOUTS:
                _set_operand(node, "train", training)
            elif node.target is aten.batch_norm.default and operands(node)["running_mean"]:
                _set_operand(node, "training", training)
        module.recompile()


def _finish(model: GraphModule) -> None:
    """Leaves the graph for inference, with the values that training has reached."""
    for node in list(model.graph.nodes):
        if node.meta.pop(_CORRECTED, False):
            node.replace_all_uses_with(node.args[0])
        elif node.meta.pop(_COMPUTED, False):
            as_constant(model, node, recipe_for(model, node))
    _set_mode(model, training=False)
    model.graph.eliminate_dead_code()


def _after_prepare(model: GraphModule) -> None:
    _keep_ranges_wide(model)
    _put_recipes_back(model)


def prepare_training(model: GraphModule) -> None:
    """Has torchao call the steps above on ``model``, which is annotated and about to get its observers."""
    hook_modes(at_convert(model, "training", _finish), _set_mode)
    after_prepare(model, _after_prepare)
