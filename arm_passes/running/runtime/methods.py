"""Loads the methods of a ``.pte`` so that each has the state that it should."""

from collections.abc import Sequence
from typing import Any

import executorch.kernels.quantized  # noqa: F401  Registers quantize and dequantize.
from executorch.runtime import Runtime

from arm_passes.running.delegates import ON_THE_HOST
from arm_passes.running.runtime.backends import host_backends


class LoadedMethods:
    """The runtime gives all methods of one loaded program the same planned memory, with their state in it.

    So a file is loaded once if its methods ``share_state``, and otherwise once for each method.
    """

    def __init__(self, pte: bytes, share_state: bool) -> None:
        self._pte, self._programs = pte, dict[str, Any]()
        program = Runtime.get().load_program(pte)  # From bytes, which it borrows, as shared weights need.
        needs_host = any(backend.encode() in pte for backend in ON_THE_HOST)
        self._host = host_backends() if needs_host else None
        for name in program.method_names if share_state else ():  # Loading a method resets the state.
            program.load_method(name)
            self._programs[name] = program

    def execute(self, name: str, inputs: Sequence[Any]) -> list[Any]:
        if name not in self._programs:
            self._programs[name] = Runtime.get().load_program(self._pte)
        try:
            return list(self._programs[name].load_method(name).execute(list(inputs)))
        except RuntimeError as error:
            if self._host is None or self._host.error is None:
                raise
            cause, self._host.error = self._host.error, None
            raise cause from error
