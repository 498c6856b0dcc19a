"""What a move breaks without any import failing: modules named in text, and paths to data."""

import ast
import re
from pathlib import Path

from support.dependencies import ROOT
from vla_ros.core import user_files

FOLDERS = ("vla_ros", "launch", "benchmarks", "training")
SOURCES = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")]
MANUAL = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "Makefile", ROOT / "pyproject.toml"]
# vla_ros.msg is generated. The others are the names of entry point groups.
NOT_IN_THE_TREE = (
    "vla_ros.action",
    "vla_ros.codecs",
    "vla_ros.msg",
    "vla_ros.outputs",
    "vla_ros.simulators",
)


def is_defined(dotted):
    """Whether it is a module, or a name that appears in one. Nothing is imported."""
    path = ROOT
    for part in dotted.split("."):
        if not (path / part).is_dir():
            module = (path / part).with_suffix(".py")
            names = re.findall(r'"(\w+)"|^(\w+) =', (path / "__init__.py").read_text(), re.M)
            return module.exists() or any(part in each for each in names)
        path /= part
    return True


def test_every_module_that_is_named_in_text_exists():
    named = {
        (path.name, name)
        for path in SOURCES + MANUAL
        for name in re.findall(r"(?<![\w/.])vla_ros(?:\.[a-z_0-9]+)+", path.read_text())
        if not name.startswith(NOT_IN_THE_TREE) and not name.endswith(".json")
    }
    assert len(named) > 100
    assert [each for each in named if not is_defined(each[1])] == []


def test_every_path_built_from_a_modules_file_exists():
    built = []
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_text())):
            if not isinstance(node, ast.BinOp | ast.Call):
                continue
            names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
            if names == {"Path", "__file__"}:
                built.append(eval(ast.unparse(node), {"Path": Path, "__file__": str(path)}))
    assert len(built) > 10
    assert [each for each in built if not each.exists()] == []


def test_messages_name_our_files_only_by_where_they_are_installed():
    ours = re.compile(r"(?<![\w/])(docs|config|training|benchmarks)/\w|requirements-")
    resolved, bare = [], []
    for path in (ROOT / "vla_ros").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Expr) or path.name == "reference.py":
                continue  # a docstring, or the manual itself
            is_lookup = isinstance(node, ast.Call) and ast.unparse(node.func) == "installed_file"
            for child in ast.iter_child_nodes(node):
                if isinstance(child, ast.Constant) and ours.search(str(child.value)):
                    (resolved if is_lookup else bare).append(child.value)
    assert bare == ["config/sim_"]  # which `simulate` completes, and then looks up
    assert len(resolved) > 5
    assert [name for name in resolved if not user_files.installed_file(name).is_file()] == []


def test_an_installed_package_finds_its_files_in_share(tmp_path, monkeypatch):
    package, share = tmp_path / "lib/python3.11/site-packages/vla_ros", tmp_path / "share/vla_ros"
    for folder in (package / "sim", share / "config"):
        folder.mkdir(parents=True)
    monkeypatch.setattr(user_files, "__file__", str(package / "core/user_files.py"))
    assert user_files.user_path("package://vla_ros/config/a.yaml") == share / "config/a.yaml"
    assert user_files.user_path("package://vla_ros/sim/policies") == package / "sim/policies"
