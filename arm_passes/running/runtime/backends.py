"""Backends for ``executorch.runtime`` that run TOSA and Ethos-U delegates on the host."""

import atexit
import ctypes
import functools
import logging
import math
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any, NamedTuple

import numpy as np

from arm_passes.model.errors import ExecutionError, UsageError, summarize
from arm_passes.running.delegates import ON_THE_HOST, input_count
from arm_passes.running.pool import WorkerPool
from arm_passes.running.runtime.build import host_library

_EXECUTE = CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t, POINTER(c_void_p), c_size_t)
_RECEIVE = CFUNCTYPE(None, c_char_p, c_void_p, c_size_t)
_AXES = c_int * 16
# By ExecuTorch's ScalarType. numpy lacks bfloat16 and the 8-bit floats, so those go as their bits.
_DTYPES = dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]))
_DTYPES |= {11: "bool", 15: "bfloat16", 23: "float8_e5m2", 24: "float8_e4m3fn", 27: "uint16"}
_BITS = {"bfloat16": "uint16", "float8_e5m2": "uint8", "float8_e4m3fn": "uint8"}
_TIMEOUT = 3600


class Call(NamedTuple):
    """One call of a delegate. Each array has its axes in the order in which the runtime stores them."""

    inputs: list[np.ndarray]
    outputs: list[np.ndarray]


class _Tensor:
    """An argument of a delegate, in the runtime's memory."""

    def __init__(self, library: Any, value: int) -> None:
        self._library, self._value, self._data = library, c_void_p(value), c_void_p()
        dtype, sizes, order = c_int(), _AXES(), _AXES()
        if (rank := library.host_describe(self._value, byref(dtype), sizes, order, byref(self._data))) < 0:
            raise ExecutionError("a size crosses the delegate's boundary; TOSA takes tensors only")
        self._order, self.dtype = order[:rank], _DTYPES[dtype.value]
        self.shape = tuple(sizes[axis] for axis in self._order)

    def read(self) -> np.ndarray:
        dtype = np.dtype(_BITS.get(self.dtype, self.dtype))
        data = ctypes.string_at(self._data, math.prod(self.shape) * dtype.itemsize)
        return np.frombuffer(bytearray(data), dtype).reshape(self.shape)

    def write(self, array: np.ndarray) -> None:
        shape = array.shape if self._order or array.size != 1 else ()
        if (
            len(shape) != len(self._order)
            or array.itemsize != np.dtype(_BITS.get(self.dtype, self.dtype)).itemsize
        ):
            raise ExecutionError(f"a delegate gives {array.dtype} {shape}, not {self.dtype} {self.shape}")
        sizes = _AXES(*(shape[self._order.index(axis)] for axis in range(len(shape))))
        if self._library.host_resize(self._value, sizes, len(shape)):
            raise ExecutionError(f"the file has planned too little memory for a result of shape {shape}")
        ctypes.memmove(self._data, array.tobytes(), array.nbytes)


class HostBackends:
    """``on_call`` is told of each call. ``error`` is the latest failure; the runtime gives only a code."""

    def __init__(self) -> None:
        from executorch.runtime import Runtime

        registered = Runtime.get().backend_registry.registered_backend_names
        self._library = ctypes.CDLL(str(host_library()))
        self.on_call: Callable[[Call], None] | None = None
        self.error: Exception | None = None
        self._callbacks = {name: _EXECUTE(functools.partial(self._execute, name)) for name in ON_THE_HOST}
        for name, callback in self._callbacks.items():
            if name not in registered and self._library.host_register(name.encode(), callback):
                raise UsageError(f"executorch.runtime has no room for the backend {name}")

    @functools.cached_property
    def pool(self) -> WorkerPool:
        """Where delegates run, since the tools can crash."""
        pool = WorkerPool(1, _TIMEOUT)
        atexit.register(pool.close)
        return pool

    def _named_data(self, handle: int) -> dict[str, bytes]:
        found: dict[str, bytes] = {}
        receive = _RECEIVE(lambda key, data, size: found.update({key.decode(): ctypes.string_at(data, size)}))
        self._library.host_named_data(c_void_p(handle), receive)
        return found

    def _run(self, backend_id: str, handle: int, delegate: bytes, tensors: list[_Tensor]) -> None:
        count = input_count(backend_id, delegate)
        inputs, outputs = [each.read() for each in tensors[:count]], tensors[count:]
        if backend_id == "TOSABackend":
            results = self.pool.run_tosa(delegate, inputs, [each.dtype for each in tensors[:count]])
        else:
            types = [(each.shape, each.dtype) for each in outputs]
            results = self.pool.run_stream(delegate, self._named_data(handle), inputs, types)
        for tensor, array in zip(outputs, results, strict=True):
            tensor.write(array)
        if self.on_call:
            self.on_call(Call(inputs, results))

    def _execute(self, backend_id: str, handle: int, data: int, size: int, values: Any, count: int) -> int:
        try:
            tensors = [_Tensor(self._library, each) for each in values[:count]]
            self._run(backend_id, handle, ctypes.string_at(data, size), tensors)
        except BaseException as error:  # It cannot pass through C++, and ctypes would report a success.
            self.error = error if isinstance(error, Exception) else ExecutionError("interrupted")
            logging.getLogger(__name__).error("%s: %s", backend_id, summarize(error))
            return 1
        return 0


host_backends = functools.cache(HostBackends)


def register_backends() -> None:
    """Lets ``executorch.runtime`` load and run files for TOSA and Ethos-U, in this process.

    TOSA runs on Arm's reference model, and an Ethos-U command stream on our interpreter. The first call
    builds a small library with the C++ compiler, and caches it. Raises ``UsageError``, a ``ValueError``, if
    there is no compiler or the executorch wheel is older than 1.5.
    """
    import executorch.kernels.quantized  # noqa: F401  Registers quantize and dequantize.

    host_backends()
