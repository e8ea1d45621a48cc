"""For training: ``batch_norm(layer(x, w, b))`` -> ``layer(x, w * scale, b * scale + shift)``, and any other
``batch_norm(z)`` -> ``z * scale + shift``, with stand-ins for what is computed from the parameters

A bookmark after it holds the correction ``batch_norm(z) - (z * scale + shift)``, for the norm's input ``z``
in float. Adding that applies the batch's statistics and updates the running ones. In eval mode it is zero.

torchao divides ``scale`` out again, which fails where it is zero. It also resets the norm's ``eps`` and mode,
and leaves the bias of the fold in float. A norm without constant running statistics stays as it is.
"""

from typing import Any

from torch.fx import GraphModule, Node, Proxy

from arm_passes.passes.base.known_values import KnownValues
from arm_passes.passes.base.layers import is_foldable, is_layer, scaled_weight
from arm_passes.passes.base.nodes import aten, operands, shape_of
from arm_passes.passes.base.rewrite import Builder, GraphPass
from arm_passes.passes.training.recipes import BOOKMARK, CORRECTION, recipe_for, stand_in


def _fold(model: GraphModule, norm: Node, known: KnownValues, fake_mode: Any) -> None:
    """Replaces ``norm`` by its form for inference, and a bookmark that has the correction."""
    named, build = operands(norm), Builder(norm, fake_mode, aten)
    z, channels = named["input"], [-1] + [1] * (len(shape_of(norm)) - 2)
    layer = z if is_layer(z) and is_foldable(z, known) else None

    def value_of(operand: Node | None, default: int = 0) -> Any:
        return default if operand is None else Proxy(operand)

    def constant(value: Proxy) -> Node:
        return stand_in(model, value.node, fake_mode)

    with model.graph.inserting_before(norm):
        scale = (value_of(named["running_var"]) + named["eps"]).rsqrt() * value_of(named["weight"], 1)
        shift = -value_of(named["running_mean"]) * scale + value_of(named["bias"])
        for_inference = value_of(z) * scale.reshape(channels) + shift.reshape(channels)
    with model.graph.inserting_after(norm):
        difference = (value_of(norm) - for_inference).node
    source = operands(layer)["input"] if layer else z
    correction = recipe_for(model, difference, [source])
    model.graph.erase_node(difference)

    with model.graph.inserting_before(norm):
        if layer:
            weight, bias = (value_of(operands(layer)[name]) for name in ("weight", "bias"))
            folded = constant(scaled_weight(layer, weight, scale)), constant(scale * bias + shift)
            options = {name: each for name, each in layer.kwargs.items() if name not in ("weight", "bias")}
            result = model.graph.call_function(layer.target, (source, *folded, *layer.args[3:]), options)
            result.meta = dict(layer.meta)
        else:
            product = build(aten.mul.Tensor, z, constant(scale.reshape(1, *channels)))
            result = build(aten.add.Tensor, product, constant(shift.reshape(1, *channels)))
        bookmark = model.graph.call_function(BOOKMARK, (result, source))
    bookmark.meta = {"val": norm.meta["val"], CORRECTION: correction}
    norm.replace_all_uses_with(bookmark)
    model.graph.erase_node(norm)


def _norms(module: GraphModule) -> list[Node]:
    return module.graph.find_nodes(op="call_function", target=aten.batch_norm.default)


class FoldNormsForTrainingPass(GraphPass):
    """Gives each batch norm its form for inference, in a way that training can undo."""

    def is_due(self, module: GraphModule) -> bool:
        return bool(_norms(module))

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        known = KnownValues(module)
        for norm in _norms(module):
            named = operands(norm)
            parts = [named[name] for name in ("running_mean", "running_var", "weight", "bias")]
            if named["running_mean"] and all(each in known for each in parts if each):
                _fold(module, norm, known, fake_mode)
            else:  # torchao would fuse it with a convolution that it reads directly.
                copy = Builder(norm, fake_mode, aten)(aten.clone.default, named["input"])
                norm.replace_input_with(named["input"], copy)
        return True
