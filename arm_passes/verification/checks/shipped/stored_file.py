"""Whether a ``.pte`` holds the delegates, constants and initial state that were checked."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind

from arm_passes.model.graphs import updated_buffers
from arm_passes.model.lower import Method, delegates_of
from arm_passes.upstream import hardware
from arm_passes.upstream.pte import StoredMethod, read_methods
from arm_passes.verification.report.data import Finding


def _contents(delegate: Any, named: dict[str, bytes]) -> Any:
    data = bytes(delegate.processed_bytes)
    is_in_blocks = delegate.backend_id == "EthosUBackend"
    return delegate.backend_id, tuple(hardware.with_named_data(data, named)) if is_in_blocks else data


def _bytes(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.detach().reshape(-1).contiguous().view(torch.uint8).numpy().tobytes()


def _differences(method: Method, stored: StoredMethod) -> Iterator[str]:
    program = method.lowered
    held = {_contents(each, stored.named_data) for each in stored.delegates}
    if held != {_contents(each, {}) for each in delegates_of(program)}:
        yield "other delegates"
    state = updated_buffers(program)
    for name, value in state.items():
        initial = stored.stored(stored.state[name]) if name in stored.state else None
        if initial is None or _bytes(initial) != _bytes(value):
            yield f"{'no' if initial is None else 'another'} initial value of {name}"
    constants = {_bytes(each) for each in map(stored.stored, range(len(stored.values))) if each is not None}
    own = {**program.constants, **program.state_dict}
    for node, spec in zip(program.graph.nodes, program.graph_signature.input_specs, strict=False):
        is_read = spec.kind != InputKind.USER_INPUT and node.users and spec.target not in state
        if is_read and (value := own[str(spec.target)]).numel() and _bytes(value) not in constants:
            yield f"another value of {spec.target}"


def check_stored_file(pte: bytes, methods: Sequence[Method]) -> list[Finding]:
    stored = read_methods(pte)
    for method in methods:
        problems = (
            _differences(method, stored[method.name]) if method.name in stored else iter(["no such method"])
        )
        if problem := next(problems, None):
            message = f"for {method.name}, the .pte holds {problem}, unlike the program that was checked"
            return [Finding("to-executorch", message, shapes=method.shapes or None)]
    return []
