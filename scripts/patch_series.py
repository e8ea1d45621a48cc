"""Read a series of `git format-patch` files and apply it to text in memory.

Only what the series need is supported: edits to existing text files. A hunk must match
exactly, though it may have moved.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from email import message_from_string
from pathlib import Path, PurePosixPath

_HUNK_HEADER = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")


class PatchError(Exception):
    """A refusal, worded for the user."""


@dataclass(frozen=True)
class Hunk:
    old_start: int
    old: list[str]
    new_start: int
    new: list[str]

    def inverse(self) -> "Hunk":
        return Hunk(self.new_start, self.new, self.old_start, self.old)


@dataclass(frozen=True)
class Patch:
    name: str
    subject: str
    hunks: dict[str, list[Hunk]]  # by path, relative to the root of the tree

    @property
    def is_wiring(self) -> bool:
        return self.name.endswith("-through-arm_passes.patch")


def read_series(directory: Path) -> list[Patch]:
    return [read_patch(path) for path in sorted(directory.glob("[0-9]*.patch"))]


def read_patch(path: Path) -> Patch:
    text = path.read_text(encoding="utf-8")
    subject = " ".join(message_from_string(text).get("Subject", "").split())
    hunks: dict[str, list[Hunk]] = {}
    for section in re.split(r"^diff --git .*\n", text, flags=re.MULTILINE)[1:]:
        header = re.search(r"^--- a/(.+)\n\+\+\+ b/\1\n", section, flags=re.MULTILINE)
        if header is None:
            raise PatchError(f"{path.name} adds, removes or renames a file, which is not supported")
        target = PurePosixPath(header[1])
        if target.is_absolute() or ".." in target.parts:
            raise PatchError(f"{path.name} names a file outside the tree: {target}")
        hunks[str(target)] = _read_hunks(section[header.end() :], path.name)
    if not hunks or not all(hunks.values()):
        raise PatchError(f"{path.name} is damaged: it holds no changes")
    return Patch(path.name, re.sub(r"^\[PATCH[^]]*\] ", "", subject), hunks)


def _read_hunks(text: str, name: str) -> list[Hunk]:
    hunks = []
    lines = iter(text.removesuffix("\n").split("\n"))
    for line in lines:
        header = _HUNK_HEADER.match(line)
        if header is None:
            continue
        old_start, old_count, new_start, new_count = map(int, header.groups(default="1"))
        old: list[str] = []
        new: list[str] = []
        while (len(old), len(new)) != (old_count, new_count):
            # Editors strip the lone space that marks an empty line of context.
            body = next(lines, "?") or " "
            if body[0] not in " -+":
                raise PatchError(f"{name} is damaged: the hunk '{header[0]}' has the wrong length")
            if body[0] != "+":
                old.append(body[1:])
            if body[0] != "-":
                new.append(body[1:])
        hunks.append(Hunk(old_start - 1, old, new_start - 1, new))
    return hunks


def apply_hunks(text: str, hunks: Iterable[Hunk]) -> str | None:
    """Return the edited text, or None if a hunk matches nowhere or its place is ambiguous."""
    lines = text.split("\n")
    shift = 0
    for hunk in hunks:
        size = len(hunk.old)
        places = [i for i in range(len(lines) - size + 1) if lines[i : i + size] == hunk.old]
        place = places[0] if len(places) == 1 else hunk.old_start + shift
        if place not in places:
            return None
        lines[place : place + size] = hunk.new
        shift = place - hunk.old_start + len(hunk.new) - size
    return "\n".join(lines)


def unapply(series: list[Patch], files: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the files without the series, and the state in which each patch was found.

    The state is read from the files themselves, so patches applied by `git am`, or left
    half done by a power cut, are recognized.
    """
    stock = dict(files)
    states = {}
    for patch in reversed(series):
        found = 0
        for path, hunks in patch.hunks.items():
            reverted = apply_hunks(stock[path], (hunk.inverse() for hunk in hunks))
            if reverted is not None:
                stock[path] = reverted
                found += 1
        states[patch.name] = {0: "not applied", len(patch.hunks): "applied"}.get(found, "partly applied")
    return stock, states


def apply(series: list[Patch], stock: dict[str, str]) -> dict[str, str]:
    files = dict(stock)
    for patch in series:
        for path, hunks in patch.hunks.items():
            patched = apply_hunks(files[path], hunks)
            if patched is None:
                raise PatchError(f"{patch.name} does not fit {path}: the lines that it edits have changed")
            files[path] = patched
    return files
