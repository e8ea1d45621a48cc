"""Usage: run_reproducers.py RESULTS.json REPRODUCER.py...

Runs the reproducers in one process, because importing torch takes longer than they do.
"""

import json
import runpy
import sys
import traceback
from pathlib import Path


def outcome(reproducer: Path) -> str:
    sys.path[0] = str(reproducer.parent)
    try:
        runpy.run_path(str(reproducer), run_name="__main__")
    except AssertionError as error:
        # An assertion inside torch or executorch is a crash, not the fault on show.
        raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
        return f"fails: {error}" if raised_in.parent == reproducer.parent else traceback.format_exc()
    except Exception:
        return traceback.format_exc()
    return "passes"


if __name__ == "__main__":
    results, *reproducers = map(Path, sys.argv[1:])
    results.write_text(json.dumps({path.name: outcome(path.resolve()) for path in reproducers}))
