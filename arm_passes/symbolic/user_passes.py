"""Repairs the raw SymInts that a user's passes leave in a program which is about to be lowered."""

import inspect
import warnings
from collections.abc import Sequence
from typing import Any

from torch.fx import GraphModule
from torch.fx.passes.infra.pass_base import PassResult

from arm_passes.symbolic.raw import find_raw_symints, repair_raw_symints


class RawSymIntWarning(UserWarning):
    """One of the user's passes left a raw SymInt in a node, and the lowering has repaired it."""


class Repairs:
    """Collects its warnings until ``warn``: a pass manager would disguise one that is raised as an error."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def repair(self, graph_module: GraphModule, culprit: str = "A pass") -> bool:
        """Repairs ``graph_module`` in place, and tells whether there was anything to repair."""
        found = dict.fromkeys(
            f"{raw.value} in node '{raw.node.name}'" for raw in find_raw_symints(graph_module)
        )
        if found:
            # A raw value stands for an expression in the input sizes, whatever becomes of other tensors.
            repair_raw_symints(graph_module, mode="input-rooted")
            self.messages.append(
                f"{culprit} left a raw SymInt in the graph: {', '.join(found)}. It is now computed from the "
                "inputs. To correct the pass, use arm_passes.symbolic.materialize_symints."
            )
        return bool(found)

    def after_each(self, passes: Sequence[Any]) -> list[Any]:
        """``passes`` with a repair after each, so that no pass meets the raw values of an earlier one."""
        return [step for each in passes for step in (each, self._after(each))]

    def _after(self, graph_pass: Any) -> Any:
        name = getattr(graph_pass, "__name__", type(graph_pass).__name__)

        def repair_symints(graph_module: GraphModule) -> PassResult:
            return PassResult(graph_module, self.repair(graph_module, f"The pass {name}"))

        return repair_symints

    def warn(self) -> None:
        """Warns at the line of the user's that started the lowering."""
        level, frame = 1, inspect.currentframe()
        while frame and frame.f_globals.get("__name__", "").startswith(("arm_passes.", "executorch.")):
            level, frame = level + 1, frame.f_back
        for message in self.messages:
            warnings.warn(message, RawSymIntWarning, stacklevel=level)
