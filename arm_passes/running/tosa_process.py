"""Resolves and runs TOSA, in a worker process. Imports no torch."""

import functools
import json
import subprocess
from pathlib import Path

import numpy as np
import tosa_reference_model

from arm_passes.model.errors import ExecutionError, KilledError, UnpredictableError
from arm_passes.upstream.flatbuffer import read_blocks, with_outputs

# The torch dtypes that may feed each TOSA type. The reference model would take any.
_CARRIERS = {
    "BOOL": ("bool",),
    "INT8": ("int8", "uint8"),
    "INT16": ("int16", "uint16"),
    "INT32": ("int32",),
    "INT64": ("int64",),
    "FP16": ("float16",),
    "BF16": ("bfloat16",),
    "FP32": ("float32",),
}

Signature = list[tuple[str, str, list[int]]]


def _signature(tosa: bytes) -> Signature:
    """Name, type and shape of each input; a dynamic size is negative."""
    block = read_blocks(tosa)[0]
    return [(name, *block.tensors[name]) for name in block.inputs]


def _check(signature: Signature, arrays: list[np.ndarray], dtypes: list[str]) -> None:
    if len(signature) != len(arrays):
        raise ValueError(f"the TOSA graph takes {len(signature)} inputs, but is called with {len(arrays)}")
    for (name, kind, shape), array, dtype in zip(signature, arrays, dtypes, strict=True):
        if dtype not in _CARRIERS.get(kind, (dtype,)):
            raise ValueError(f"TOSA input {name} is {kind}, but is given {dtype}")
        scalar = array.size == 1 and shape in ([], [1])
        fits = len(shape) == array.ndim and all(
            declared < 0 or declared == size for declared, size in zip(shape, array.shape, strict=True)
        )
        if not (fits or scalar):
            raise ValueError(f"TOSA input {name} has shape {shape}, but is given {list(array.shape)}")


@functools.lru_cache(maxsize=1)  # The calls of one trial are of one size.
def _resolve(tosa: bytes, shapes: tuple[tuple[str, tuple[int, ...]], ...], tool: str) -> bytes:
    model, case, resolved = (Path.cwd() / name for name in ("model.tosa", "case.json", "resolved_model.tosa"))
    resolved.unlink(missing_ok=True)
    model.write_bytes(tosa)
    case.write_text(json.dumps({"tosa_file": str(model), "shapes": dict(shapes)}))
    status = subprocess.run([tool, str(case)], stdin=subprocess.DEVNULL, check=False).returncode
    if status < 0:
        raise (KilledError if status == -9 else ExecutionError)(
            f"infer_shapes was killed by signal {-status}"
        )
    if status or not resolved.exists():
        raise ValueError("infer_shapes rejected the graph")
    return resolved.read_bytes()


def _with_quantized_tensors(tosa: bytes) -> bytes:
    block = read_blocks(tosa)[0]
    computed = (name for each in block.operators if each.inputs for name in each.outputs)
    inner = (name for name in computed if name in block.tensors and name not in block.outputs)
    quantized = [name for name in inner if block.tensors[name].dtype in ("INT8", "INT16")]
    return with_outputs(tosa, block.outputs + quantized)


def answer(tosa: bytes, arrays: list, dtypes: list[str], level: str, inner: bool, tool: str) -> list:
    signature = _signature(tosa)
    _check(signature, arrays, dtypes)
    if any(size < 0 for _, _, shape in signature for size in shape):
        shapes = tuple((name, array.shape) for (name, _, _), array in zip(signature, arrays, strict=True))
        tosa = _resolve(tosa, shapes, tool)
    if inner:
        tosa = _with_quantized_tensors(tosa)
    outputs, status = tosa_reference_model.run(
        tosa, arrays, initialize_variable_tensor_from_numpy=1, tosa_level=level
    )
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        is_undefined = status == tosa_reference_model.GraphStatus.TOSA_UNPREDICTABLE
        raise (UnpredictableError if is_undefined else ExecutionError)(
            f"the reference model reports {status.name}"
        )
    return outputs
