import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
LISTS = [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]
VERSIONS = {each.name: each.specifier for group in LISTS for each in map(Requirement, group)}


@pytest.mark.parametrize("version", ["0.10.0", "0.11.1", "0.12.2"])
def test_a_release_of_jax_that_crashes_or_is_slow_is_excluded(version):
    assert version not in VERSIONS["jax"]


def test_every_dependency_has_a_lower_bound():
    unbounded = [name for name, clauses in VERSIONS.items() if not any(each.operator == ">=" for each in clauses)]
    assert unbounded == ["jaxsemiring"]


@pytest.mark.parametrize(
    ("name", "version"), [("numpy", "2.0.2"), ("safetensors", "0.5.3"), ("pydantic", "2.5.0"), ("submitit", "1.5.2")]
)
def test_a_release_that_lacks_what_we_call_is_excluded(name, version):
    assert version not in VERSIONS[name]
