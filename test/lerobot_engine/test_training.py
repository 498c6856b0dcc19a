"""Folders that the real `lerobot-train` and peft write load unchanged."""

import json
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from support.packs import TOLERANCE, LocalPolicy, distance
from vla_ros.core.policy_info import training_record
from vla_ros.core.request import synthetic_observations

DATASET = Path(__file__).parents[1] / "recordings/lerobot_v3/dataset"
CAMERAS = ["observation.images.front", "observation.images.wrist"]
RENAMES = {name: f"observation.images.camera{slot + 1}" for slot, name in enumerate(CAMERAS)}
CPU = {"placement": "cpu", "precision": "float32"}


def train(folder, *options, dataset=DATASET):
    import datasets
    from lerobot.scripts.lerobot_train import main

    common = [
        *("--dataset.repo_id=local/so101", f"--dataset.root={dataset}", f"--output_dir={folder}"),
        *("--dataset.video_backend=pyav", "--steps=2", "--batch_size=2", "--num_workers=0"),
        *("--policy.push_to_hub=false", "--policy.device=cpu"),
    ]
    with (
        mock.patch.object(sys, "argv", ["lerobot-train", *common, *options]),
        mock.patch.object(datasets.config, "HF_DATASETS_CACHE", folder.parent / "datasets"),
    ):
        main()
    return folder


@pytest.fixture(scope="module")
def base(packs, tmp_path_factory):
    """The miniature SmolVLA, with its backbone in place of the hub's."""
    folder = shutil.copytree(packs.folder("smolvla/tiny"), tmp_path_factory.mktemp("base") / "pack")
    for path in folder.glob("checkpoint/*.json"):
        text = path.read_text().replace('"load_vlm_weights": true', '"load_vlm_weights": false')
        path.write_text(
            text.replace("HuggingFaceTB/SmolVLM2-500M-Video-Instruct", f"{folder}/backbone")
        )
    return folder / "checkpoint"


def fine_tune(folder, base, *options):
    quickly = ("--policy.optimizer_lr=0.02", "--policy.scheduler_warmup_steps=0")
    return train(
        folder, f"--policy.path={base}", f"--rename_map={json.dumps(RENAMES)}", *quickly, *options
    )


def predict(checkpoint, **settings):
    policy = LocalPolicy({"checkpoint": checkpoint, **CPU, **settings})
    observation = next(synthetic_observations(policy.info, CAMERAS, "pick", size=(96, 128)))
    return policy.info, policy.predict(observation)


def test_act(tmp_path):
    small = (
        "--policy.dim_model=64",
        "--policy.dim_feedforward=128",
        "--policy.pretrained_backbone_weights=null",
    )
    info, prediction = predict(train(tmp_path / "run", "--policy.type=act", *small))
    assert (info.family, info.robot_units, sorted(info.cameras)) == ("act", True, CAMERAS)
    stats = json.loads((DATASET / "meta/stats.json").read_text())["action"]
    assert prediction.actions.shape == (100, 6)
    assert distance(prediction.actions, prediction.normalized * stats["std"] + stats["mean"]) < 1e-3


@pytest.mark.parametrize(
    "options",
    [
        [],
        [
            "--peft.method_type=LORA",
            "--peft.r=4",
            '--peft.full_training_modules=["state_proj"]',
            "--peft.target_modules=.*lm_expert.*\\.(q|v)_proj|model\\.action_out_proj",
        ],
    ],
    ids=["whole", "LoRA"],
)
def test_verify_finds_the_engines_equal(cli, tmp_path, base, options):
    run = fine_tune(tmp_path / "run", base, *options)
    # With LoRA, a tolerance below rounding also shows that a difference fails the command.
    strict = ["--tolerance", 1e-12] if options else []
    outcome = cli("verify", run, "--runs", 1, "--json", "-p", "placement:=cpu", *strict)
    assert outcome.code == (3 if strict else 0), outcome
    report = json.loads(outcome.out)
    assert 0 < report["difference"] <= TOLERANCE
    assert report["action_difference"] <= 100 * TOLERANCE  # degrees
    assert all(engine["seconds"]["median"] > 0 for engine in report["engines"].values())
    assert list(training_record(predict(run)[0]).cameras) == CAMERAS


def test_lora_is_merged_as_peft_does(tmp_path, base):
    run = fine_tune(tmp_path / "run", base, "--peft.method_type=LORA", "--peft.r=4")
    path = run / "checkpoints/last/pretrained_model/adapter_config.json"
    results = []
    for rank_stabilized in (False, True):
        path.write_text(json.dumps({**json.loads(path.read_text()), "use_rslora": rank_stabilized}))
        native, library = (
            predict(run, engine=name)[1].normalized[:, :6] for name in ("native", "lerobot")
        )
        assert distance(native, library) <= TOLERANCE
        results.append(native)
    assert distance(*results) > 100 * TOLERANCE


def test_vqbet_gets_its_five_observations(packs, tmp_path):
    from lerobot.configs.types import FeatureType, PolicyFeature
    from lerobot.policies.factory import (
        get_policy_class,
        make_policy_config,
        make_pre_post_processors,
    )

    config = make_policy_config(
        "vqbet",
        device="cpu",
        pretrained_backbone_weights=None,
        gpt_n_layer=1,
        input_features={
            "observation.state": PolicyFeature(FeatureType.STATE, (6,)),
            CAMERAS[0]: PolicyFeature(FeatureType.VISUAL, (3, 96, 96)),
        },
        output_features={"action": PolicyFeature(FeatureType.ACTION, (6,))},
    )
    stats = {
        name: {"min": -torch.ones(6), "max": 3 * torch.ones(6)}
        for name in ("observation.state", "action")
    }
    torch.manual_seed(0)
    model = get_policy_class("vqbet")(config).eval()
    model.vqbet.action_head.vqvae_model.discretized.fill_(True)
    before, after = make_pre_post_processors(config, dataset_stats=stats)
    for part in (model, before, after):
        part.save_pretrained(tmp_path)

    policy = LocalPolicy({"checkpoint": tmp_path, **CPU})
    observation = next(synthetic_observations(policy.info, (), ""))
    states = np.linspace(0, 2, 30, dtype=np.float32).reshape(5, 6)
    seed = torch.manual_seed
    with mock.patch.object(torch, "manual_seed", side_effect=lambda _: seed(1)):
        actions = policy.predict(type(observation)(observation.images, states)).actions
    # LeRobot's own loop, which predicts when its queue of actions is empty.
    for frame, state in zip(observation.images[CAMERAS[0]], states, strict=True):
        model._queues["action"].clear()
        torch.manual_seed(1)
        pixels = torch.tensor(frame).permute(2, 0, 1) / 255
        first = after(
            model.select_action(
                before({CAMERAS[0]: pixels, "observation.state": torch.tensor(state)})
            )
        )
    assert actions.shape == (5, 6)
    assert distance(actions[0], first[0].numpy()) <= TOLERANCE
