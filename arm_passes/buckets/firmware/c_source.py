"""Writes C that is valid as C99 and as C++17, whatever the user has named things."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np


def identifier(name: str) -> str:
    """The letters and digits of ``name``, with single underscores between them. It may be empty."""
    return "_".join(re.findall("[A-Za-z0-9]+", name))


def string(text: str) -> str:
    """A string literal in ASCII. A question mark is escaped too, since two of them start a trigraph."""
    plain = {*range(32, 127)} - {*b'"\\?'}
    data = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(each) if each in plain else f"\\{each:03o}" for each in data) + '"'


def real(value: float) -> str:
    """The float32 that is nearest to ``value``, in digits that give it back exactly."""
    return f"{float(np.float32(value)):.9e}f"


def braced(values: Iterable[Any]) -> str:
    """An initializer. Strings in ``values`` are C already."""
    return (
        "{" + ", ".join(str(each).lower() if isinstance(each, bool) else str(each) for each in values) + "}"
    )


def byte_rows(data: bytes, width: int = 32) -> str:
    digits = [f"{value}," for value in range(256)]
    rows = (data[at : at + width] for at in range(0, len(data), width))
    return "\n".join("".join(map(digits.__getitem__, row)) for row in rows)


class Arrays:
    """Defines each distinct constant array once, in ``lines``."""

    def __init__(self, prefix: str) -> None:
        self.lines: list[str] = []
        self._prefix, self._names = prefix, dict[tuple[str, str], str]()

    def __call__(self, kind: str, values: Iterable[Any]) -> str:
        """The name of an array of ``values``; NULL if there is none, since C has no empty arrays."""
        if not (values := list(values)):
            return "NULL"
        is_nested = str(values[0]).startswith("{")
        body = "{\n" + "".join(f"  {each},\n" for each in values) + "}" if is_nested else braced(values)
        if (kind, body) not in self._names:
            name = self._names[kind, body] = f"{self._prefix}_table_{len(self._names)}"
            self.lines.append(f"static const {kind} {name}[] = {body};")
        return self._names[kind, body]
