"""Checkpoints from before LeRobot 0.4, which keep their statistics among the weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import safe_open

from vla_ros.checkpoints.formats.lerobot.processors import (
    ACTION,
    NORMALIZER,
    UNNORMALIZER,
    Pipeline,
    Processors,
)
from vla_ros.checkpoints.normalization import Statistics

BUFFERS = ("normalize_inputs.buffer_", "normalize_targets.buffer_", "unnormalize_outputs.buffer_")


class OldPipeline(Pipeline):
    """Stands in for a processor file, with the one step that such a policy has built in."""

    def __init__(self, folder: Path, config: dict[str, Any], step: str) -> None:
        norm_map = config["normalization_mapping"]
        steps = [{"registry_name": step, "config": {"norm_map": norm_map}}]
        super().__init__(folder / "model.safetensors", steps)
        self._features = list(config["input_features"])

    def statistics(self) -> Mapping[str, Statistics]:
        # A buffer's name has underscores for dots, so only the feature's name can lead to it.
        buffers = {name: BUFFERS[0] + name.replace(".", "_") for name in self._features}
        buffers[ACTION] = BUFFERS[2] + ACTION
        with safe_open(self.path, "np") as file:
            keys = [key.rpartition(".") for key in file.offset_keys()]
            found = {
                name: {
                    last: file.get_tensor(f"{stem}.{last}")
                    for stem, _, last in keys
                    if stem == buffer
                }
                for name, buffer in buffers.items()
            }
        return {
            name: Statistics(each, f"{name} in {self.path}") for name, each in found.items() if each
        }


def old_processors(folder: Path, config: dict[str, Any]) -> Processors:
    return Processors(*(OldPipeline(folder, config, step) for step in (NORMALIZER, UNNORMALIZER)))
