"""An Ethos-U delegate as ExecuTorch stores it: a list of named blocks. Imports no torch."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

ALIGNMENT = 16
_HEADER = struct.Struct("<16sIB11x")


class Block(NamedTuple):
    """With ``is_key``, the ``payload`` is a key of the program's named data, where the real one is."""

    name: str
    payload: bytes
    is_key: bool = False

    def encoded(self) -> bytes:
        header = _HEADER.pack(self.name.encode(), len(self.payload), self.is_key)
        return header + self.payload + bytes(-len(self.payload) % ALIGNMENT)


def read_blocks(delegate: bytes) -> Iterator[Block]:
    at = 0
    while at + _HEADER.size <= len(delegate):
        name, length, is_key = _HEADER.unpack_from(delegate, at)
        at += _HEADER.size
        yield Block(name.rstrip(b"\0").decode(errors="replace"), delegate[at : at + length], bool(is_key))
        at += length + -length % ALIGNMENT
