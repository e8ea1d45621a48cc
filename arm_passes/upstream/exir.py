"""Workarounds for exir's partitioning protocol."""

import copy
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from executorch.exir.backend.backend_details import BackendDetails
from executorch.exir.backend.partitioner import PartitionResult
from torch.export import ExportedProgram
from torch.fx import GraphModule

from arm_passes.symbolic.ranges import shape_env_of
from arm_passes.upstream.arm import RELEASE, take

_BACKEND_API = "exir.backend.backend_api"
_create_partitions = take(_BACKEND_API, "_create_partitions")
_duplicate_constants = take(_BACKEND_API, "_maybe_duplicate_constant_nodes")
_updated_signature = take("backends.arm._passes", "arm_pass_manager._get_updated_graph_signature")


class DeferredTags(dict[str, Any]):
    """``partition_tags`` that are settled when exir comes to lower them.

    exir forbids graph edits inside ``partition()``, and hands that method fake weights. By the time it
    iterates over the tags, it has compared the graphs and put the real weights back. Any other reader
    gets the tags as they stand.
    """

    def __init__(self, tags: dict[str, Any], settle: Callable[[], dict[str, Any]]) -> None:
        super().__init__(tags)
        self._settle: Callable[[], dict[str, Any]] | None = settle

    def _settle_for(self, reader: str) -> None:
        if self._settle is not None and reader == f"executorch.{_BACKEND_API}":
            settle, self._settle = self._settle, None
            tags = settle()
            self.clear()
            self.update(tags)

    def keys(self) -> Any:
        self._settle_for(sys._getframe(1).f_globals["__name__"])
        return super().keys()

    def items(self) -> Any:
        self._settle_for(sys._getframe(1).f_globals["__name__"])
        return super().items()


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


def extract_partitions(program: ExportedProgram, tags: dict[str, Any]) -> Iterator[ExportedProgram]:
    """Cuts a tagged program up as exir does, which spoils it, and yields each partition's program."""
    if shape_env := shape_env_of(program.graph_module):
        # torch 2.13 leaves these behind after exir's own retraces, and then refuses the next one.
        shape_env.pending_fresh_unbacked_symbols.clear()
    batches: Iterable[Any] = [tags.keys()] if RELEASE >= (1, 6) else tags
    for batch in batches:
        _duplicate_constants(program, batch)
    for calls in _create_partitions(program.graph_module, PartitionResult(program, tags), program).values():
        for call in calls:
            yield call.meta.pop("submodule_program")


def backend_named(backend_id: str) -> Any:
    """The backend class that exir finds under ``backend_id``."""
    return next(cls for cls in BackendDetails.__subclasses__() if cls.__name__ == backend_id)
