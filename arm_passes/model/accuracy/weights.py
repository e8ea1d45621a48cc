"""Makes up for the rounding of each layer's weights, with what calibration saw of the layer's input.

Rounding ``W`` to ``Wq`` changes a result by ``(W - Wq) @ x``. The mean of that is added to the bias, and
``rounding.py`` makes the rest smaller. Equal weights stay equal, so that they can still be stored once.
"""

import hashlib
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torchao.quantization.pt2e import PerChannelMinMaxObserver, PlaceholderObserver

from arm_passes.model.accuracy.ranges import RangeObserver
from arm_passes.model.accuracy.rounding import LEVELS, compensated
from arm_passes.passes.accuracy.linears import LAYERS
from arm_passes.passes.base.kinds import CONVOLUTIONS
from arm_passes.passes.base.known_values import state_of
from arm_passes.passes.base.nodes import aten, first_input, operands, operator_of

_MOST_VALUES = 2**22  # That are kept of one layer's inputs.
_MOST_ROWS = 2**13
_LARGEST_BIAS = 2**30  # In steps. It is stored in int32.


@dataclass(frozen=True)
class _Window:
    """How a convolution reads its input. A linear has no axes to slide along."""

    kernel: Sequence[int] = ()
    stride: Sequence[int] = ()
    padding: Sequence[int] | str = ()
    dilation: Sequence[int] = ()

    def patches(self, x: torch.Tensor) -> torch.Tensor:
        """A view of ``x``: the axes of the result's positions, and then those of one filter."""
        rank = len(self.kernel)
        x = x[None]
        for at, size in enumerate(self.kernel):
            stride, dilation = self.stride[at % len(self.stride)], self.dilation[at % len(self.dilation)]
            span = (size - 1) * dilation + 1
            if isinstance(self.padding, str):
                total = span - 1 if self.padding == "same" else 0
            else:
                total = 2 * self.padding[at % len(self.padding)]
            x = torch.nn.functional.pad(x, [0, 0] * (rank - 1) + [total // 2, total - total // 2])
            x = x.unfold(-rank, span, stride)[..., ::dilation]
        return x.movedim(-2 * rank - 1, -rank - 1)


class _Recorder(PlaceholderObserver):
    """Keeps a random sample of the vectors that one layer multiplies its weights with."""

    _is_impure = True

    def __init__(self, window: _Window) -> None:
        super().__init__()
        self.window, self.generator = window, torch.Generator().manual_seed(0)
        self.rows: list[torch.Tensor] = []
        self.share = 1.0

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        patches = self.window.patches(x.detach())
        positions = patches.shape[: -len(self.window.kernel) - 1]
        most = max(min(_MOST_VALUES // max(patches.shape[len(positions) :].numel(), 1), _MOST_ROWS), 256)
        while sum(map(len, self.rows)) + positions.numel() * self.share > most:
            self.share *= 0.75
            self.rows = [each[self._drawn(each.shape[:1], 0.75)] for each in self.rows]
        rows = patches[self._drawn(positions, self.share)].flatten(1).float()
        self.rows.append(rows[rows.isfinite().all(1)])
        return x

    def _drawn(self, shape: torch.Size, share: float) -> torch.Tensor:
        return torch.rand(shape, generator=self.generator) < share


def _observer(module: fx.GraphModule, node: Any) -> Any:
    is_call = isinstance(node, fx.Node) and node.op == "call_module"
    return module.get_submodule(node.target) if is_call else None


class _Layer:
    """A linear or a convolution of a prepared model, whose operands each come from an observer."""

    def __init__(self, module: fx.GraphModule, node: fx.Node) -> None:
        self.module, self.node, self.calls = module, node, node.all_input_nodes
        self.groups = operands(node).get("groups", 1)
        self.input_observer, self.weight_observer, _ = (_observer(module, each) for each in self.calls)
        self.weight, self.bias = (
            operator.attrgetter(str(first_input(each).target))(module).detach() for each in self.calls[1:]
        )

    def make_room_for_bias(self) -> None:
        """A bias counts in the product of two steps, so a channel with tiny weights would overflow it."""
        unit, peaks = float(self.input_observer.calculate_qparams()[0]), self.weight_observer.max_val
        least = self.bias.float().abs() * (LEVELS / (unit * _LARGEST_BIAS))
        peaks.clamp_(min=least if least.shape == peaks.shape else least.max())

    def store(self, weight: torch.Tensor, bias: torch.Tensor, steps: torch.Tensor) -> None:
        """The old tensors are the user's own, so they are left as they are."""
        self.weight_observer.min_val, self.weight_observer.max_val = -LEVELS * steps, LEVELS * steps
        for call, value in zip(self.calls[1:], (weight, bias), strict=True):
            old = first_input(call)
            with self.module.graph.inserting_before(call):
                name = f"{call.name}_corrected"
                self.module.register_parameter(name, torch.nn.Parameter(value, requires_grad=False))
                new = self.module.graph.get_attr(name)
            new.meta = dict(old.meta)
            call.replace_input_with(old, new)
            if not old.users:
                self.module.graph.erase_node(old)


def _layers(module: fx.GraphModule) -> Iterator[_Layer]:
    """Those that are quantized, and have a constant weight and bias."""
    state = state_of(module)
    for node in list(module.graph.nodes):
        if operator_of(node) not in ("linear", *CONVOLUTIONS) or len(calls := node.all_input_nodes) != 3:
            continue
        if isinstance(_observer(module, calls[0]), RangeObserver) and all(
            _observer(module, call) is not None
            and len(call.users) == 1
            and first_input(call).op == "get_attr"
            and first_input(call).target not in state
            for call in calls[1:]
        ):
            yield _Layer(module, node)


def record_inputs(prepared: fx.GraphModule) -> None:
    """Has calibration record the input of each layer whose weights can be corrected."""
    for layer in _layers(prepared):
        node, named, window = layer.node, operands(layer.node), _Window()
        if node.target not in LAYERS or not isinstance(layer.weight_observer, PerChannelMinMaxObserver):
            continue
        if node.target is not aten.linear.default:
            window = _Window(layer.weight.shape[2:], named["stride"], named["padding"], named["dilation"])
        prepared.add_module(name := f"activation_post_process_{node.name}_inputs", _Recorder(window))
        with prepared.graph.inserting_before(node):
            prepared.graph.call_module(name, (first_input(node),))
    prepared.recompile()


def _correct(layers: Sequence[_Layer], rows: torch.Tensor) -> None:
    """``layers`` have equal weights, and ``rows`` is a sample of all their inputs."""
    first = layers[0]
    weight = first.weight.float().reshape(first.groups, len(first.weight) // first.groups, -1)
    steps = torch.stack([each.weight_observer.calculate_qparams()[0] for each in layers]).amax(0)
    inputs = rows.unflatten(1, (first.groups, -1)).transpose(0, 1)
    scale = steps.view(first.groups, -1, 1)
    rounded = compensated(weight / scale, inputs) * scale
    # The mean of very few samples is mostly chance, so it is drawn toward 0.
    shift = ((weight - rounded) @ (inputs.sum(1)[..., None] / (len(rows) + 1))).flatten()
    stored = rounded.reshape(first.weight.shape).to(first.weight.dtype).contiguous()
    for layer in layers:
        layer.store(stored, (layer.bias + shift).to(layer.bias.dtype), steps)


def correct_weights(graphs: Sequence[fx.GraphModule]) -> None:
    """Rounds the weights of the recorded layers of calibrated ``graphs``, and removes the recorders."""
    layers, rows = defaultdict[Any, list[_Layer]](list), defaultdict[Any, list[torch.Tensor]](list)
    for module in graphs:
        for layer in list(_layers(module)):
            layer.make_room_for_bias()
            if isinstance(recorder := _observer(module, call := layer.node.prev), _Recorder):
                digest = hashlib.sha256(layer.weight.float().contiguous().numpy().data).digest()
                layers[key := (digest, layer.weight.shape, layer.groups)].append(layer)
                rows[key] += recorder.rows
                module.graph.erase_node(call)
                delattr(module, str(call.target))
    for key, alike in layers.items():
        if sum(map(len, rows[key])) and alike[0].weight.isfinite().all():
            _correct(alike, torch.cat(rows.pop(key)))
    for module in graphs:
        module.recompile()
