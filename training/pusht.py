"""Train the shipped PushT policy, a small ACT on keypoints, with LeRobot's `lerobot-train`.

    python training/pusht.py demonstrations.npz

Run it with an interpreter that has `.ci/lerobot.txt`. The file holds the demonstrations of
Diffusion Policy (Chi et al., 2023; MIT) as the arrays `state`, `action` and `episode_ends` of
`pusht_cchi_v7_replay.zarr`. Options after the file go to `lerobot-train`. With OMP_NUM_THREADS=1
and LeRobot 0.6.1, it takes 14 minutes on one core of an AMD EPYC.

It trains on 185 of the 206 episodes. It adds each one's mirror image, and three copies of both that
start about 12 mm and 5° away and end as recorded. `lerobot-train` gets its data set's samples from
memory, after a check that they are equal.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from gym_pusht.envs import PushTEnv
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.scripts import lerobot_train

OUTPUT = Path(__file__).parents[1] / "vla_ros/sim/policies/pusht"
TASK = "Push the T onto the target"
STATE, KEYPOINTS, ACTION = "observation.state", "observation.environment_state", "action"
OPTIONS = {
    "policy.type": "act",
    "policy.chunk_size": 16,
    "policy.n_action_steps": 8,
    "policy.dim_model": 64,
    "policy.dim_feedforward": 256,
    "policy.n_heads": 2,
    "policy.n_encoder_layers": 4,
    # By default the keypoints would not be normalized.
    "policy.normalization_mapping": "{STATE: MEAN_STD, ENV: MEAN_STD, ACTION: MEAN_STD}",
    "policy.use_vae": "false",
    "policy.dropout": 0,
    "policy.pretrained_backbone_weights": "null",
    "policy.device": "cpu",
    "policy.push_to_hub": "false",
    "use_policy_training_preset": "false",
    "optimizer.type": "adamw",
    "optimizer.lr": 2e-3,
    "optimizer.weight_decay": 0.05,
    "optimizer.grad_clip_norm": 1,
    "scheduler.type": "diffuser",
    "scheduler.num_warmup_steps": 300,
    "steps": 12_000,
    "batch_size": 128,
    "num_workers": 0,
    "log_freq": 500,
}

_COPIES = 4  # of each demonstration, and as many of its mirror image
_SHIFT, _TURN = 12.0, 0.08  # standard deviations of a copy's first pose, in pixels and radians
_SIDE = 512
_MIRRORED_CORNERS = [1, 0, 3, 2, 5, 4, 7, 6]


def demonstrations(path: Path) -> Iterator[np.ndarray]:
    """Yield each episode as points x + iy, [frames, 10]: the pusher, its target and 8 corners."""
    environment = PushTEnv("environment_state_agent_pos")
    corners = environment.reset(options={"reset_to_state": np.zeros(5)})[0]["environment_state"]
    corners = corners.view(complex)
    with np.load(path) as file:
        state, action, ends = file["state"].astype(float), file["action"], file["episode_ends"]
    pusher, block = (state[:, at] + 1j * state[:, at + 1] for at in (0, 2))
    turned = corners * np.exp(1j * state[:, 4:]) + block[:, None]
    points = np.column_stack([pusher, action[:, 0] + 1j * action[:, 1], turned])
    yield from np.split(points, ends[:-1])


def variations(points: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield an episode and its mirror image about the target's axis, each with displaced copies.

    A copy is moved rigidly, and the displacement fades so that it still ends on the target.
    """
    mirrored = _SIDE * (1 + 1j) - 1j * points.conj()
    mirrored[:, 2:] = mirrored[:, 2:][:, _MIRRORED_CORNERS]
    fading = np.linspace(1, 0, len(points))[:, None]
    for original in (points, mirrored):
        yield original
        center = original[:, 2:].mean(axis=1, keepdims=True)
        for _ in range(_COPIES - 1):
            shift, turn = complex(*random.normal(0, _SHIFT, 2)), random.normal(0, _TURN)
            yield center + (original - center) * np.exp(1j * turn * fading) + shift * fading


def write_dataset(path: Path, root: Path) -> None:
    names = {
        STATE: ["x", "y"],
        ACTION: ["x", "y"],
        KEYPOINTS: [f"corner{corner}.{axis}" for corner in range(8) for axis in "xy"],
    }
    features = {
        key: {"dtype": "float32", "shape": (len(columns),), "names": columns}
        for key, columns in names.items()
    }
    dataset = LeRobotDataset.create("local/pusht", 10, features, root=root, use_videos=False)
    random = np.random.default_rng(0)
    for demonstration in demonstrations(path):
        for points in variations(demonstration, random):
            for row in np.ascontiguousarray(points, np.complex64).view(np.float32):
                frame = {STATE: row[:2], ACTION: row[2:4], KEYPOINTS: row[4:], "task": TASK}
                dataset.add_frame(frame)
            dataset.save_episode()
    dataset.finalize()


def serve_from_memory(dataset: LeRobotDataset) -> None:
    """Give the data set's own samples from tensors, since reading one costs more than its step."""
    table = dataset.hf_dataset.with_format("numpy")[:]
    columns = {key: torch.from_numpy(table[key]) for key in (STATE, KEYPOINTS, ACTION)}
    last = np.cumsum(np.bincount(table["episode_index"]))[table["episode_index"], None] - 1
    rows = table["index"][:, None] + np.array(dataset.reader.delta_indices[ACTION])
    columns[ACTION] = columns[ACTION][np.minimum(rows, last)]
    columns["action_is_pad"] = torch.from_numpy(rows > last)
    for index in range(0, len(dataset), len(dataset) // 200):
        sample = dataset[index]
        assert all(torch.equal(column[index], sample[key]) for key, column in columns.items())
    dataset.__getitems__ = lambda indices: [
        {key: column[index] for key, column in columns.items()} for index in indices
    ]


def train(root: Path, run: Path, options: list[str]) -> None:
    def make_datasets(config: Any) -> Any:
        datasets = original(config)
        serve_from_memory(datasets[0])
        return datasets

    original = lerobot_train.make_train_eval_datasets
    given = OPTIONS | {"dataset.repo_id": "local/pusht", "dataset.root": root, "output_dir": run}
    arguments = ["lerobot-train", *(f"--{key}={value}" for key, value in given.items()), *options]
    with (
        mock.patch.object(sys, "argv", arguments),
        mock.patch.object(lerobot_train, "make_train_eval_datasets", make_datasets),
    ):
        lerobot_train.main()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("demonstrations", type=Path)
    parser.add_argument("--out", type=Path, default=OUTPUT)
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, run = Path(scratch, "dataset"), Path(scratch, "run")
        write_dataset(arguments.demonstrations, root)
        train(root, run, options)
        # The record of the training holds this machine's paths.
        unwanted = shutil.ignore_patterns("train_config.json")
        saved = run / "checkpoints/last/pretrained_model"
        shutil.copytree(saved, arguments.out, ignore=unwanted, dirs_exist_ok=True)


if __name__ == "__main__":
    main()
