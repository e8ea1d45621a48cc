"""Workarounds for exir's partitioning protocol."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from executorch.exir.backend.backend_details import BackendDetails
from executorch.exir.backend.partitioner import PartitionResult
from torch._inductor.pattern_matcher import stable_topological_sort as stable_topological_sort
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from arm_passes.symbolic.declared import shape_env_of
from arm_passes.symbolic.ranges import example_value
from arm_passes.upstream.arm import RELEASE, TAG, imported

_CHANNELS_LAST = ((0, 2, 3, 1), (0, 1, 3, 4, 2), (0, 2, 3, 4, 1))
_BACKEND_API = "exir.backend.backend_api"
_create_partitions = imported(_BACKEND_API, "_create_partitions")
_duplicate_constants = imported(_BACKEND_API, "_maybe_duplicate_constant_nodes")
_updated_signature = imported("backends.arm._passes", "arm_pass_manager._get_updated_graph_signature")


def copy_sharing_weights(program: ExportedProgram) -> ExportedProgram:
    """A copy whose graph, signature and tables can be edited freely."""
    clone = copy.copy(program)
    clone._graph_module = copy.deepcopy(program.graph_module)
    clone._graph_signature = copy.deepcopy(program.graph_signature)
    clone._state_dict, clone._constants = dict(program.state_dict), dict(program.constants)
    return clone


def set_graph_module(program: ExportedProgram, graph_module: GraphModule) -> None:
    """Makes ``graph_module``, with the same inputs and outputs under any names, the program's."""
    program._graph_signature = _updated_signature(program.graph_signature, graph_module)
    program._graph_module = graph_module


def adopt(program: ExportedProgram, other: ExportedProgram) -> None:
    """Gives ``program`` the graph and weights of ``other``."""
    program.__dict__.update(other.__dict__)


def duplicate_constants(program: ExportedProgram, tags: dict[str, Any]) -> None:
    """Gives each partition its own copy of a constant that it shares."""
    batches: Iterable[Any] = [tags.keys()] if RELEASE >= (1, 6) else tags
    for batch in batches:
        _duplicate_constants(program, batch)


def extract_partitions(program: ExportedProgram, tags: dict[str, Any]) -> Iterator[ExportedProgram]:
    """Cuts a tagged program up as exir does, and yields each partition. ``program`` is unusable after."""
    if shape_env := shape_env_of(program.graph_module):
        # torch 2.13 leaves these behind after exir's own retraces, and then refuses the next one.
        shape_env.pending_fresh_unbacked_symbols.clear()
    duplicate_constants(program, tags)
    for calls in _create_partitions(program.graph_module, PartitionResult(program, tags), program).values():
        for call in calls:
            yield call.meta.pop("submodule_program")


def backend_named(backend_id: str) -> Any:
    """The backend class that exir finds under ``backend_id``."""
    return next(cls for cls in BackendDetails.__subclasses__() if cls.__name__ == backend_id)


def memory_order(example: torch.Tensor) -> tuple[int, ...]:
    """The order in which the device stores the dimensions of a tensor that was traced as ``example``."""
    sizes, strides = (
        [example_value(each) for each in values] for values in (example.shape, example.stride())
    )
    with unset_fake_temporarily():
        order = torch.empty_strided(sizes, strides, device="meta").dim_order()
    return order if order in _CHANNELS_LAST else tuple(range(example.dim()))


def drop_unused_constants(program: ExportedProgram) -> None:
    """Removes the constants that no node reads, because Arm's serializer would store them all the same."""
    program.graph.eliminate_dead_code()
    specs = program.graph_signature.input_specs
    for node, spec in list(zip(program.graph.find_nodes(op="placeholder"), specs, strict=True)):
        if spec.target is not None and not node.users:
            program.graph.erase_node(node)
            specs.remove(spec)
    program.graph_module.recompile()


def _state_of(program: ExportedProgram) -> list[Node]:
    signature = program.graph_signature
    buffers, updated = signature.inputs_to_buffers, set(signature.buffers_to_mutate.values())
    return [node for node in program.graph.find_nodes(op="placeholder") if buffers.get(node.name) in updated]


def keep_initial_state(program: ExportedProgram) -> None:
    """Has ``to_executorch()`` store the initial value of each buffer that ``program`` updates."""
    for node in _state_of(program):
        node.meta["et_init_buffer"] = True


def tag_constants(program: ExportedProgram) -> None:
    """Gives each constant to a delegate that reads it. executorch 1.4 would give it updated buffers too."""
    imported("exir.backend.utils", "tag_constant_data")(program)
    for node in _state_of(program):
        node.meta.pop(TAG, None)


def to_edge_for(partitioner: Any, program: ExportedProgram, config: Any) -> ExportedProgram:
    """The first half of ``to_edge_transform_and_lower``: what it would go on to partition."""
    decompose = imported("exir.program._program", "_gen_edge_manager_for_partitioners")
    return decompose(
        {"forward": [partitioner]}, {"forward": program}, copy.copy(config), None
    ).exported_program()


def set_static(program: ExportedProgram) -> None:
    program._range_constraints, program._example_inputs = {}, None


def replace_buffer(
    program: ExportedProgram, name: str, convert: Callable[[torch.Tensor], torch.Tensor]
) -> None:
    """Converts a buffer's initial value, in tables of the program's own."""
    program._state_dict, program._constants = dict(program.state_dict), dict(program.constants)
    table: Any = program._state_dict if name in program._state_dict else program._constants
    table[name] = convert(table[name].detach())
