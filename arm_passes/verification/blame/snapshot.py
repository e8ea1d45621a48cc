"""A graph as it stood between two passes, kept safe from the passes that follow."""

import copy
import operator
from collections.abc import Collection
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from arm_passes.model.graphs import operator_name


class Snapshot:
    """A copy of the nodes, which shares the weights.

    ``constants`` holds the value of each placeholder and attribute that is no input, by node name.
    ``passes`` names the passes that have run, since some change what an operator's arguments mean.
    """

    def __init__(
        self, module: fx.GraphModule, program: ExportedProgram | None = None, passes: Collection[str] = ()
    ) -> None:
        self.passes = frozenset(passes)
        self.graph = fx.Graph()
        self.constants: dict[str, Any] = {}
        copies: dict[fx.Node, fx.Node] = {}
        for node in module.graph.nodes:
            # Arguments are set afterwards: create_node would warn of the raw SymInts being reported.
            twin = copies[node] = self.graph.create_node(node.op, node.target, name=node.name)
            twin.name = node.name
            twin.meta = {
                key: copy.copy(each) if "qparams" in key else each for key, each in node.meta.items()
            }
            if node.op in ("get_attr", "call_module"):
                value = operator.attrgetter(node.target)(module)
                nested = isinstance(value, fx.GraphModule)
                self.constants[node.name] = Snapshot(value, passes=passes) if nested else value
        for node, twin in copies.items():
            twin.args, twin.kwargs = fx.map_arg((node.args, node.kwargs), lambda each: copies.get(each, each))

        self.hidden_outputs: set[int] = set()
        if program is not None:
            state = {**program.constants, **program.state_dict}
            signature = program.graph_signature
            for spec in signature.input_specs:
                if spec.kind != InputKind.USER_INPUT:
                    self.constants[spec.arg.name] = state.get(str(spec.target))
            kinds = enumerate(spec.kind for spec in signature.output_specs)
            self.hidden_outputs = {index for index, kind in kinds if kind != OutputKind.USER_OUTPUT}

    @property
    def inputs(self) -> list[fx.Node]:
        return [node for node in self.graph.find_nodes(op="placeholder") if node.name not in self.constants]

    @property
    def outputs(self) -> list[Any]:
        returned = self.graph.output_node().args[0]
        flat = returned if isinstance(returned, (list, tuple)) else [returned]
        return [each for index, each in enumerate(flat) if index not in self.hidden_outputs]

    def __str__(self) -> str:
        """One node a line. A raw SymInt shows as a bare ``s27``, where a node has a ``%``."""
        lines = []
        for node in self.graph.nodes:
            value = node.meta.get("val")
            kind = f": {str(value.dtype)[6:]}{list(value.shape)}" if isinstance(value, torch.Tensor) else ""
            args, kwargs = fx.map_arg((node.args, node.kwargs), lambda each: _Verbatim(f"%{each.name}"))
            arguments = [*map(repr, args), *(f"{key}={each!r}" for key, each in kwargs.items())]
            lines.append(f"%{node.name}{kind} = {operator_name(node)}({', '.join(arguments)})\n")
        nested = (f"\n{name}:\n{each}" for name, each in self.constants.items() if isinstance(each, Snapshot))
        return "".join((*lines, *nested))


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)
