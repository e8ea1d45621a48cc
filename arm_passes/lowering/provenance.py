"""Ties a node to the user's source line."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from torch import fx

_FRAME = re.compile(r'File "([^"]+)", line (\d+), in \S+\n?((?![ \t]*File ").*)')
_LIBRARY = re.compile(
    r"[/\\](torch|torchao|executorch|arm_passes[/\\](passes|lowering|verification))[/\\]|^<"
)


def _module_of(node: fx.Node) -> str | None:
    """The innermost module around ``node``, as in ``module features.3 (AvgPool2d)``."""
    path, kind = next(reversed((node.meta.get("nn_module_stack") or {}).values()), ("", ""))
    name = getattr(kind, "__name__", str(kind)).rpartition(".")[2]
    return f"module {path} ({name})" if path else None


def _own_source(node: fx.Node) -> str | None:
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not _LIBRARY.search(frame[0])]
    layers = [frame for frame in frames if re.search(r"torch[/\\]nn[/\\]", frame[0])]
    if not (own or layers):
        return None
    # The user wrote no line that calls a layer of an nn.Sequential, so its path is what identifies it.
    is_listed = any(file.endswith("container.py") for file, _, _ in layers)
    module = _module_of(node) if is_listed or not own else None
    if module and not own:
        return module
    file, line, code = (own or layers)[-1]
    if not own:
        file = file[file.rindex("torch") :]
    with contextlib.suppress(ValueError):
        file = str(Path(file).relative_to(Path.cwd()))
    place = f"{file}:{line}  {code.strip()}".rstrip()
    return f"{place}  # {module}" if module else place


def source_line(node: fx.Node) -> str | None:
    """The user's line that ``node`` came from. A node that a pass made borrows its neighbour's."""
    return next(filter(None, map(_own_source, (node, *node.users, *node.all_input_nodes))), None)


def named_nodes(root: fx.GraphModule) -> Iterator[tuple[str, fx.Node]]:
    """Each node, under a name that is the same in every copy of the program."""
    for path, module in root.named_modules():
        if isinstance(module, fx.GraphModule):
            yield from ((f"{path}.{node.name}".lstrip("."), node) for node in module.graph.nodes)
