"""What the import linter does not see."""

import graphlib
import importlib
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import grimp

import arm_passes
from arm_passes.passes.pipeline import TABLE

PACKAGE = Path(arm_passes.__file__).parent
SOURCES = sorted(PACKAGE.rglob("*.py"))


def test_no_import_cycle():
    imports = {module: GRAPH.find_modules_directly_imported_by(module) for module in GRAPH.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(SOURCES)


def test_no_folder_is_crowded():
    assert max(Counter(each.parent for each in SOURCES).values()) <= 16


def passes_in(module):
    classes = [each for each in vars(importlib.import_module(module)).values() if isinstance(each, type)]
    return {each for each in classes if each.__module__ == module and each.__name__.endswith("Pass")}


GRAPH = grimp.build_graph("arm_passes", cache_dir=None)
FILES_OF_PASSES = {
    each for each in GRAPH.find_descendants("arm_passes.passes") if ".base." not in each and passes_in(each)
}


def test_the_table_has_every_pass():
    listed = {row.ours for rows in TABLE.values() for row in rows} - {None}
    assert listed == {each for module in FILES_OF_PASSES for each in passes_in(module)}


def test_each_file_of_passes_has_its_test_file():
    paths = (each.split(".")[1:] for each in FILES_OF_PASSES)
    expected = [Path(__file__).parent.joinpath(*folders, f"test_{name}.py") for *folders, name in paths]
    assert [each for each in expected if not each.is_file()] == []


def test_no_pass_imports_from_another():
    for module in FILES_OF_PASSES:
        assert not GRAPH.find_modules_directly_imported_by(module) & FILES_OF_PASSES, module


def test_private_modules_are_imported_in_upstream_only():
    private = re.compile(r"^\s*(from|import) (torch|torchao|executorch)\S*(\._| import _)", re.MULTILINE)
    users = [each.relative_to(PACKAGE) for each in SOURCES if private.search(each.read_text())]
    assert {each.parts[0] for each in users} == {"upstream"}


def test_the_command_and_the_manifest_need_no_torch():
    code = "import sys, arm_passes.cli; from arm_passes.buckets import Manifest\n"
    code += "assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
