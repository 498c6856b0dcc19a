import gc
import os
import signal
import sys

# Idle threads of NumPy and torch would spin on another test's core. A policy sets its own number.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# As in a worker. It must precede torch, or busy cores slow the tests tenfold.
os.environ.setdefault("GOMP_SPINCOUNT", "5000")

import pytest
from hypothesis import settings

from support.packs import Packs, Variant

os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
if os.environ.get("ROS_DISTRO") == "humble":  # which does not know that variable
    os.environ["ROS_LOCALHOST_ONLY"] = "1"
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"  # or a wrongly typed field is sent as zero
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# Hundreds of processes start. Containers often forbid bytecode files, and each would compile anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# In a shell's background job SIGINT is ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    # Tests of nodes wait in real time. One worker starts on them while the others compute.
    items.sort(key=lambda item: item.path.parent.name != "ros")


def pytest_collection_finish():
    gc.freeze()  # or every full collection scans torch and all the tests


@pytest.fixture(scope="session")
def packs(tmp_path_factory):
    return Packs(tmp_path_factory.mktemp("packs"))


@pytest.fixture
def variant(tmp_path):
    return lambda pack: Variant(pack, tmp_path)


@pytest.fixture
def graph(tmp_path):
    from support.ros import Graph, private_domain  # here, so that other tests run without ROS

    # This process plays the robot. Once earlier tests have filled it with torch's compiler, one
    # collection would silence every sensor for a second.
    gc.disable()
    try:
        with private_domain() as domain:
            graph = Graph(domain, tmp_path)
            yield graph
            graph.close()
    finally:
        gc.enable()


@pytest.fixture
def cli(request, capfd, tmp_path, monkeypatch):
    """Runs a command and its policy in this process, in the test's own folder.

    `run_command` runs one in processes of its own.
    """
    from support.commands import Outcome  # here, so that the GPU tests need none of these
    from support.local_worker import use_local_workers
    from vla_ros.cli.main import main

    monkeypatch.chdir(tmp_path)
    if "graph" not in request.fixturenames:  # a policy here would hold up the robot's sensors
        use_local_workers(monkeypatch)

    def run(*words):
        capfd.readouterr()
        outcome = Outcome(main([str(word) for word in words]), *capfd.readouterr())
        assert "Traceback" not in outcome.err
        return outcome

    return run


@pytest.fixture
def real_files(pytestconfig):
    if not (folder := os.environ.get("VLA_ROS_SHARED")):
        pytest.skip("VLA_ROS_SHARED names no folder")
    return pytestconfig.invocation_params.dir / folder / "real_files"  # `cli` changes the folder
