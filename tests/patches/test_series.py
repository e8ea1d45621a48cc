"""The installed release's series, on a scratch copy of the installed executorch."""

import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.patches

REPOSITORY = Path(__file__).resolve().parents[2]
DISTRIBUTION = importlib.metadata.distribution("executorch")
INSTALLED = Path(DISTRIBUTION.locate_file("executorch"))
SERIES = sorted((REPOSITORY / "patches" / ".".join(DISTRIBUTION.version.split(".")[:2])).glob("*.patch"))
REPRODUCERS = [re.search(r"^Reproducer: (.+)$", patch.read_text(), re.MULTILINE)[1] for patch in SERIES]
FIXES = [name for name in REPRODUCERS if name != "wiring.py"]


def copy_installed(site):
    """Link each file, as an installer does, but copy those that the script could damage."""

    def link_or_copy(source, destination):
        if Path(source).is_relative_to(INSTALLED / "backends" / "arm"):
            shutil.copy2(source, destination)
        else:
            os.symlink(source, destination)

    shutil.copytree(INSTALLED, site / "executorch", copy_function=link_or_copy)


def sources(package):
    return {path.relative_to(package): path.read_bytes() for path in package.glob("backends/arm/**/*.py")}


def python_on(site, *arguments):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(site), str(REPOSITORY)])}
    subprocess.run([sys.executable, *arguments], env=environment, check=True, timeout=600)


def script(site, *arguments):
    python_on(site, REPOSITORY / "scripts" / "apply_patches.py", *arguments, "--target", site)


def reproduce(site, names):
    results = site / "results.json"
    paths = [REPOSITORY / "patches" / "reproducers" / name for name in names]
    python_on(site, Path(__file__).with_name("run_reproducers.py"), results, *paths)
    return json.loads(results.read_text())


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = tmp_path_factory.mktemp("site-packages")
    copy_installed(site)
    return site


@pytest.fixture(scope="module")
def stock(site):
    script(site, "revert")
    return reproduce(site, REPRODUCERS)


@pytest.fixture(scope="module")
def fixed(site):
    """Without the wiring, so that arm_passes cannot stand in for a fix that does not work."""
    script(site, "apply", "--fixes-only")
    return reproduce(site, FIXES)


def test_the_installed_release_has_a_series():
    assert FIXES


@pytest.mark.parametrize("name", REPRODUCERS)
def test_reproducer_fails_on_stock(stock, name):
    assert stock[name].startswith("fails: "), stock[name]


@pytest.mark.parametrize("name", FIXES)
def test_reproducer_passes_once_fixed(fixed, name):
    assert fixed[name] == "passes"


def test_every_reproducer_passes_with_the_wiring(site):
    script(site, "apply")
    assert reproduce(site, REPRODUCERS) == dict.fromkeys(REPRODUCERS, "passes")


def test_git_makes_the_same_edits_and_the_script_reverts_them(site, tmp_path):
    stock_sources = sources(INSTALLED)
    for path, content in stock_sources.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(content)
    (tmp_path / "version.txt").write_text(DISTRIBUTION.version)
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    subprocess.run(["git", "apply", *SERIES], cwd=tmp_path, check=True)

    script(site, "apply")
    assert sources(site / "executorch") == sources(tmp_path) != stock_sources
    script(tmp_path, "revert")
    assert sources(tmp_path) == stock_sources
