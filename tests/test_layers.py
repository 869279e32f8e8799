"""Imports point one way."""

import ast

import pytest

from helpers.support import ROOT

LAYERS = [
    {"diagnostics"},
    {"hardware"},
    {"dialect"},
    {"layout"},
    {"syntax"},
    {"execution"},
    {"analysis"},
    {"transforms"},
    {"formats"},
    {"report", "devices", "golden"},
    {"project"},
    {"api", "ops", "plugin"},
    {"cli"},
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}


def imported_packages(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "relative imports would hide from this test"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("vyreir."))


def wrong_way(package, source):
    others = set(imported_packages(source)) - {package, "__version__"}
    return sorted(other for other in others if RANK.get(other, len(LAYERS)) >= RANK[package])


def test_each_package_imports_only_those_before_it():
    paths = [path.relative_to(ROOT) for path in (ROOT / "vyreir").rglob("*.py")]
    found = {
        str(path): wrong_way(path.parts[1].removesuffix(".py"), (ROOT / path).read_text())
        for path in paths
        if path.parts[1] != "__init__.py"
    }
    assert len(found) > 100
    assert {path: others for path, others in found.items() if others} == {}


@pytest.mark.parametrize(
    "source", ["import vyreir.syntax.parser", "def f():\n    from vyreir import syntax"]
)
def test_an_import_the_wrong_way_is_noticed(source):
    assert wrong_way("dialect", source) == ["syntax"]
