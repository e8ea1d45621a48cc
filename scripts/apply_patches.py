#!/usr/bin/env python3
"""Apply, check or revert the patch series of an ExecuTorch source tree or installed wheel.

Exit status: 0 on success, 1 if `check` finds a patch missing, 2 on a refusal or an error.
"""

import argparse
import importlib.util
import os
import re
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from patch_series import Patch, PatchError, apply, read_series, unapply

PATCHES = Path(__file__).resolve().parent.parent / "patches"


def find_root(target: Path | None) -> Path:
    """Return the directory that holds `backends/arm`, without importing executorch."""
    if target is not None:
        candidates = [target, target / "executorch"]
        problem = f"{target} is not an ExecuTorch source tree or package: it has no backends/arm"
    else:
        spec = importlib.util.find_spec("executorch")
        candidates = [Path(path) for path in (spec and spec.submodule_search_locations) or []]
        problem = f"executorch is not installed for {sys.executable}; name a tree with --target"
    for candidate in candidates:
        if (candidate / "backends" / "arm").is_dir():
            return candidate
    raise PatchError(problem)


def read_version(root: Path) -> str:
    for name, prefix in (("version.txt", r"^\s*"), ("version.py", r"__version__ = ['\"]")):
        if (root / name).is_file():
            text = (root / name).read_text(encoding="utf-8")
            if match := re.search(prefix + r"(\d+\.\d+[\w.+]*)", text):
                return match[1]
    raise PatchError(f"cannot tell the release of {root}: no version in version.txt or version.py")


def choose_series(version: str, wanted: str | None) -> list[Patch]:
    release = re.sub(r"^(\d+\.\d+).*", r"\1", version)
    if wanted not in (None, release, version.partition("+")[0]):
        raise PatchError(f"the target is executorch {version}, not {wanted}")
    series = read_series(PATCHES / release)
    if not series:
        known = ", ".join(sorted({path.parent.name for path in PATCHES.glob("*/*.patch")}))
        raise PatchError(f"there is no series for executorch {version}, only for {known}")
    return series


def read_source(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except UnicodeDecodeError as error:
        raise PatchError(f"{path} is not UTF-8 text") from error


def replace_files(texts: dict[Path, str]) -> None:
    """Replace every file or none.

    Installers link files to their cache, and writing in place would patch every environment
    that shares it. So each text goes to a new file, which is then renamed over the old name.
    """
    with ExitStack() as cleanup:
        staged = {}
        for path, text in texts.items():
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(".patching", ".", path.parent)))
            newline = "\r\n" if b"\r\n" in path.read_bytes() else "\n"
            (folder / "new").write_text(text, encoding="utf-8", newline=newline)
            shutil.copymode(path, folder / "new")
            shutil.copy2(path, folder / "old", follow_symlinks=False)
            staged[path] = folder
        # Python may not notice that bytecode is stale: it compares whole seconds, or nothing.
        for path in staged:
            for bytecode in (path.parent / "__pycache__").glob(f"{path.stem}.*.pyc"):
                bytecode.unlink()
        try:
            for path, folder in staged.items():
                os.replace(folder / "new", path)
        except BaseException:
            for path, folder in staged.items():
                if not (folder / "new").exists():
                    os.replace(folder / "old", path)
            raise


def run(options: argparse.Namespace) -> int:
    root = find_root(options.target)
    version = read_version(root)
    series = choose_series(version, options.release)
    current = {path: read_source(root / path) for patch in series for path in patch.hunks}
    stock, states = unapply(series, current)
    # Also before a revert: a patch that fits neither way was edited, and is not simply absent.
    apply(series, stock)

    reverting = options.command == "revert"
    wanted = [] if reverting else [p for p in series if not (options.fixes_only and p.is_wiring)]
    goal = apply(wanted, stock)
    changed = {root / path: text for path, text in goal.items() if text != current[path]}
    if options.command != "check" and not options.dry_run:
        replace_files(changed)

    print(f"executorch {version} in {root}")
    for patch in series:
        state = states[patch.name]
        if options.command != "check":
            state = _outcome(state, patch in wanted, options.dry_run)
        print(f"  {state:<16}{patch.name[:4]}  {patch.subject}")
    if options.command == "check":
        return int(any(states[patch.name] != "applied" for patch in wanted))
    return 0


def _outcome(state: str, wanted: bool, dry_run: bool) -> str:
    if wanted:
        return "already applied" if state == "applied" else "would apply" if dry_run else "applied"
    return state if state == "not applied" else "would revert" if dry_run else "reverted"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["apply", "check", "revert"])
    parser.add_argument(
        "--target",
        type=Path,
        help="a source tree, an executorch package or its site-packages (default: this Python's executorch)",
    )
    parser.add_argument("--release", help="refuse any release but this one, such as 1.6")
    parser.add_argument(
        "--fixes-only", action="store_true", help="apply or check without the patch that needs arm_passes"
    )
    parser.add_argument("--dry-run", action="store_true", help="say what would change and write nothing")
    options = parser.parse_args(arguments)
    if options.fixes_only and options.command == "revert":
        parser.error("revert removes the whole series; `apply --fixes-only` removes the wiring alone")
    try:
        return run(options)
    except (PatchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
