"""The rules of the import graph that the contracts in pyproject.toml cannot state."""

import ast
import graphlib
from pathlib import Path

import vla_ros

ROOT = Path(vla_ros.__file__).parent
SOURCES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imported_by(path):
    """Yields our modules that a file imports, also within functions or only for their types."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in SOURCES else node.module for name in names)


def test_there_is_no_import_circle():
    graph = {name: set(imported_by(path)) & SOURCES.keys() for name, path in SOURCES.items()}
    order = list(graphlib.TopologicalSorter(graph).static_order())  # a CycleError names the circle
    assert order.index("vla_ros.robot.columns") < order.index("vla_ros.robot.robot")


def test_few_packages_take_all_of_the_nodes_settings():
    """The others take a Robot, and the few further values that they need."""
    users = {
        name.split(".")[1]
        for name, path in SOURCES.items()
        if "PolicyNodeSettings" in path.read_text(encoding="utf-8")
    }
    assert users <= {"cli", "evaluation", "pipeline", "ros", "settings"}
