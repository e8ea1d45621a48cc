"""Executes a ``.pte`` in a worker process, since the runtime aborts on some files."""

import copy
from collections.abc import Sequence
from typing import Any

from executorch.runtime import Runtime

from arm_passes.running.runtime.backends import Call, host_backends
from arm_passes.running.runtime.methods import LoadedMethods


def kernels() -> set[str]:
    return Runtime.get().operator_registry.operator_names


def has_vgf() -> bool:
    registry = Runtime.get().backend_registry
    is_built_in = "VgfBackend" in registry.registered_backend_names
    if is_built_in and not registry.is_available("VgfBackend"):
        raise RuntimeError("the VGF backend does not start")
    return is_built_in


def run(pte: bytes, share_state: bool, calls: Sequence[tuple[str, list[Any]]]) -> list[list[Any]]:
    """The outputs of a new instance of the program, for each method's name and inputs in turn."""
    methods = LoadedMethods(pte, share_state)
    return [copy.deepcopy(methods.execute(*each)) for each in calls]


def run_watched(*arguments: Any) -> tuple[list[list[Any]], list[Call]]:
    """``run``, and each call of a delegate on the way."""
    seen: list[Call] = []
    host_backends().on_call = seen.append
    try:
        return run(*arguments), seen
    finally:
        host_backends().on_call = None
