"""Proves that values fit int32, if need be by assuming a bound on the program's integer inputs.

Ids and masks come as int64, so nothing that is computed from them fits by its dtype alone. Ids that an
embedding reads are within its table in any valid call. For other inputs, the bound is the widest at which
all such values fit. A value stays int64 if that bound would not be far above any vocabulary; or, for an
input that the graph uses as a mask, far above 1.
"""

import bisect
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.fx import GraphModule, Node

from arm_passes.passes.base.constants import Store
from arm_passes.passes.base.kinds import CASTS, COPIES, MOVES, RESHAPES
from arm_passes.passes.base.nodes import dtype_of, first_input, is_tensor, operator_of, same_shape, shape_of
from arm_passes.passes.base.value_ranges import ValueRanges
from arm_passes.symbolic.declared import LARGEST_SIZE
from arm_passes.symbolic.ranges import bounds

_LEAST_FOR_IDS, _LEAST_FOR_MASKS = 2**20 - 1, 2**10 - 1
# Kept in meta["custom"], the one entry that survives the export after quantization.
_KEY = "arm_passes_input_bounds"


def _fits(ranges: ValueRanges, value: Any) -> bool:
    low, high = ranges.of(value)
    return max(-low - 1, high) <= LARGEST_SIZE


def _sources(values: Iterable[Node]) -> set[Node]:
    """``values``, and the tensors whose range goes into theirs."""
    found, pending = set(values), list(values)
    while pending:
        read = pending.pop().all_input_nodes
        new = {each for each in read if not is_tensor(each) or dtype_of(each) != torch.bool} - found
        found |= new
        pending += [each for each in new if not isinstance(each.meta.get("val"), torch.SymInt)]
    return found


def _rows_indexed_by(node: Node) -> int:
    """The rows of an embedding that reads all of ``node`` as its indices; 0 if there is none."""
    for user in node.users:
        name = operator_of(user)
        if name == "embedding" and user.args[1] is node:
            return bounds(shape_of(first_input(user))[0])[1]
        if name in RESHAPES | COPIES and user.args[0] is node and (rows := _rows_indexed_by(user)):
            return rows
    return 0


def _is_used_as_mask(node: Node) -> bool:
    """Whether ``node`` is summed, inverted or in an outer product, none of which means anything for ids."""
    for user in node.users:
        name, tensors = operator_of(user), list(filter(is_tensor, user.all_input_nodes))
        is_inverted = name == "sub" and user.args[1] is node and not (tensors[1:] and shape_of(tensors[0]))
        is_outer = name == "mul" and not any(same_shape(shape_of(x), shape_of(user)) for x in tensors)
        if name in ("sum", "cumsum", "rsub") or is_inverted or is_outer:
            return True
        if name in MOVES | CASTS and user.args[0] is node and _is_used_as_mask(user):
            return True
    return False


class Int32Proofs:
    """``has_inputs`` is false for a branch, whose inputs are not the program's."""

    def __init__(self, nodes: list[Node], store: Store, has_inputs: bool) -> None:
        self._nodes, self._store, self._relied = nodes, store, set[Node]()
        inputs = [node for node in nodes if has_inputs and store.is_input(node) and _is_wide(node)]
        self._ids = {node: (0, rows - 1) for node in inputs if (rows := _rows_indexed_by(node))}
        others = (node for node in inputs if node not in self._ids)
        self._least = {
            node: _LEAST_FOR_MASKS if _is_used_as_mask(node) else _LEAST_FOR_IDS for node in others
        }
        self._proved = ValueRanges(nodes, store.data, self._ids)
        self._at_least = self._assuming(0, nodes) if self._least else self._proved

    def _assuming(self, bound: int, nodes: list[Node]) -> ValueRanges:
        assumed = {node: (-max(bound, least), max(bound, least)) for node, least in self._least.items()}
        return ValueRanges(nodes, self._store.data, self._ids | assumed)

    def fit(self, values: list[Any]) -> bool:
        """Whether all ``values`` fit. The caller relies on a yes."""
        if not all(_fits(self._at_least, each) for each in values):
            return False
        self._relied.update(each for each in values if not _fits(self._proved, each))
        return True

    def is_fixed(self, node: Node) -> bool:
        """Whether ``node`` holds one known number."""
        low, high = self._proved.of(node)
        return low == high

    def note_on(self, nodes: list[Node]) -> None:
        """Records the bound that was relied on, if any, where ``assumed_bounds`` finds it."""
        if not self._relied:
            return
        sources = _sources(self._relied)
        cone = [node for node in self._nodes if node in sources]

        def is_too_wide(bound: int) -> bool:
            ranges = self._assuming(bound, cone)
            return not all(_fits(ranges, each) for each in self._relied)

        bound = bisect.bisect_left(range(LARGEST_SIZE + 1), True, key=is_too_wide) - 1
        found = {node.name: max(bound, least) for node, least in self._least.items() if node in sources}
        for node in nodes:
            custom = node.meta.get("custom", {})
            node.meta["custom"] = {**custom, _KEY: narrowest([custom.get(_KEY, {}), found])}


def _is_wide(node: Node) -> bool:
    return is_tensor(node) and dtype_of(node) in (torch.int32, torch.int64)


def narrowest(found: list[Mapping[str, int]]) -> dict[str, int]:
    """The least bound that each input has."""
    pairs = sorted((pair for each in found for pair in each.items()), reverse=True)
    return dict(sorted(dict(pairs).items()))


def assumed_bounds(module: GraphModule) -> dict[str, int]:
    """For each input on which the program's int32 arithmetic rests, the magnitude that it may not exceed."""
    return narrowest([node.meta.get("custom", {}).get(_KEY, {}) for node in module.graph.nodes])
