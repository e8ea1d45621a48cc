"""Reads the structure of a TOSA file. Imports no torch.

tosa-tools 2026.5 ships generated Python classes for this and 2026.11 does not. The few fields needed here
have kept their slots in the schema, as flatbuffers requires.
"""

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


def read_blocks(tosa: bytes) -> list[Block]:
    """The main block, then those of any branches and loops."""
    graph = Table(tosa, encode.Get(packer.uoffset, tosa, 0))
    return [_block(block) for region in _tables(graph, 1) for block in _tables(region, 1)]
