"""What the three ways of installing bring."""

import os
import re
import sys
from pathlib import Path

from support.interpreters import wrapper

ROOT = Path(__file__).parents[2]
_APT_NAMES = {"opencv": "opencv-python-headless", "pil": "pillow", "yaml": "pyyaml", "zmq": "pyzmq"}


def requirements(file):
    found = set()
    for line in (ROOT / file).read_text().splitlines():
        if not line.startswith("#"):
            found |= requirements(line[3:]) if line.startswith("-r ") else {line}
    return found


def keep_to_apt(graph):
    """Leaves the graph's processes only what package.xml brings. Returns a Python that has all."""
    from_apt = re.findall(r">python3-(\w+)<", (ROOT / "package.xml").read_text())
    names = {each.partition(">=")[0] for each in requirements("requirements-commands.txt")}
    absent = names - {_APT_NAMES.get(name, name) for name in from_apt}
    path = os.environ.get("PYTHONPATH", "")
    graph.environment["ABSENT_MODULES"] = " ".join(absent)
    graph.environment["PYTHONPATH"] = f"{Path(__file__).with_name('absent_modules')}:{path}"
    return wrapper(graph.folder / "venv_python", sys.executable, PYTHONPATH=path)
