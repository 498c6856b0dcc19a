import os

import pytest

from support.commands import Outcome
from vla_ros.cli.main import main


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs a command in this process, in the test's own folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capfd.readouterr()
        outcome = Outcome(main([str(word) for word in words]), *capfd.readouterr())
        assert "Traceback" not in outcome.err
        return outcome

    return run


@pytest.fixture
def real_files(pytestconfig):
    if not (folder := os.environ.get("VLA_ROS_REAL_FILES")):
        pytest.skip("VLA_ROS_REAL_FILES names no folder")
    return pytestconfig.invocation_params.dir / folder  # `cli` changes the working folder
