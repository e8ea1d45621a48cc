"""The process that executes a ``.pte``. It is started as a script, in the environment that selects Vulkan.

Requests and replies are pickles on standard input and output. What the runtime prints goes to standard error.
"""

import os
import pickle
import resource
import sys
from typing import Any


def _execute(pte: str | None, method: str = "", inputs: Any = ()) -> list[Any] | str:
    """With no ``pte``, only checks the backend."""
    import executorch.kernels.quantized  # noqa: F401  Registers quantize and dequantize.
    from executorch.runtime import Runtime

    runtime = Runtime.get()
    if pte is not None:
        program = runtime.load_program(pte)  # Anew each time, so that a method with state starts afresh.
        return list(program.load_method(method).execute(inputs))
    if "VgfBackend" not in runtime.backend_registry.registered_backend_names:
        return "this executorch's runtime was built without the VGF backend; the 1.6 wheels have it"
    return [] if runtime.backend_registry.is_available("VgfBackend") else "the VGF backend does not start"


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    del sys.path[0]  # This folder, whose modules would hide others of the same names.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        try:
            reply = _execute(*pickle.load(requests))
        except Exception as error:
            reply = str(error) or type(error).__name__
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
