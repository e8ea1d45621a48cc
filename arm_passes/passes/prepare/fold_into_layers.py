"""Before quantization: ``batch_norm(layer(x, w, b))`` or ``conv2d(x, w, b) * c``, with constant parameters
-> ``layer(x, w', b')``, with a weight and a bias that no other operator reads

torchao folds a norm even if the layer's result or weight has another reader, and crashes on a grouped
transposed convolution or a computed weight. Arm folds a factor into the user's own weight, in place.

A norm that cannot be folded gets a depthwise convolution of its own. Arm would round its variances to one
scale, and so lose each channel whose variance is small.
"""

import math
from collections import Counter
from typing import Any

import torch
from torch.fx import GraphModule, Node

from arm_passes.passes.base.known_values import KnownValues, add_attribute
from arm_passes.passes.base.layers import is_foldable, is_layer, scaled_weight
from arm_passes.passes.base.nodes import (
    aten,
    dtype_of,
    first_input,
    operands,
    operator_of,
    result_of,
    shape_of,
)
from arm_passes.passes.base.rewrite import Builder, GraphPass
from arm_passes.upstream.arm import DISALLOW_TFA
from arm_passes.upstream.torch_private import real_tensors

_NORMS = {"batch_norm", "_native_batch_norm_legit_no_training"}

# For each output channel, the layer's result y becomes (y - mean) * scale + shift.
Affine = tuple[Any, torch.Tensor, Any]


def _norm_as_affine(norm: Node, known: KnownValues) -> Affine | None:
    named = operands(norm)
    parts = [named[name] for name in ("running_mean", "running_var", "weight", "bias")]
    if named.get("training") or any(each is not None and each not in known for each in parts):
        return None
    mean, variance, weight, bias = (None if each is None else known[each] for each in parts)
    scale = torch.rsqrt(variance + named["eps"])
    return mean, scale if weight is None else weight * scale, 0 if bias is None else bias


def _factor_as_affine(product: Node, layer: Node, known: KnownValues) -> Affine | None:
    factor: Any = product.args[product.args[0] is layer]
    if layer.target is not aten.conv2d.default or product.meta.get(DISALLOW_TFA):
        return None
    if (isinstance(factor, Node) and factor not in known) or dtype_of(product) != dtype_of(layer):
        return None
    scale = torch.as_tensor(known[factor] if isinstance(factor, Node) else factor).to(dtype_of(layer))
    channels, shape = shape_of(layer)[1], (1,) * (4 - scale.dim()) + tuple(scale.shape)
    if shape not in ((1, 1, 1, 1), (1, channels, 1, 1)) or not scale.isfinite().all():
        return None
    return 0, scale.flatten().expand(channels), 0


class _Folder:
    def __init__(self, module: GraphModule, fake_mode: Any) -> None:
        self.module, self.fake_mode, self.known = module, fake_mode, KnownValues(module)
        self.attributes = Counter(each.target for each in module.graph.find_nodes(op="get_attr"))

    def visit(self, node: Node) -> None:
        is_norm, result, known = operator_of(node) in _NORMS, result_of(node), self.known
        layer: Any = next(filter(is_layer, node.args[: 1 if is_norm else 2]), None)
        can_fold, affine = bool(layer) and is_foldable(layer, known), None
        if result and (can_fold or (is_norm and not node.meta.get(DISALLOW_TFA))):
            with real_tensors():
                affine = _norm_as_affine(node, known) if is_norm else _factor_as_affine(node, layer, known)
        if result and affine:
            layer, replacement = (layer, layer) if can_fold else self._identity_before(node)
            self._fold(layer, *affine)
            result.replace_all_uses_with(replacement)
            for each in (*node.users, node):
                self.module.graph.erase_node(each)
        elif is_norm and layer:
            # Arm leaves a norm that reads a layer directly to torchao's fold, and so on the CPU.
            node.replace_input_with(layer, Builder(node, self.fake_mode, aten)(aten.clone.default, layer))

    def _identity_before(self, norm: Node) -> tuple[Node, Node]:
        """A depthwise convolution that copies the input of ``norm``, and the copy in that input's shape."""
        x, build = first_input(norm), Builder(norm, self.fake_mode, aten)
        batch, channels, *rest = shape = shape_of(x)
        with real_tensors():
            ones = torch.nn.Parameter(torch.ones(channels, 1, 1, 1, dtype=dtype_of(x)))
        self.known.add(weight := add_attribute(build, ones, "norm_weight"))
        self.attributes[weight.target] = 1
        if rest:
            image = build.view(x, [batch, channels, math.prod(rest[:-1]), rest[-1]])
        else:  # An NPU takes one image at a time, so the rows become the pixels of one.
            image = build.permute(build.view(x, [1, 1, batch, channels]), [0, 3, 1, 2])
        conv = build(aten.conv2d.default, image, weight, None, [1, 1], [0, 0], [1, 1], channels)
        copy = build.view(conv if rest else build.permute(conv, [0, 2, 3, 1]), shape)
        return conv, build.laid_out_like(copy, result_of(norm) or x)

    def _fold(self, layer: Node, mean: Any, scale: torch.Tensor, shift: Any) -> None:
        weight, bias = (operands(layer)[name] for name in ("weight", "bias"))
        with real_tensors():
            new_weight = scaled_weight(layer, self.known[weight], scale)
            new_bias = ((0 if bias is None else self.known[bias]) - mean) * scale + shift
        stem = str(weight.target) if weight.op == "get_attr" else f"{layer.name}_weight"
        has_bias = bias is not None or torch.is_tensor(mean)
        parameters = (
            self._parameter(layer, weight, stem, new_weight),
            self._parameter(layer, bias, f"{stem}_bias", new_bias) if has_bias else None,
        )
        layer.args = (layer.args[0], *parameters, *layer.args[3:])
        layer.kwargs = {name: value for name, value in layer.kwargs.items() if name not in ("weight", "bias")}

    def _parameter(self, layer: Node, old: Node | None, name: str, value: torch.Tensor) -> Node:
        """A node for ``value``. It replaces ``old``, under that name, if only ``layer`` reads that."""
        with real_tensors():
            parameter = torch.nn.Parameter(value.to(dtype_of(layer)))
            if old and old.op == "get_attr" and len(old.users) == 1 and self.attributes[old.target] == 1:
                path, _, leaf = str(old.target).rpartition(".")
                setattr(self.module.get_submodule(path), leaf, parameter)
                old.meta["val"] = self.fake_mode.from_tensor(parameter, static_shapes=True)
                return old
            node = add_attribute(Builder(layer, self.fake_mode), parameter, name)
        self.attributes[node.target] = 1
        self.known.add(node)
        return node


class FoldIntoLayersPass(GraphPass):
    """Folds each batch norm and constant factor that can be folded. Not for training."""

    def is_due(self, module: GraphModule) -> bool:
        return any(is_layer(each) or operator_of(each) in _NORMS for each in module.graph.nodes)

    def edit(self, module: GraphModule, fake_mode: Any) -> bool:
        folder = _Folder(module, fake_mode)
        for node in [each for each in module.graph.nodes if operator_of(each) in (*_NORMS, "mul")]:
            folder.visit(node)
        return True
