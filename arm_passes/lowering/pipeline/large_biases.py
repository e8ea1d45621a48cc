"""Coarsens a layer's weights where its bias would not fit in 32 bits.

A bias counts in the product of the input's step and the weight's. With small inputs and a nearly dead channel
that product is tiny, and ``convert_pt2e`` would clip the bias without a word.
"""

import operator
from typing import Any

import torch
from torch.fx import GraphModule
from torchao.quantization.pt2e import DerivedObserverOrFakeQuantize

from arm_passes.lowering.pipeline.calibration import at_convert
from arm_passes.passes.base.kinds import CONVOLUTIONS
from arm_passes.passes.base.nodes import operands, operator_of

# A quarter of int32: the products are added to the bias, and the input's observer may still clip its range.
_LARGEST_BIAS = 2**29


def _rough_step(observer: Any) -> float:
    """Without the search for the best clipping, which takes long."""
    width = float(observer.max_val.clamp(min=0) - observer.min_val.clamp(max=0))
    return max(width / (observer.quant_max - observer.quant_min), float(observer.eps))


def _make_room(model: GraphModule) -> None:
    for node in model.graph.find_nodes(op="get_attr"):
        calls = [model.get_submodule(each.target) for each in node.users if each.op == "call_module"]
        for derived in (each for each in calls if isinstance(each, DerivedObserverOrFakeQuantize)):
            observers: list[Any] = derived.obs_or_fqs
            if len(observers) != 2 or not all(hasattr(each, "min_val") for each in observers):
                continue
            activation, weight = observers
            if not weight.max_val.numel() or not activation.max_val.isfinite().all():  # Not calibrated
                continue
            bias = operator.attrgetter(node.target)(model).detach().abs().float()
            least = bias * (weight.quant_max / (_rough_step(activation) * _LARGEST_BIAS))
            least = least if least.shape == weight.max_val.shape else least.max()
            is_too_fine = least > torch.maximum(weight.max_val, -weight.min_val)
            weight.max_val.copy_(torch.where(is_too_fine, least, weight.max_val))


def keep_biases_whole(model: GraphModule) -> None:
    """Has ``convert_pt2e`` widen the ranges of such weights before it reads them."""
    layers = (node for node in model.graph.nodes if operator_of(node) in {"linear", *CONVOLUTIONS})
    if any(operands(node)["bias"] for node in layers):
        at_convert(model, "biases", _make_room, first=True)
