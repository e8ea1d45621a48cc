"""Writes a ``.pte``, and reads one back."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from arm_passes.symbolic.declared import LARGEST_SIZE
from arm_passes.upstream.arm import imported
from arm_passes.upstream.tools import register_quantized_operators

_deserialize = imported("exir._serialize._program", "deserialize_pte_binary")
_torch_dtype = imported("exir.tensor", "get_scalar_type")
_planned_size = imported("exir.sym_util", "eval_upper_bound")
_scalar_type = imported("exir.tensor", "scalar_type_enum")

_LARGEST_MEMORY = 2**63 - 1  # The schema's ``non_const_buffer_sizes`` are int64.


def scalar_type_of(dtype: torch.dtype) -> int:
    """The value of the runtime's ``ScalarType``."""
    return int(_scalar_type(dtype))


def _planned_shape(value: torch.Tensor) -> Iterator[int]:
    """The largest size of each axis that has one."""
    for size in value.shape:
        with suppress(RuntimeError):  # exir finds no bound, for want of a declared maximum.
            if not free_unbacked_symbols(size):
                yield _planned_size(size)


def why_too_large(nodes: Iterable[Node]) -> str | None:
    """Why no file can hold the tensors of ``nodes``, if so. exir would fail without naming the cause."""
    tensors = [value for node in nodes if isinstance(value := node.meta.get("val"), torch.Tensor)]
    shapes = [list(_planned_shape(each)) for each in tensors]
    longest = max((size for shape in shapes for size in shape), default=0)
    memory = sum(math.prod(shape) * each.element_size() for shape, each in zip(shapes, tensors, strict=True))
    for what, found, unit, limit in (
        ("an axis of one tensor", longest, "elements", LARGEST_SIZE),
        ("the tensors together", memory, "bytes", _LARGEST_MEMORY),
    ):
        if found > limit:
            return (
                f"Over the declared ranges, {what} can reach {found:,} {unit}. "
                f"A .pte holds at most {limit:,}, so declare smaller maxima."
            )
    return None


def serialize(methods: dict[str, ExportedProgram], share_state: bool = False) -> Any:
    """One ``ExecutorchProgramManager`` from programs that were lowered apart. It rewrites them in place.

    Left to itself, exir drops the initial value of a buffer that a method updates.
    """
    if reason := why_too_large(node for each in methods.values() for node in each.graph.nodes):
        raise ValueError(reason)
    register_quantized_operators()
    signatures = [each.graph_signature for each in methods.values()]
    state = [
        n
        for s in signatures
        for n, name in s.inputs_to_buffers.items()
        if name in s.buffers_to_mutate.values()
    ]
    config = imported("exir", "ExecutorchBackendConfig")()
    if state:
        config.passes = [imported("exir.passes.init_mutable_pass", "InitializedMutableBufferPass")(state)]
        config.emit_mutable_buffer_names = True
        config.memory_planning_pass = imported("exir.passes", "MemoryPlanningPass")(
            share_mutable_buffers=share_state
        )
    manager = imported("exir", "EdgeProgramManager")(
        methods, compile_config=imported("exir", "EdgeCompileConfig")(_check_ir_validity=False)
    )
    with torch.no_grad():  # Otherwise exir refuses to write a buffer that depends on a weight.
        return manager.to_executorch(config)


@dataclass(frozen=True)
class StoredDelegate:
    backend_id: str
    processed_bytes: bytes
    compile_specs: list[Any]
    named_data: dict[str, bytes]


class StoredMethod:
    """One ``ExecutionPlan``, with the data that it refers to. Values go by their index in it."""

    def __init__(self, plan: Any, file: Any) -> None:
        self.plan, self._file, self.values = plan, file, [each.val for each in plan.values]
        data = file.program.backend_delegate_data
        named = file.named_data
        entries = named.pte_data.items() if named else ()
        self.named_data = {key: bytes(named.buffers[entry.buffer_index]) for key, entry in entries}
        self.delegates = [
            StoredDelegate(
                each.id, bytes(data[each.processed.index].data), each.compile_specs, self.named_data
            )
            for each in plan.delegates
        ]
        self.instructions = [each.instr_args for chain in plan.chains for each in chain.instructions]

    dtype = staticmethod(_torch_dtype)

    def is_tensor(self, index: int) -> bool:
        return hasattr(self.values[index], "dim_order")

    def declared(self, index: int) -> torch.Tensor:
        """A tensor without data, at its largest size."""
        value = self.values[index]
        dtype = _torch_dtype(value.scalar_type)
        return torch.empty_permuted(value.sizes, list(value.dim_order), dtype=dtype, device="meta")

    def is_dynamic(self, index: int) -> bool:
        return bool(self.values[index].shape_dynamism)

    def stored(self, index: int) -> torch.Tensor | None:
        """A constant, or a buffer's initial value; None if the file has no data for this value."""
        if not self.is_tensor(index) or not (value := self.values[index]).data_buffer_idx:
            return None
        buffers = self._file.mutable_data if value.allocation_info else self._file.program.constant_buffer
        like = self.declared(index)
        data = buffers[value.data_buffer_idx].storage[: math.prod(like.shape) * like.element_size()]
        flat = (
            torch.frombuffer(bytearray(data), dtype=like.dtype) if data else torch.empty(0, dtype=like.dtype)
        )
        return flat.as_strided(like.shape, like.stride())

    @property
    def state(self) -> dict[str, int]:
        """The buffers that the method updates, if the file has their names."""
        named = ((getattr(each, "extra_tensor_info", None), index) for index, each in enumerate(self.values))
        return {
            info.fully_qualified_name: index
            for info, index in named
            if info and info.fully_qualified_name and self.values[index].allocation_info
        }


def read_methods(pte: bytes) -> dict[str, StoredMethod]:
    file = _deserialize(pte)
    return {plan.name: StoredMethod(plan, file) for plan in file.program.execution_plan}


def bundled(pte: bytes, cases: dict[str, list[tuple[list[Any], list[Any]]]]) -> bytes:
    """A ``.bpte``: the program, with inputs and their expected outputs for each method.

    ExecuTorch's ``BundledProgram`` makes each tensor contiguous, and its check then aborts on a method that
    takes or gives another layout. So this fills in the schema itself, with the file's own layouts.
    """
    schema, methods = imported("devtools.bundled_program.core", "bp_schema"), read_methods(pte)

    def value(method: StoredMethod, slot: int, given: Any) -> Any:
        if not method.is_tensor(slot):
            kinds = {bool: schema.Bool, int: schema.Int, float: schema.Double}
            return schema.Value(kinds[type(given)](given))
        declared = method.values[slot]
        data = given.detach().permute(list(declared.dim_order)).contiguous().reshape(-1).view(torch.uint8)
        return schema.Value(
            schema.Tensor(
                declared.scalar_type, list(given.shape), data.numpy().tobytes(), list(declared.dim_order)
            )
        )

    def case(method: StoredMethod, *sides: list[Any]) -> Any:
        pairs = (
            zip(*each, strict=True)
            for each in zip((method.plan.inputs, method.plan.outputs), sides, strict=True)
        )
        return schema.BundledMethodTestCase(*([value(method, *pair) for pair in side] for side in pairs))

    suites = [
        schema.BundledMethodTestSuite(name, [case(methods[name], *each) for each in own])
        for name, own in cases.items()
    ]
    whole = schema.BundledProgram(
        imported("devtools.bundled_program.version", "BUNDLED_PROGRAM_SCHEMA_VERSION"), suites, pte
    )
    serialize = imported("devtools.bundled_program.serialize", "serialize_from_bundled_program_to_flatbuffer")
    return serialize(SimpleNamespace(serialize_to_schema=lambda: whole))
