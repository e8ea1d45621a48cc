"""Applies our table of passes to a list that Arm's pass manager has built."""

import copy
from collections.abc import Sequence
from typing import Any

from arm_passes.passes.pipeline import DROP, INSTEAD, Stage, When, rows_of
from arm_passes.upstream import hardware
from arm_passes.upstream.arm import missing, stock_pass
from arm_passes.upstream.hooks import stock_backend_passes
from arm_passes.upstream.older_releases import ABSENT_PASSES


def _as_subclass(stock: Any, ours: type) -> Any:
    """Keeps the settings that Arm's pass manager gave the stock pass."""
    corrected = copy.copy(stock)
    corrected.__class__ = ours
    return corrected


def corrected_passes(stock: list[Any], stage: Stage, facts: When) -> list[Any]:
    """The passes of ``stage``: the ``stock`` ones, less those that we drop or replace, and ours."""
    replaced, dropped, added = {}, set(), dict[str, list[type]]()
    for row in rows_of(stage, facts):
        if row.ours is DROP:
            if row.stock not in ABSENT_PASSES:  # A pass that upstream has renamed is refused here.
                dropped.add(stock_pass(row.stock))
        elif row.stock == INSTEAD:
            replaced[stock_pass(row.ours.__name__)] = row.ours
        else:
            added.setdefault(row.stock, []).append(row.ours)
    corrected, last = [], added.pop("", [])
    for each in stock:
        corrected += [cls() for cls in added.pop(type(each).__name__, ())]
        if type(each) not in dropped:
            corrected.append(_as_subclass(each, replaced[type(each)]) if type(each) in replaced else each)
    if added:
        raise missing(f"{' or '.join(added)} in its {stage.value} pipeline")
    return corrected + [cls() for cls in last]


def facts_of(family: str | None, compiler_flags: Sequence[str]) -> When:
    """What the table needs to know of a target: TOSA, EthosU or Vgf."""
    if family != "EthosU":
        return When.COMPILED if family == "Vgf" else When.ALWAYS
    facts, flags = When.COMPILED | When.ETHOS_U, dict(each.partition("=")[::2] for each in compiler_flags)
    if flags.get("--accelerator-config", "").lower() in ("ethos-u55-32", "ethos-u55-64"):
        facts |= When.SMALL_U55
    return facts if flags.get("--memory-mode") == "Sram_Only" else facts | When.BUFFERED_WEIGHTS


def pass_list(compile_spec: Any, *, dynamic: bool = True) -> list[type]:
    """The classes of the passes that lower a delegate for ``compile_spec``, in order.

    Arm's skip settings and registered insertions are applied.
    """
    facts = facts_of(hardware.family_of(compile_spec), compile_spec.compiler_flags)
    facts |= When.DYNAMIC if dynamic else When.ALWAYS
    return [type(each) for each in corrected_passes(stock_backend_passes(compile_spec), Stage.BACKEND, facts)]
