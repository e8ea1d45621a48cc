"""Finds the first TOSA operator that vela compiles wrongly. Imports no torch.

Vela fuses and splits operators, so its stream has no tensor to compare for most of them. So this compiles
the graph's first n operators, with all that the rest would read as outputs, and bisects over n.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from arm_passes.running.ethos_u.stream import run_stream
from arm_passes.running.ethos_u.vela import VelaError, compile_tosa
from arm_passes.upstream.flatbuffer import Block, Operator, read_blocks, with_outputs
from arm_passes.upstream.formats.ethos_u_errors import FaultyStreamError, UnsupportedStreamError

_OUTPUT_DTYPES = {"BOOL": np.bool_, "INT8": np.int8, "INT16": np.int16, "INT32": np.int32}

Reference = Callable[[bytes, list[np.ndarray]], Sequence[np.ndarray]]
"""Runs a TOSA flatbuffer on the reference model, and returns its outputs."""


class Culprit(NamedTuple):
    """``operator`` is TOSA's name, such as CONV2D. ``tensor`` names its output, after the FX node."""

    operator: str
    tensor: str


def _computed(block: Block) -> tuple[list[Operator], dict[str, set[str]]]:
    """The operators that depend on the graph's inputs, and for each tensor the inputs that it depends on."""
    operators, sources = [], {name: {name} for name in block.inputs}
    for operator in block.operators:
        if found := set().union(*(sources.get(name, ()) for name in operator.inputs)):
            operators.append(operator)
            sources.update(dict.fromkeys(operator.outputs, found))
    return operators, sources


def _cuts(block: Block, operators: list[Operator]) -> dict[int, list[str]]:
    """The outputs of the first n operators, for each n at which vela can return them all."""
    last_read = {name: index for index, operator in enumerate(operators) for name in operator.inputs}
    last_read |= dict.fromkeys(block.outputs, len(operators))
    cuts, live = {}, list[str]()
    for count, operator in enumerate(operators, 1):
        live = [name for name in live + operator.outputs if last_read.get(name, 0) >= count]
        if live and all(block.tensors[name].dtype in _OUTPUT_DTYPES for name in live):
            cuts[count] = live
    cuts[len(operators)] = block.outputs
    return cuts


def first_wrong_operator(
    tosa: bytes, flags: Sequence[str], inputs: Sequence[np.ndarray], reference: Reference
) -> Culprit | None:
    """The operator with which vela's stream starts to differ from ``reference``, or to be faulty.

    None if the stream of the whole graph is right on ``inputs``, or cannot be run. ``flags`` are the
    ``compiler_flags`` of the compile spec. It calls ``reference`` once, and vela log2(operators) times.
    """
    block = read_blocks(tosa)[0]
    operators, sources = _computed(block)
    cuts = _cuts(block, operators)
    names = list(dict.fromkeys(name for outputs in cuts.values() for name in outputs))
    expected = dict(zip(names, reference(with_outputs(tosa, names), list(inputs)), strict=True))

    def is_wrong(count: int) -> bool | None:
        outputs = cuts[count]
        used = set().union(*(sources.get(name, ()) for name in outputs))  # Vela drops the other inputs.
        given = [array for name, array in zip(block.inputs, inputs, strict=True) if name in used]
        types = [(expected[name].shape, _OUTPUT_DTYPES[block.tensors[name].dtype]) for name in outputs]
        try:
            actual = run_stream(compile_tosa(with_outputs(tosa, outputs), flags), given, types)
        except FaultyStreamError:
            return True
        except (UnsupportedStreamError, VelaError):
            return None
        pairs = zip(actual, outputs, strict=True)
        return any(not np.array_equal(array, expected[name].astype(array.dtype)) for array, name in pairs)

    if not operators or not is_wrong(len(operators)):
        return None
    right, untried = 0, sorted(cuts)[:-1]
    while untried:
        middle = len(untried) // 2
        verdict = is_wrong(untried[middle])
        if verdict is None:
            del untried[middle]
        elif verdict:
            untried = untried[:middle]
        else:
            right, untried = untried[middle], untried[middle + 1 :]
    return Culprit(operators[right].name, operators[right].outputs[0])
