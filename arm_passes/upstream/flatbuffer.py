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


class Block(NamedTuple):
    operators: list[Operator]
    tensors: dict[str, Tensor]
    inputs: list[str]
    outputs: list[str]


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


def _block(block: Table) -> Block:
    operators = [
        Operator(_enum(each, 0, tosa_serializer.Op), _strings(each, 3), _strings(each, 4))
        for each in _tables(block, 1)
    ]
    tensors = {
        each.String(each.Pos + _field(each, 0)).decode(): Tensor(
            _enum(each, 2, tosa_serializer.DType),
            [each.Get(number_types.Int32Flags, position) for position in _elements(each, 1)],
        )
        for each in _tables(block, 2)
    }
    return Block(operators, tensors, _strings(block, 3), _strings(block, 4))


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
