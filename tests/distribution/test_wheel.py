"""The wheel, built from the source archive, and what a newcomer gets from it."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import PathDistribution, distribution
from pathlib import Path
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


def run(*command):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, since setuptools writes beside the source."""
    copy = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "src", copy / "src", ignore=shutil.ignore_patterns("*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    run(sys.executable, "-m", "build", "--no-isolation", copy)
    (built,) = copy.glob("dist/recurra-*-py3-none-any.whl")
    return built


def test_the_wheel_holds_every_module_and_nothing_else(wheel):
    source = wheel.parents[1] / "src"
    modules = {path.relative_to(source).as_posix() for path in source.glob("recurra/**/*.py")}
    with ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {name for name in names if ".dist-info/" not in name} == modules | {"recurra/py.typed"}
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)


def lend_requirements(package, extras, site, lent):
    """Link what `package` needs from this environment into `site`, which saves a download."""
    for needed in map(Requirement, package.requires or []):
        marker, key = needed.marker, (needed.name, *needed.extras)
        if key in lent or (
            marker and not any(marker.evaluate({"extra": e}) for e in ["", *extras])
        ):
            continue
        lent.add(key)
        found = distribution(needed.name)
        for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(found.locate_file(top))
        lend_requirements(found, needed.extras, site, lent)


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_the_wheel_works_with_no_compiler_and_names_each_missing_extra(wheel, tmp_path):
    venv.create(tmp_path, symlinks=True)
    python = tmp_path / "bin/python"
    site = Path(sysconfig.get_path("purelib", vars={"base": tmp_path}))
    options = "--no-deps --no-index --no-compile"
    run(sys.executable, "-m", "pip", "--python", python, "install", *options.split(), wheel)
    lend_requirements(PathDistribution(next(site.glob("recurra-*.dist-info"))), [], site, set())
    assert "works" in run(python, Path(__file__).with_name("first_use.py"))
