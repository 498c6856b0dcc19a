import pytest

from support.servers import Server

KEY = "a-key-that-must-stay-secret"


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    monkeypatch.delenv("VLA_ROS_API_KEY", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="session")
def pi0(packs, tmp_path_factory):
    parameters = packs.settings("pi0/tiny", num_steps=2)
    limits = ["--max-queue", 7, "--max-connections", 12]
    with Server(tmp_path_factory.mktemp("pi0"), parameters, *limits) as server:
        yield server


@pytest.fixture(scope="session")
def internvla(packs, tmp_path_factory):
    """This one wants a key."""
    parameters = packs.settings(
        "internvla_a1/tiny", control_rate=30, task="tidy up", foresight=True
    )
    with Server(tmp_path_factory.mktemp("internvla"), parameters, key=KEY) as server:
        yield server
