"""Says sizes and operators as the user knows them."""

import re
from typing import Any

from torch.export import ExportedProgram

from arm_passes.symbolic.declared import shape_env_of

_WITH_SCHEMA = re.compile(
    r"<\w*OpOverload: ([\w.]+)>: schema = [\w:.]+\(.*?\) -> (\([^()]*\)|[\w\[\]?]+(\(\w!?\))?)"
)
_SYMBOL = re.compile(r"\bs\d+\b")


def dimension_names(program: ExportedProgram) -> dict[str, str]:
    """By symbol: the name of its ``Dim``, or else where it is found, as in ``x.shape[1]``."""
    shape_env: Any = shape_env_of(program.graph_module)
    names: dict[str, str] = {}
    for symbol, sources in shape_env.var_to_sources.items() if shape_env else ():
        for source in sources:
            name = shape_env.source_name_to_debug_name.get(source.name, source.name)
            if name.isidentifier() and not _SYMBOL.fullmatch(name):
                names.setdefault(str(symbol), name)
    for node in program.graph.find_nodes(op="placeholder"):
        value = node.meta.get("val")
        for axis, size in enumerate(getattr(value, "shape", [value])):
            place = f"{node.name}.shape[{axis}]" if hasattr(value, "shape") else node.name
            if form := re.fullmatch(r"(?:(\d+)\*)?(s\d+)(?: ([+-]) (\d+))?", str(size)):
                scale, symbol, sign, offset = form.groups()
                place = f"({place} {'-' if sign == '+' else '+'} {offset})" if offset else place
                names.setdefault(symbol, f"({place} // {scale})" if scale else place)
    # A symbol that torch has replaced by another is in no input's shape, but a guard may still hold it.
    for symbol in shape_env.replacements if shape_env else ():
        for source in shape_env.var_to_sources.get(symbol, ()):
            place = re.sub(r"^L\['(\w+)'\]", r"\1", source.name).replace(".size()", ".shape")
            names.setdefault(str(symbol), place)
    return names


def in_plain_words(text: str, names: dict[str, str]) -> str:
    """``text`` with ``names`` for its symbols, and without the schemas of its operators."""
    return _SYMBOL.sub(lambda found: names.get(found[0], found[0]), _WITH_SCHEMA.sub(r"\1", text))
