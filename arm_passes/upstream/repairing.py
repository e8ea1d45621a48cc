"""Where exir runs the user's own edge passes, for a method that one of our partitioners will lower."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache, wraps
from typing import Any

from arm_passes.symbolic.user_passes import Repairs
from arm_passes.upstream.arm import imported
from arm_passes.upstream.tracing.caches import collecting_rarely


@cache
def repair_before(partitioner_class: type[Any]) -> None:
    """From now on, raw SymInts are repaired in each method that such a partitioner is to lower."""
    module, manager_class = imported("exir.program", "_program"), imported("exir", "EdgeProgramManager")
    stock_to_edge = imported("exir.program._program", "_gen_edge_manager_for_partitioners")
    stock_transform, stock_to_backend = (
        manager_class.transform,
        imported("exir.program._program", "to_backend"),
    )

    def is_ours(*partitioners: Any) -> bool:
        return any(isinstance(each, partitioner_class) for each in partitioners)

    @wraps(stock_to_edge)
    def to_edge(partitioner: dict[str, list[Any]], *args: Any, **kwargs: Any) -> Any:
        """The first step of ``to_edge_transform_and_lower``, and the only one that sees all partitioners."""
        has_ours = any(is_ours(*each) for each in partitioner.values())
        with collecting_rarely() if has_ours else nullcontext():
            manager = stock_to_edge(partitioner, *args, **kwargs)
        manager._arm_passes_methods = [
            name for name in manager.methods if is_ours(*partitioner.get(name, ()))
        ]
        return manager

    @wraps(stock_transform)
    def transform(manager: Any, passes: Any, *args: Any, **kwargs: Any) -> Any:
        ours, repairs = getattr(manager, "_arm_passes_methods", ()), Repairs()
        if ours and isinstance(passes, Sequence):
            passes = dict.fromkeys(manager.methods, passes)
        if ours and isinstance(passes, dict):
            passes = {
                name: repairs.after_each(each) if name in ours else each for name, each in passes.items()
            }
        result = stock_transform(manager, passes, *args, **kwargs)
        for name in ours:  # A pass manager runs as a whole.
            repairs.repair(result.exported_program(name).graph_module)
        repairs.warn()
        return result

    @wraps(stock_to_backend)
    def to_backend(methods: Any, *args: Any, **kwargs: Any) -> Any:
        """After ``to_edge(...).transform(...)``, which cannot know the partitioner.

        Not the manager's method: ``edge.to_backend(Partitioner(...))`` looks that up before it is wrapped.
        """
        repairs = Repairs()
        for name, partitioner in getattr(methods, "method_to_partitioner", {}).items():
            if is_ours(partitioner) and name in methods.method_to_edge_program:
                repairs.repair(methods.method_to_edge_program[name].graph_module)
        repairs.warn()
        return stock_to_backend(methods, *args, **kwargs)

    module._gen_edge_manager_for_partitioners, module.to_backend = to_edge, to_backend
    manager_class.transform = transform
