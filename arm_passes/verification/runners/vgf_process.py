"""Executes a ``.pte``, in a worker process whose environment selects Vulkan."""

import copy
from typing import Any

import executorch.kernels.quantized  # noqa: F401  Registers quantize and dequantize.
from executorch.runtime import Runtime


def answer(pte: str | None, method: str = "", calls: Any = ()) -> list[Any] | str:
    """With no ``pte``, only checks the backend."""
    runtime = Runtime.get()
    if pte is not None:
        program = runtime.load_program(pte)  # Anew each time, so that a method with state starts afresh.
        loaded = program.load_method(method)
        return [copy.deepcopy(list(loaded.execute(inputs))) for inputs in calls]
    if "VgfBackend" not in runtime.backend_registry.registered_backend_names:
        return "this executorch's runtime was built without the VGF backend; the 1.6 wheels have it"
    return [] if runtime.backend_registry.is_available("VgfBackend") else "the VGF backend does not start"
