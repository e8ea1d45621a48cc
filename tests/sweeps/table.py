"""The table of `make opinfo`'s outcomes in docs/operators.md."""

import re
import textwrap
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
KINDS = ("float", "int8")
LISTED = ("lost", "torch cannot", "ExecuTorch cannot")


def write_table(outcomes):
    """``outcomes`` has the names of the operators, by kind of target and outcome."""
    names = {key: sorted(set(each)) for key, each in outcomes.items()}
    rows = sorted({outcome for _, outcome in names}, key=lambda each: (not each.startswith("right"), each))
    lines = ["| Operators with a sample for which | Float | Int8 |", "|---|---:|---:|"]
    lines += [
        f"| {row} | {' | '.join(str(len(names.get((kind, row), ()))) for kind in KINDS)} |" for row in rows
    ]
    for row in (each for each in rows if each.startswith(LISTED)):
        both = sorted({name for kind in KINDS for name in names.get((kind, row), ())})
        lines += [
            "",
            textwrap.fill(f"{row[0].upper()}{row[1:]}: {', '.join(f'`{each}`' for each in both)}.", 115),
        ]
    table = "\n".join(lines)
    PAGE.write_text(
        re.sub(r"(?s)(?<=<!-- opinfo -->\n).*(?=\n<!-- end -->)", lambda _: table, PAGE.read_text())
    )
