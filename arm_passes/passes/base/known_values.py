"""The tensors that are known before quantization: weights, and whatever is computed from them alone."""

import itertools
import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg

from arm_passes.passes.base.builder import Builder
from arm_passes.passes.base.nodes import aten, is_tensor, operator_of
from arm_passes.upstream.torch_private import overload_of, real_tensors, schema_of


def is_pure(node: Node) -> bool:
    """Whether ``node`` always gives the same result for the same operands, and does nothing else."""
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
                is_known = is_pure(node) and self._known.issuperset(node.all_input_nodes)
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


def is_write(node: Node) -> bool:
    """Whether ``node`` changes its first argument, and returns it."""
    schema = schema_of(node.target)
    if not schema or not schema.is_mutable or not is_tensor(node) or not node.args:
        return False
    written = [each for each in schema.arguments if each.alias_info and each.alias_info.is_write]
    return [each.name for each in written] == [schema.arguments[0].name]


def state_of(graph_module: GraphModule) -> dict[str, torch.Tensor]:
    """The buffers that a graph writes to, by name, once ``RemoveWritesPass`` has run."""
    written = (node.args[0] for node in graph_module.graph.nodes if is_write(node))
    names = [str(each.target) for each in written if isinstance(each, Node) and each.op == "get_attr"]
    return {name: operator.attrgetter(name)(graph_module) for name in names}


def add_attribute(build: Builder, value: torch.Tensor, name: str) -> Node:
    """A ``get_attr`` node for a new parameter or buffer. A ``name`` that is taken gets a number."""
    module: Any = build.source.graph.owning_module
    path, _, stem = name.rpartition(".")
    owner, names = (
        module.get_submodule(path),
        (f"{stem}_{count}" if count else stem for count in itertools.count()),
    )
    leaf = next(each for each in names if not hasattr(owner, each))
    (owner.register_parameter if isinstance(value, torch.nn.Parameter) else owner.register_buffer)(
        leaf, value
    )
    with module.graph.inserting_before(build.source):
        node = module.graph.create_node("get_attr", f"{path}.{leaf}".lstrip("."))
    node.meta["val"] = build.fake_mode.from_tensor(value, static_shapes=True)
    return node


def out_of_place(target: Any) -> Any:
    """The operator that returns what ``target`` writes, if there is one."""
    name = target.overloadpacket.__name__
    packet = getattr(aten, f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_"), None)
    found = getattr(packet, overload_of(target), None)
    return None if found is target else found
