"""An evaluation folder of release 0.1.0 must open whole in every later one.

In stored/evaluation, with the tiny pi0.5 as `checkpoint`, that release ran `vla-ros eval` with
`ARGUMENTS`. Only the bag's absolute path, in the summary and the report, was changed afterwards.
"""

import hashlib
import json
import os
import shutil

import pytest

from support.pages import Page
from support.saving import STORED
from vla_ros.checkpoints.tensor_files import TensorFiles

ARGUMENTS = (
    *("pick.mcap", "--params-file", "robot.yaml", "--actions", "/arm/commands"),
    *("--stride", 2, "--compare", "seed:=1", "--out", "results"),
)
MODIFIED = 1_700_000_000


@pytest.fixture
def results(tmp_path, packs):
    """The folder as if it had been made here. It knows a bag by its path and modification time."""
    shutil.copytree(STORED / "evaluation", tmp_path, dirs_exist_ok=True)
    (tmp_path / "checkpoint").symlink_to(packs.settings("pi05/tiny")["checkpoint"])
    os.utime(bag := tmp_path.resolve() / "pick.mcap", (MODIFIED, MODIFIED))
    name = f"pick_mcap-{hashlib.sha256(bytes(bag)).hexdigest()[:8]}"
    for folder in list(tmp_path.glob("results/**/pick_mcap-*")):
        folder.rename(folder.with_name(name))
    return tmp_path / "results"


def leaves(tree, path=()):
    if isinstance(tree, dict | list):
        items = tree.items() if isinstance(tree, dict) else enumerate(tree)
        return {at: leaf for key, each in items for at, leaf in leaves(each, (*path, key)).items()}
    return {path: tree}


def contents(folder, pattern):
    return {file: file.read_bytes() for file in folder.glob(pattern)}


@pytest.mark.parametrize("from_predictions", [False, True])
def test_resuming_keeps_every_prediction_and_score(results, cli, from_predictions):
    stored = json.loads((results / "summary.json").read_text())
    del stored["bags"][0]["path"], stored["bags"][0]["folder"]
    del stored["plan"]["parameters"]["center_crop"]  # a default that has changed, of another family
    predictions, tables = contents(results, "trials/*/*/*"), contents(results, "bags/*/steps.csv")
    (results / "report.html").unlink()
    if from_predictions:
        shutil.rmtree(results / "bags")

    outcome = cli("eval", *ARGUMENTS, "--resume", "--json")

    assert outcome.code == 0, outcome.err
    found = leaves(json.loads(outcome.out))
    for path, value in leaves(stored).items():  # the latencies too, so they are the stored ones
        assert found[path] == (pytest.approx(value) if isinstance(value, float) else value), path
    assert contents(results, "trials/*/*/*") == predictions
    assert contents(results, "bags/*/steps.csv") == tables
    page = Page(results / "report.html")
    assert "lift the cup" in page.text
    assert any(tag == "img" for tag, _ in page.tags)


def test_it_is_still_protected(results, cli):
    assert "holds an earlier evaluation" in cli("eval", *ARGUMENTS).err
    changed = cli("eval", *ARGUMENTS, "--resume", "-p", "camera.wrist.rotation:=180")
    assert "made with another `camera`" in changed.err


def test_it_is_not_resumed_by_weights_with_another_head(results, cli, tmp_path):
    """That release knew weights by the middle of each tensor, which here is padding."""
    original = (tmp_path / "checkpoint").resolve()
    (tmp_path / "checkpoint").unlink()
    file = shutil.copytree(original, tmp_path / "checkpoint") / "model.safetensors"
    (bias,) = (t for name, t in TensorFiles.in_file(file).items() if "action_out_proj.b" in name)
    with file.open("r+b") as weights:
        weights.seek(bias.start)
        weights.write(b"\x3f" * 8)
    before = contents(results, "**/*.*")
    assert "2 of its results are old" in cli("eval", *ARGUMENTS, "--resume").err
    assert contents(results, "**/*.*") == before
