"""The declared ranges. `make check-install` installs and runs both ends of them."""

import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def ranges(lines):
    requirements = map(Requirement, lines)
    return {canonicalize_name(r.name): r.specifier for r in requirements if r.name != "vfl"}


CORE = ranges(PROJECT["dependencies"])


@pytest.mark.parametrize(
    ("name", "version"),
    [
        pytest.param("dp-accounting", "0.5.1", id="lacks get_epsilon_gaussian"),
        pytest.param("dp-accounting", "0.7.0", id="pins typing-extensions"),
        pytest.param("grpcio", "1.74.0", id="names trusted peers to strangers"),
        pytest.param("tenseal", "0.3.16", id="cannot read the keys of 0.3.18"),
        pytest.param("typer", "0.20.0", id="imports names that Click 9 removes"),
    ],
)
def test_a_version_with_a_known_fault_is_excluded(name, version):
    assert version not in CORE[name]


def test_every_install_has_the_same_seal():
    [only] = CORE["tenseal"]
    assert only.operator == "==" and "*" not in only.version


@pytest.mark.parametrize("name", ["dp-accounting", "grpcio", "msgspec", "numpy"])
def test_what_parties_must_compute_alike_has_an_upper_bound(name):
    assert "999" not in CORE[name]


def test_the_classifiers_name_exactly_the_allowed_pythons():
    allowed = SpecifierSet(PROJECT["requires-python"]).filter(f"3.{n}" for n in range(99))
    last_parts = (classifier.split(" :: ")[-1] for classifier in PROJECT.get("classifiers", []))
    assert [part for part in last_parts if part.startswith("3.")] == list(allowed)


@pytest.mark.parametrize("group", ["core", *EXTRAS])
def test_the_constraints_pin_every_requirement_within_its_range(group):
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = ranges(line for line in lines if not line.startswith("#"))
    for name, allowed in (CORE if group == "core" else ranges(EXTRAS[group])).items():
        [pin] = pins[name]
        assert pin.operator == "==" and pin.version in allowed, name
