"""The manual's lists agree with the code."""

import ast
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("package", ["", ".neural", ".bidirectional", ".studies"])
def test_the_reference_has_what_is_exported_and_no_more(package):
    module = importlib.import_module(f"jaxsemiring{package}")
    listed = re.findall(rf"^::: {re.escape(module.__name__)}\.(\w+)$", read("docs/reference.md"), re.MULTILINE)
    assert sorted(listed) == sorted(module.__all__)
    assert [name for name in listed if not getattr(module, name).__doc__] == []


def test_packages_import_only_what_the_architecture_says():
    allowed = {"numerics": {"numerics", "errors"}}
    table = read("docs/architecture.md").split("\n## ")[1]
    for package, below in re.findall(r"^\| `(\w+)` \|.*\|(.*)\|$", table, re.MULTILINE):
        allowed[package] = {package}.union(*(allowed[name] for name in ["numerics", *re.findall(r"\w+", below)]))

    others = set()
    for path in ROOT.glob("jaxsemiring/*/**/*.py"):
        package = path.relative_to(ROOT).parts[1]
        for node in ast.walk(ast.parse(read(path))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxsemiring"):
                names = {f"{node.module}.{alias.name}".split(".")[1] for alias in node.names}
                others |= {(package, name) for name in names & allowed.keys() - allowed[package]}
    assert others == {("automata", "formats"), ("transducers", "formats")}
