"""Keeps calibration out of the buffers that a model updates.

``torch.export`` shares them with the user's module, and the converted model would start from whatever the
last calibration sample left there.
"""

import operator

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import PlaceholderObserver

from arm_passes.passes.writes import state_of

_KEEPER = "activation_post_process_initial_state"


def _replace(model: GraphModule, name: str, value: torch.Tensor) -> None:
    path, _, leaf = name.rpartition(".")
    owner = model.get_submodule(path)
    delattr(owner, leaf)
    owner.register_buffer(leaf, value.detach().clone())


class _InitialState(PlaceholderObserver):
    """``convert_pt2e`` has one hook: it calls ``convert`` on each observer that has such a method."""

    _is_impure = True

    def __init__(self, state: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.state = {name: value.detach().clone() for name, value in state.items()}

    def convert(self, model: GraphModule, node: Node) -> None:
        for name, value in self.state.items():
            operator.attrgetter(name)(model).copy_(value)
        model.graph.erase_node(node)


def keep_initial_state(model: GraphModule) -> None:
    """Gives ``model`` buffers of its own, which ``convert_pt2e`` will set back to their present values."""
    if not (state := state_of(model)) or hasattr(model, _KEEPER):
        return
    model.add_module(_KEEPER, _InitialState(state))
    for name, value in state.items():
        _replace(model, name, value)
    buffer = next(node for node in model.graph.find_nodes(op="get_attr") if node.target in state)
    with model.graph.inserting_before(model.graph.output_node()):
        model.graph.call_module(_KEEPER, (buffer,))
    model.recompile()
