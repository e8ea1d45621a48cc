"""Executes a ``.pte``, in a worker process whose environment selects Vulkan."""

import copy
from typing import Any

import executorch.kernels.quantized  # noqa: F401  Registers quantize and dequantize.
from executorch.runtime import Runtime


def answer(pte: str | None, method: str = "", calls: Any = ()) -> list[Any] | bool:
    """With no ``pte``, only says whether the runtime has the backend."""
    runtime = Runtime.get()
    if pte is not None:
        program = runtime.load_program(pte)  # Anew each time, so that a method with state starts afresh.
        loaded = program.load_method(method)
        return [copy.deepcopy(list(loaded.execute(inputs))) for inputs in calls]
    is_built_in = "VgfBackend" in runtime.backend_registry.registered_backend_names
    if is_built_in and not runtime.backend_registry.is_available("VgfBackend"):
        raise RuntimeError("the VGF backend does not start")
    return is_built_in
