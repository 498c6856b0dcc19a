"""LeRobot's saved pre- and postprocessor pipelines, and statistics that replace theirs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vla_ros.checkpoints.files import read_json, read_statistics_json
from vla_ros.checkpoints.normalization import Statistics, choose_entry
from vla_ros.checkpoints.tensor_files import TensorFiles
from vla_ros.core.errors import CheckpointError, listing

STATE, ACTION = "observation.state", "action"
ENVIRONMENT = "observation.environment_state"
PREPROCESSOR, POSTPROCESSOR = "policy_preprocessor.json", "policy_postprocessor.json"
NORMALIZER, UNNORMALIZER = "normalizer_processor", "unnormalizer_processor"
RELATIVE = ("relative_actions_processor", "delta_actions_processor")  # the second is its old name
ABSOLUTE = "absolute_actions_processor"
BUFFERS = ("normalize_inputs.buffer_", "normalize_targets.buffer_", "unnormalize_outputs.buffer_")


class Pipeline:
    """A saved processor pipeline. `path` is its file, beside which its steps' state files are."""

    def __init__(self, path: Path, steps: Sequence[dict[str, Any]] | None = None) -> None:
        self.path = path
        self.steps = read_json(path)["steps"] if steps is None else steps
        self._by_name = {step.get("registry_name") or step["class"]: step for step in self.steps}
        self.names = list(self._by_name)
        """Each step's name in LeRobot's registry, or else its class path."""
        self.renames = self.config("rename_observations_processor").get("rename_map") or {}
        """Maps the data set's keys to the model's, where they differ."""

    def config(self, *names: str) -> dict[str, Any]:
        """Return the configuration of the step with one of these names; empty if there is none."""
        found = (self._by_name[name].get("config") for name in names if name in self._by_name)
        return next(found, None) or {}

    @property
    def epsilon(self) -> float:
        """What the (un)normalizer step adds to a spread, so as not to divide by zero."""
        return self.config(NORMALIZER, UNNORMALIZER).get("eps", 1e-8)

    def mode(self, key: str, kind: str) -> str:
        """Return how the (un)normalizer step scales a feature of this kind, such as MEAN_STD."""
        step = self.config(NORMALIZER, UNNORMALIZER)
        if key != ACTION:
            # A base model lists no features, and gets them with its statistics.
            features, chosen = step.get("features"), step.get("normalize_observation_keys")
            if (features and key not in features) or (chosen is not None and key not in chosen):
                return "IDENTITY"
            kind = features[key]["type"] if features else kind
        return step.get("norm_map", {}).get(kind, "IDENTITY")

    def step_statistics(self, name: str) -> Mapping[str, Statistics]:
        """Return the statistics in a step's state file, by feature."""
        state_file = self._by_name[name].get("state_file")
        return _in_safetensors(self.path.parent / state_file) if state_file else {}

    def statistics(self) -> Mapping[str, Statistics]:
        """Return the statistics of the (un)normalizer step, by feature."""
        steps = [name for name in (NORMALIZER, UNNORMALIZER) if name in self._by_name]
        return self.step_statistics(steps[0]) if steps else {}


class _OldPipeline(Pipeline):
    """The one step that a policy had built in before LeRobot 0.4, when weights held statistics."""

    def __init__(self, folder: Path, config: dict[str, Any], step: str) -> None:
        norm_map = config["normalization_mapping"]
        steps = [{"registry_name": step, "config": {"norm_map": norm_map}}]
        super().__init__(folder / "model.safetensors", steps)
        self._features = list(config["input_features"])

    def statistics(self) -> Mapping[str, Statistics]:
        # A buffer's name has underscores for dots, so only the feature's name can lead to it.
        buffers = {name: BUFFERS[0] + name.replace(".", "_") for name in self._features}
        buffers[ACTION] = BUFFERS[2] + ACTION
        stored = _in_safetensors(self.path, BUFFERS)
        return {
            name: Statistics(stored[buffer].values, f"{name} in {self.path}")
            for name, buffer in buffers.items()
            if buffer in stored
        }


@dataclass(frozen=True)
class Processors:
    """A checkpoint's two pipelines."""

    before: Pipeline
    after: Pipeline

    def delta_mismatch(self) -> str:
        """Return a sentence if actions become deltas but not positions again, or the reverse."""
        steps = (self.before.config(*RELATIVE), self.after.config(ABSOLUTE))
        if len({bool(step.get("enabled")) for step in steps}) == 1:
            return ""
        return f"Only one of the steps {RELATIVE[0]} and {ABSOLUTE} is `enabled`."

    @classmethod
    def read_old(cls, folder: Path, config: dict[str, Any]) -> "Processors":
        return cls(*(_OldPipeline(folder, config, step) for step in (NORMALIZER, UNNORMALIZER)))

    @classmethod
    def read(cls, folder: Path) -> "Processors":
        return cls(Pipeline(folder / PREPROCESSOR), Pipeline(folder / POSTPROCESSOR))


@dataclass(frozen=True)
class StatisticsFile:
    """What `stats` names: openpi's norm_stats.json, or a LeRobot data set's or step's file."""

    state: Statistics
    action: Statistics
    from_openpi: bool = False

    @classmethod
    def read(cls, path: Path, key: str) -> "StatisticsFile":
        if path.suffix.lower() == ".safetensors":
            features = _in_safetensors(path)
            if missing := [name for name in (STATE, ACTION) if name not in features]:
                raise CheckpointError(
                    f"{path} lacks statistics for {listing(missing)}. It has: {listing(features)}."
                )
            return cls(features[STATE], features[ACTION])
        content = read_statistics_json(path)
        content = content.get("norm_stats", content)
        if not content.keys() & {STATE, ACTION, "state", "actions"}:
            content = content[choose_entry(content, key, path)]
        for names in ((STATE, ACTION), ("state", "actions")):
            if all(name in content for name in names):
                state, action = (Statistics(content[name], f"{name} in {path}") for name in names)
                return cls(state, action, from_openpi=STATE not in names)
        raise CheckpointError(
            f"{path} needs statistics for {STATE} and {ACTION} (LeRobot), or for state and "
            f"actions (openpi). It has: {listing(content)}."
        )


def _in_safetensors(path: Path, prefixes: tuple[str, ...] = ("",)) -> dict[str, Statistics]:
    """Group the tensors FEATURE.STATISTIC by feature, if their names have one of the prefixes."""
    # Our index says what is wrong with a missing or damaged file.
    from safetensors import SafetensorError, safe_open  # here, since a server's client may lack it

    names = sorted(name for name in TensorFiles.in_file(path) if name.startswith(prefixes))
    features: dict[str, dict[str, Any]] = {}
    try:
        with safe_open(path, "np") as file:
            for name in names:
                feature, _, statistic = name.rpartition(".")
                features.setdefault(feature, {})[statistic] = file.get_tensor(name)
    except (SafetensorError, TypeError) as error:
        raise CheckpointError(f"Cannot read the statistics in {path}: {error}.") from None
    return {name: Statistics(values, f"{name} in {path}") for name, values in features.items()}
