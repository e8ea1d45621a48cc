"""The tensors that are known before quantization: weights, and whatever is computed from them alone."""

import operator

import torch
from torch.fx import GraphModule, Node, map_arg

from arm_passes.passes.rewrite import is_tensor, operator_of
from arm_passes.passes.writes import state_of
from arm_passes.upstream.torch_private import real_tensors, schema_of


def _is_pure(node: Node) -> bool:
    if not operator_of(node):
        return node.target is operator.getitem
    is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return not is_random and not schema_of(node.target).is_mutable


class KnownValues:
    """Evaluates nodes of a graph on which ``RemoveWritesPass`` has run. An updated buffer is not known."""

    def __init__(self, graph_module: GraphModule) -> None:
        self._module, self._known, state = graph_module, set[Node](), state_of(graph_module)
        for node in graph_module.graph.nodes:
            if node.op == "get_attr":
                is_known = is_tensor(node) and node.target not in state
            else:
                is_known = _is_pure(node) and self._known.issuperset(node.all_input_nodes)
            if is_known:
                self._known.add(node)

    def __contains__(self, node: object) -> bool:
        return node in self._known

    def add(self, attribute: Node) -> None:
        """Makes a new ``get_attr`` node known."""
        self._known.add(attribute)

    def __getitem__(self, node: Node) -> torch.Tensor:
        if node.op == "get_attr":
            return operator.attrgetter(str(node.target))(self._module)
        args, kwargs = map_arg((node.args, node.kwargs), self.__getitem__)
        with real_tensors(), torch.no_grad():
            return node.target(*args, **kwargs)  # type: ignore[operator]
