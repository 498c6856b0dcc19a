"""The full-size cases, by hand: `make parity-full PARITY=FOLDER`."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from support.packs import Case, LocalPolicy, case_names, distance, pack_settings
from vla_ros import load_policy
from vla_ros.checkpoints.folders import locate_folder
from vla_ros.demo.seeded_weights import materialize
from vla_ros.worker.warm_up import warm_up

pytestmark = pytest.mark.timeout(3600)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

FAMILIES = ["internvla_a1", "pi0", "pi05", "smolvla", "openvla"]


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


@pytest.mark.parametrize("placement", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("family", FAMILIES)
def test_actions(family, placement, root, settings):
    for name, case in cases(family, root).items():
        with load_policy(**{**settings, **case.settings, "placement": placement}) as policy:
            if placement == "cuda":  # so that the case runs in graphs
                policy.warm_up(list(case.observation.images), case.observation.task)
                assert not policy.warnings
            prediction = policy.predict(case.observation, case.noise)
            error = case.check(prediction, family)
            seconds, peak = prediction.timings["total"], policy.peak_memory() / 2**30
        print(f"\n{family} {name}: off by {error:.1e}, {seconds:.1f} s, {peak:.1f} GiB")


@needs_gpu
@pytest.mark.parametrize("compile", [False, True], ids=["plain", "compiled"])
@pytest.mark.parametrize("family", FAMILIES)
def test_bfloat16_on_cuda(family, compile, root, settings):
    case = max(cases(family, root).values(), key=lambda case: len(case.observation.images))
    changes = {"placement": "cuda", "precision": "bfloat16", "compile": compile}
    policy = LocalPolicy({**settings, **case.settings, **changes})
    warm_up(policy.family, list(case.observation.images), case.observation.task)
    assert not policy.backend.warnings
    if family == "openvla":
        logits, expected = policy.logits(case.observation), case.tensors["action_logits"]
        same = int(np.cumprod(logits.argmax(1) == expected.argmax(1)).sum())
        print(f"\n{family}: the first {same} of {len(logits)} tokens are the reference's")
        error = (logits - expected)[: same + 1]
    else:
        expected = case.tensors["actions_normalized"]
        normalized = policy.predict(case.observation, case.noise).normalized
        error = normalized[:, : expected.shape[1]] - expected
    print(f"\n{family}: off by {abs(error).max():.1e}, RMS {np.sqrt(np.mean(error**2)):.1e}")
    case.check_bfloat16(policy)


@pytest.mark.parametrize("placement", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("family", ["openvla"])
def test_logits(family, placement, root, settings):
    for name, case in cases(family, root).items():
        policy = LocalPolicy({**settings, **case.settings, "placement": placement})
        logits = policy.logits(case.observation)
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
