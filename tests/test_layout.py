"""What the import linter does not see."""

import graphlib
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import grimp

import arm_passes

SOURCES = sorted(Path(arm_passes.__file__).parent.rglob("*.py"))


def test_no_import_cycle():
    graph = grimp.build_graph("arm_passes", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(SOURCES)


def test_no_folder_but_the_passes_is_crowded():
    assert [
        folder.name for folder, files in Counter(each.parent for each in SOURCES).items() if files > 16
    ] == ["passes"]


def test_private_modules_are_imported_in_upstream_only():
    private = re.compile(r"^\s*(from|import) (torch|torchao|executorch)\S*(\._| import _)", re.MULTILINE)
    assert {each.parent.name for each in SOURCES if private.search(each.read_text())} == {"upstream"}


def test_the_command_and_the_manifest_need_no_torch():
    code = "import sys, arm_passes.cli; from arm_passes.buckets import Manifest\n"
    code += "assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
