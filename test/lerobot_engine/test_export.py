"""The real library loads what `vla-ros export` writes, and trains on it."""

import json
import logging
import shutil

import numpy as np
import pytest
from lerobot_engine.test_training import DATASET, train

from support import demonstrations as bags
from support.demonstrations import SCALES, demonstration, reports, swaying
from vla_ros.runtime.policy import describe_policy
from vla_ros.settings.policy import PolicySettings


@pytest.fixture
def export(cli, tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(logging.root, "handlers", [])  # lerobot-train leaves one on a closed stream

    def run(records, *options, **parameters):
        bag = bags.write_bag(tmp_path / "run.mcap", records)
        file = bags.write_parameters(tmp_path / "robot.yaml", **parameters)
        outcome = cli("export", bag, "--params-file", file, "--out", "dataset", *options)
        assert outcome.code == 0, outcome

    return run


def load(folder, **options):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    return LeRobotDataset("local/exported", folder, video_backend="pyav", **options)


def test_lerobot_reads_it_and_trains_on_it(export, tmp_path):
    export(demonstration(1, "pick"))
    doing = reports(0, 0.5, "plays") + reports(0.5, 1, "taken over")
    export(demonstration(1, "put 杯子") + doing, "--append")
    dataset = load(tmp_path / "dataset", delta_timestamps={"action": [0, 0.1]})
    assert (len(dataset), dataset.num_episodes, dataset.fps) == (20, 2, 10)
    for index in range(20):
        item, time = dataset[index], index % 10 / 10
        assert item["task"] == ("pick", "put 杯子")[index // 10]
        assert item["intervention"].item() is not (10 <= index < 15)
        assert item["action_is_pad"].tolist() == [False, index % 10 == 9]
        np.testing.assert_allclose(item["action"][0], SCALES * swaying(time), atol=1e-3)
        np.testing.assert_allclose(item["observation.state"], SCALES * swaying(time - 0.1), 1e-5)
        frame = 255 * item["observation.images.front"].permute(1, 2, 0).numpy()
        assert abs(frame - bags.picture(time)).mean() < 3

    small = {"dim_model": 32, "dim_feedforward": 32, "n_encoder_layers": 1, "use_vae": "false"}
    small |= {"type": "act", "pretrained_backbone_weights": "null"}
    small["normalization_mapping"] = "{VISUAL: MEAN_STD, STATE: QUANTILES, ACTION: QUANTILES}"
    options = [f"--policy.{key}={value}" for key, value in small.items()]
    run = train(tmp_path / "run", *options, dataset=tmp_path / "dataset")
    assert json.loads(next(run.rglob("training_step.json")).read_text())["step"] == 2
    info = describe_policy(PolicySettings(checkpoint=str(run)))
    assert (info.cameras, info.state_width) == (("observation.images.front",), 3)


def test_lerobot_reads_its_own_data_set_after_an_append(export, tmp_path):
    shutil.copytree(DATASET, tmp_path / "dataset")
    records, parameters = bags.so101()
    export(records, "--append", **parameters)
    before, after = load(DATASET), load(tmp_path / "dataset")
    assert (len(after), after[120]["task"], after[149]["episode_index"]) == (150, "new", 3)
    for key, value in before[119].items():
        np.testing.assert_array_equal(after[119][key], value)
    frame = 255 * after[129]["observation.images.wrist"].permute(1, 2, 0).numpy()
    assert abs(frame - bags.picture(0.3, (96, 128))).mean() < 3
