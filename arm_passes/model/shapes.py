"""The shapes of a model's inputs, by name. Imports the standard library only."""

from collections.abc import Mapping

Shapes = dict[str, tuple[int, ...]]


def format_shapes(shapes: Mapping[str, tuple[int, ...]]) -> str:
    """``shapes`` as ``--shape`` and ``--bucket`` take them."""
    return ",".join(f"{name}:{'x'.join(map(str, shape))}" for name, shape in shapes.items())
