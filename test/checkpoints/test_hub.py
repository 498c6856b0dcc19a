"""A hub id gives what its folder gives, through the real client and a stand-in hub on loopback."""

import hashlib
import http.server
import json
import logging
import shutil
import threading
from pathlib import Path
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest
from huggingface_hub import constants

from support.openpi_folders import LORA, copy_folder
from support.packs import describe
from vla_ros import VlaError

NAME = "me/tuned"
COMMITS = {"main": "a" * 40, "v1": "b" * 40}


class Hub(http.server.ThreadingHTTPServer):
    """Serves one repository, whose revisions are the folders in `root`."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.requests = root, []

    def files(self, revision):
        folder = self.root / revision
        return {str(p.relative_to(folder)): p for p in folder.rglob("*") if p.is_file()}

    def downloaded(self):
        cached = Path(constants.HF_HUB_CACHE).glob("*/snapshots/*")
        return {str(p.relative_to(each)) for each in cached for p in each.rglob("*") if p.is_file()}


def digest(path):
    return hashlib.sha1(path.read_bytes()).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        parts = unquote(urlsplit(self.path).path).strip("/").split("/")
        revision = next((name for name, sha in COMMITS.items() if {name, sha} & {*parts}), "main")
        files, headers = self.server.files(revision), {"X-Repo-Commit": COMMITS[revision]}
        if "resolve" in parts:
            path = files["/".join(parts[4:])]
            body, headers["ETag"] = path.read_bytes(), f'"{digest(path)}"'
        elif "tree" in parts:
            entries = [
                {"type": "file", "path": name, "size": path.stat().st_size, "oid": digest(path)}
                for name, path in files.items()
            ]
            body = json.dumps(entries).encode()
        else:
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": NAME, "sha": COMMITS[revision], "siblings": siblings}).encode()
        self.send_response(200)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub(tmp_path / "hub") as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


@pytest.fixture
def upload(hub, packs):
    return lambda pack, to="main": shutil.copytree(packs.folder(pack) / "checkpoint", hub.root / to)


def fingerprint(checkpoint, **settings):
    return describe({"checkpoint": checkpoint, **settings}).info.fingerprint


def test_a_cache_that_another_library_half_filled_is_completed(hub, upload, monkeypatch):
    folder = upload("openvla/tiny")
    ranges = {"action": {"q01": [-0.01] * 7, "q99": [0.01] * 7}}
    (folder / "dataset_statistics.json").write_text(json.dumps({"bridge_orig": ranges}))
    for name in hub.files("main").keys() - {"dataset_statistics.json"}:
        huggingface_hub.hf_hub_download(NAME, name)
    key = {"stats_key": "bridge_orig"}
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert "may be missing" in describe({"checkpoint": NAME, **key}).info.warnings[0]
    assert fingerprint(NAME, **key) == fingerprint(folder, **key)
    assert not describe({"checkpoint": NAME, **key}).info.warnings


@pytest.mark.parametrize("mark", ["action_head--1_checkpoint.pt", "modeling_prismatic.py"])
def test_openvla_oft_is_refused_by_id_too(hub, upload, mark):
    (upload("openvla/tiny") / mark).write_text("NUM_ACTIONS_CHUNK")
    with pytest.raises(VlaError, match="OpenVLA-OFT"):
        fingerprint(NAME, stats_key="bridge_orig")
    assert not any(name.endswith(".pt") for name in hub.downloaded())


@pytest.mark.parametrize("place", ["main", "main/pretrained_model"])
def test_only_the_checkpoint_is_fetched_and_only_once(hub, upload, place, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("huggingface_hub"), "propagate", True)
    folder = upload("pi05/tiny", place)
    upload("pi0/tiny", "main/checkpoints/001000/pretrained_model")
    (hub.root / "main/checkpoints/001000/optimizer_state.safetensors").write_text("large")
    assert fingerprint(NAME) == fingerprint(folder)
    assert not any(name.startswith("checkpoints") for name in hub.downloaded())
    assert "No files matched" not in caplog.text
    hub.requests.clear()
    assert fingerprint(NAME) == fingerprint(folder)
    assert not hub.requests


def test_revision_and_subfolder(hub, upload):
    first = upload("pi05/tiny", "main/checkpoints/001000/pretrained_model")
    upload("pi0/tiny", "main/checkpoints/002000/pretrained_model")
    tagged = upload("smolvla/tiny", "v1/best")
    with pytest.raises(VlaError, match=f"several.*{NAME}:checkpoints/001000/pretrained_model, "):
        fingerprint(NAME)
    assert not hub.downloaded()
    assert fingerprint(f"{NAME}:checkpoints/001000") == fingerprint(first)
    assert fingerprint(f"{NAME}@v1:best") == fingerprint(tagged)
    assert fingerprint(f"{NAME}@{COMMITS['v1']}:best/") == fingerprint(tagged)
    with pytest.raises(VlaError, match="has no checkpoint files in worst"):
        fingerprint(f"{NAME}@v1:worst")


def test_an_openpi_folder_is_fetched_without_its_training_state(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = copy_folder(LORA, hub.root / "main/29999")
    shutil.copytree(folder / "params", folder / "train_state")
    config = {"openpi_config": "pi05_droid"}
    assert fingerprint(NAME, **config) == fingerprint(folder, **config)
    assert not any("train_state" in name for name in hub.downloaded())
