"""The manual's commands make keys that only their owner can read, and a server with TLS."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.packs import first_case
from support.servers import Server
from vla_ros import VlaError, load_policy
from vla_ros.runtime.remote.api_key import read_api_key
from vla_ros.serving.access import load_tls

MANUAL = (Path(__file__).parents[2] / "docs/serving.md").read_text()
pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="the commands need openssl")


@pytest.fixture
def home(monkeypatch):
    """A home that others may enter, which pytest's own folders are not, with the manual's keys."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        monkeypatch.setenv("HOME", folder)
        commands = re.findall(r"^\(umask.*?\)$", MANUAL, re.MULTILINE | re.DOTALL)
        script = "\n".join(commands).replace("gpu-box", "localhost")
        subprocess.run(["sh", "-ec", script], check=True, capture_output=True, umask=0o022)
        yield Path(folder)


def test_a_key_that_others_can_read_is_refused(home):
    def read_both():
        return read_api_key("~/.vla_key"), load_tls("~/vla_certificate.pem", "~/.vla_tls_key")

    assert all(read_both())
    for name in (".vla_tls_key", ".vla_key"):
        assert (home / name).stat().st_mode & 0o777 == 0o600
        (home / name).chmod(0o644)
        with pytest.raises(VlaError, match=f"Every user.*{name}.*chmod 600"):
            read_both()
    home.chmod(0o750)
    assert all(read_both())


@pytest.mark.slow
def test_the_server_speaks_only_tls(home, packs, tmp_path, monkeypatch):
    key = {"api_key_file": "~/.vla_key"}
    tls = ["--tls-certificate", "~/vla_certificate.pem", "--tls-key", "~/.vla_tls_key"]
    with Server(tmp_path, packs.settings("act/tiny", **key), *tls) as server:
        address, case = f"wss://localhost:{server.port}", first_case("act/tiny")
        with pytest.raises(VlaError, match="Cannot reach"):
            load_policy(placement=server.address, connect_timeout=0.5)
        with pytest.raises(VlaError, match="certificate verify failed"):
            load_policy(placement=address, **key)
        monkeypatch.setenv("SSL_CERT_FILE", str(home / "vla_certificate.pem"))
        with pytest.raises(VlaError, match="HTTP 401"):
            load_policy(placement=address)
        with load_policy(placement=address, shrink_images=False, **key) as policy:
            actions = policy.predict(case.observation).actions
    assert actions == pytest.approx(case.tensors["actions"], abs=1e-2)
