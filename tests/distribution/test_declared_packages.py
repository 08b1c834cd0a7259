"""The source, pyproject.toml, the lock and the workflow agree on what is needed."""

import re
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from recurra.extras import EXTRAS

ROOT = Path(__file__).parents[2]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
PROJECT = SETTINGS["project"]


def expanded(lines):
    """Requirements by name, with Recurra's own extras written out."""
    found = {}
    for needed in map(Requirement, lines):
        if needed.name != "recurra":
            found[canonicalize_name(needed.name)] = needed
        else:
            for extra in needed.extras:
                found |= expanded(PROJECT["optional-dependencies"][extra])
    return found


def test_the_lock_pins_all_that_is_declared_within_its_range():
    lines = (ROOT / "requirements-dev.lock").read_text("utf-8").splitlines()
    locked = expanded(line for line in lines if not line.startswith("#"))
    tools = [line for group in SETTINGS["dependency-groups"].values() for line in group]
    for name, needed in expanded([*PROJECT["dependencies"], "recurra[all]", *tools]).items():
        (pin,) = locked[name].specifier
        assert pin.operator == "==", name
        assert pin.version in needed.specifier, name


def test_all_brings_every_feature():
    features = ",".join(PROJECT["optional-dependencies"].keys() - {"all", "benchmarks"})
    assert expanded(["recurra[all]"]) == expanded([f"recurra[{features}]"])


def test_every_optional_import_names_an_extra_that_brings_it():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("src/recurra/**/*.py"))
    assert set(re.findall(r'\brequire\(\s*"(\w+)', source)) == EXTRAS.keys()
    owners = packages_distributions()
    through_others = {"cloudpickle": ["neurogym"], "gymnasium": ["neurogym"]}
    for module, extra in EXTRAS.items():
        packages = through_others.get(module) or owners.get(module, [module])
        assert expanded([f"recurra[{extra}]"]).keys() & map(canonicalize_name, packages), module


def test_the_workflow_tests_the_oldest_torch_allowed():
    (oldest,) = expanded(PROJECT["dependencies"])["torch"].specifier
    assert f"torch=={oldest.version}.0" in (ROOT / ".github/workflows/test.yml").read_text("utf-8")
