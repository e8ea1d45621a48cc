"""Constant tensors of a delegate's program, for passes that run after Arm has computed its constants."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from executorch.backends.transforms.utils import create_constant_placeholder
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node

from arm_passes.upstream.torch_private import real_tensors

LONGEST_TABLE = 2**20


def constant_data(program: ExportedProgram, node: Node, *, mutable_too: bool = False) -> Any:
    """The tensor behind a parameter, buffer or constant input; None for any other node.

    A buffer that the program updates counts only with ``mutable_too``, and gives its first value.
    """
    if node.op != "placeholder":
        return None
    signature = program.graph_signature
    spec = next((spec for spec in signature.input_specs if spec.arg.name == node.name), None)
    if spec is None or spec.target is None:
        return None
    if not mutable_too and spec.target in signature.buffers_to_mutate.values():
        return None
    return program.state_dict.get(spec.target, program.constants.get(spec.target))


def add_constant(
    program: ExportedProgram,
    name: str,
    compute: Callable[[], torch.Tensor],
    kind: InputKind = InputKind.BUFFER,
) -> Node:
    """A new constant input. ``compute`` runs on real tensors."""
    graph = program.graph
    # Given a name that is taken, ExecuTorch would hand back that other constant.
    taken = {node.name for node in graph.nodes} | set(program.state_dict)
    name = next(each for n in itertools.count() if (each := f"b_{name}_constant_{n}") not in taken)
    with real_tensors(), graph.inserting_before(next(iter(graph.nodes))):
        return create_constant_placeholder(program, graph, name, kind, compute().contiguous(), True)
