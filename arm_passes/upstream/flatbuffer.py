"""Reads the structure of a TOSA file, and gives it more outputs. Imports no torch.

tosa-tools 2026.5 ships generated Python classes for this and 2026.11 does not. The few fields needed here
have kept their slots in the schema, as flatbuffers requires.
"""

import struct
from typing import Any, NamedTuple

import tosa_serializer
from flatbuffers import encode, number_types, packer
from flatbuffers.table import Table


class Tensor(NamedTuple):
    """``dtype`` is TOSA's name, such as INT8. A dynamic size is negative."""

    dtype: str
    shape: list[int]


class Operator(NamedTuple):
    name: str
    inputs: list[str]
    outputs: list[str]
    attribute: Table | None

    def number(self, slot: int) -> int:
        """A field of the operator's attribute, by its position in the schema."""
        return self.attribute.GetSlot(4 + 2 * slot, 0, number_types.Int32Flags) if self.attribute else 0

    def numbers(self, slot: int) -> list[int]:
        return _integers(self.attribute, slot)


class Block(NamedTuple):
    operators: list[Operator]
    tensors: dict[str, Tensor]
    inputs: list[str]
    outputs: list[str]
    constants: dict[str, list[Any]]
    """The values of each constant shape, and of each float32 or int32 constant with one element."""


def _field(table: Table, slot: int) -> int:
    return table.Offset(4 + 2 * slot)


def _elements(table: Table, slot: int) -> range:
    """The positions of the four-byte elements of a vector."""
    if not (offset := _field(table, slot)):
        return range(0)
    start = table.Vector(offset)
    return range(start, start + 4 * table.VectorLen(offset), 4)


def _tables(table: Table, slot: int) -> list[Table]:
    return [Table(table.Bytes, table.Indirect(position)) for position in _elements(table, slot)]


def _strings(table: Table, slot: int) -> list[str]:
    return [table.String(position).decode() for position in _elements(table, slot)]


def _enum(table: Table, slot: int, kind: Any) -> str:
    return kind(table.GetSlot(4 + 2 * slot, 0, number_types.Uint32Flags)).name


def _integers(table: Table, slot: int) -> list[int]:
    return [table.Get(number_types.Int32Flags, position) for position in _elements(table, slot)]


def _name(table: Table) -> str:
    return table.String(table.Pos + _field(table, 0)).decode()


def _data(table: Table, slot: int) -> memoryview:
    positions = _elements(table, slot)
    return memoryview(table.Bytes)[positions.start : positions.start + len(positions)]


def _operator(table: Table) -> Operator:
    attribute = (
        Table(table.Bytes, table.Indirect(table.Pos + offset)) if (offset := _field(table, 2)) else None
    )
    return Operator(_enum(table, 0, tosa_serializer.Op), _strings(table, 3), _strings(table, 4), attribute)


def _block(block: Table) -> Block:
    tensors, constants = {}, {_name(each): list(_data(each, 2).cast("q")) for each in _tables(block, 5)}
    for each in _tables(block, 2):
        tensor = tensors[_name(each)] = Tensor(_enum(each, 2, tosa_serializer.DType), _integers(each, 1))
        if tensor.dtype in ("FP32", "INT32") and len(data := _data(each, 3)) == 4:
            constants[_name(each)] = list(struct.unpack("<f" if tensor.dtype == "FP32" else "<i", data))
    operators = list(map(_operator, _tables(block, 1)))
    return Block(operators, tensors, _strings(block, 3), _strings(block, 4), constants)


def _block_tables(tosa: bytes) -> list[Table]:
    graph = Table(tosa, encode.Get(packer.uoffset, tosa, 0))
    return [block for region in _tables(graph, 1) for block in _tables(region, 1)]


def read_blocks(tosa: bytes) -> list[Block]:
    """The main block, then those of any branches and loops."""
    return list(map(_block, _block_tables(tosa)))


def with_outputs(tosa: bytes, names: list[str]) -> bytes:
    """The same graph, returning the tensors ``names`` of its main block.

    An offset in a flatbuffer points forward, so the new list goes after the end of the file.
    """
    block, edited = _block_tables(tosa)[0], bytearray(tosa + bytes(-len(tosa) % 4))
    field, vector = block.Pos + _field(block, 4), len(edited)
    struct.pack_into("<I", edited, field, vector - field)
    edited += struct.pack("<I", len(names)) + bytes(4 * len(names))
    for index, name in enumerate(map(str.encode, names), 1):
        struct.pack_into("<I", edited, vector + 4 * index, len(edited) - vector - 4 * index)
        edited += struct.pack("<I", len(name)) + name + bytes(4 - len(name) % 4)
    return bytes(edited)
