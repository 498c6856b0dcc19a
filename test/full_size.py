"""The full-size cases, by hand: `make parity-full PARITY=FOLDER`."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from support.packs import Case, LocalPolicy, case_names, distance, pack_settings
from vla_ros import load_policy
from vla_ros.checkpoints.folders import locate_folder
from vla_ros.demo.seeded_weights import materialize

pytestmark = pytest.mark.timeout(3600)


@pytest.fixture
def root():
    folder = os.environ.get("VLA_ROS_PARITY")
    assert folder, "Name the folder that holds internvla_a1/full and the others: PARITY=FOLDER"
    return Path(folder)


@pytest.fixture
def settings(family, root, tmp_path):
    kept = os.environ.get("VLA_ROS_SEEDED")
    folder = Path(kept or tmp_path) / family
    if not folder.exists():
        materialize(root / family / "full", folder)
    yield pack_settings(folder)
    if not kept:
        shutil.rmtree(folder)


def cases(family, root):
    names = case_names(f"{family}/full", root)
    assert names
    return {name: Case.read(f"{family}/full", name, root) for name in names}


@pytest.mark.parametrize("family", ["internvla_a1", "pi0", "pi05", "smolvla", "openvla"])
def test_actions(family, root, settings):
    for name, case in cases(family, root).items():
        with load_policy(**settings, **case.settings) as policy:
            prediction = policy.predict(case.observation, case.noise)
            error = case.check(prediction, family)
            seconds, peak = prediction.timings["total"], policy.peak_memory() / 2**30
        print(f"\n{family} {name}: off by {error:.1e}, {seconds:.1f} s, {peak:.1f} GiB")


@pytest.mark.parametrize("family", ["openvla"])
def test_logits(family, root, settings):
    for name, case in cases(family, root).items():
        logits = LocalPolicy({**settings, **case.settings}).logits(case.observation)
        error = distance(logits, case.tensors["action_logits"])
        print(f"\n{family} {name}: logits off by {error:.1e}")
        assert error <= 3e-4


@pytest.fixture
def trained(settings, tmp_path):
    """The full pack with SmolVLM2's weights and tokenizer, which must be in the hub's cache."""
    hub = locate_folder("HuggingFaceTB/SmolVLM2-500M-Video-Instruct", "backbone", ["*.safetensors"])
    folder = shutil.copytree(settings["checkpoint"], tmp_path / "trained")
    weights, prefix = load_file(folder / "model.safetensors"), "model.vlm_with_expert.vlm."
    trained = {prefix + name: each for name, each in load_file(hub / "model.safetensors").items()}
    shared = weights.keys() & trained.keys()
    assert len(shared) == 345
    save_file(weights | {name: trained[name].bfloat16() for name in shared}, folder / "new")
    (folder / "new").replace(folder / "model.safetensors")
    for path in folder.glob("tokenizer*"):  # as in a real checkpoint, which names the hub's
        path.unlink()
    del weights, trained
    yield {**settings, "checkpoint": folder, "int8_cache_size": 0.0}
    shutil.rmtree(folder)


def run_trained(keywords, case, monkeypatch):
    """The prediction, and the outputs of the tower and of the last language layer."""
    policy, seen = LocalPolicy(keywords), {}
    model, prefix = policy.family._model, policy.family._model.prefix

    def watch(images, *inputs):
        kv = prefix(images, *inputs)
        seen.update(embeddings=images.clone(), keys=kv[-1, 0].clone(), values=kv[-1, 1].clone())
        return kv

    monkeypatch.setattr(model, "prefix", watch)
    prediction = policy.predict(case.observation, case.noise)
    actions = torch.from_numpy(prediction.normalized[:, : policy.info.action_width])
    return prediction, {**seen, "actions": actions}


@pytest.mark.parametrize("family", ["smolvla"])
def test_trained_backbone(family, root, trained, monkeypatch):
    pack = "smolvla/trained_backbone"
    names = case_names(pack, root)
    assert names
    for name in names:
        case = Case.read(pack, name, root)
        prediction, exact = run_trained(trained, case, monkeypatch)
        print(f"\n{pack} {name}: off by {case.check(prediction, pack):.1e}")
        _, got = run_trained({**trained, "precision": "int8"}, case, monkeypatch)
        errors = {key: float((got[key] - each).norm() / each.norm()) for key, each in exact.items()}
        print("  int8, RMS:", ", ".join(f"{key} {error:.2%}" for key, error in errors.items()))
        assert errors["values"] <= 0.04
        assert errors["actions"] <= 0.015
