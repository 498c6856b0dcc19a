"""Parity packs: seeded checkpoints with the references' outputs."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import load_file, save_file

from vla_ros import Guidance, Observation
from vla_ros.core.request import make_request
from vla_ros.demo.seeded_weights import materialize
from vla_ros.families.loading import policy_class, read_checkpoint
from vla_ros.settings.policy import policy_settings

PARITY = Path(__file__).parents[1] / "parity"
TINY_PACKS = [
    "internvla_a1/tiny",
    "pi0/tiny",
    "pi0/tiny_relative",
    "pi05/tiny",
    "smolvla/tiny",
    "smolvla/tiny_scratch",
    "openvla/tiny",
    "groot/tiny",
    "groot/tiny_lerobot",
    "groot/tiny_lerobot_relative",
]
FAMILY_PACKS = [pack for pack in TINY_PACKS if pack.endswith("/tiny")]
# InternVLA-A1 with the narrowest Cosmos. It is quicker, for tests that need no reference case.
LIGHT = "internvla_a1/light"
TOLERANCE = 1e-4
# Tests run side by side, and a second thread would wait for a core at every operator.
ONE_THREAD = {"threads": 1}


@dataclass
class Case:
    observation: Observation
    tensors: dict
    fields: dict

    @classmethod
    def read(cls, pack, name, root=PARITY):
        stem = root / pack / "cases" / name
        fields = json.loads(stem.with_suffix(".json").read_text())
        images = {
            camera: [read_image(root / pack / ".." / "images" / file) for file in files]
            for camera, files in fields["images"].items()
        }
        state = fields.get("state")
        if "state_history" in fields:
            state = [*fields["state_history"], state]
        observation = Observation(images, state, fields["task"])
        return cls(observation, load_file(stem.with_suffix(".safetensors")), fields)

    @property
    def noise(self):
        return self.tensors.get("noise")

    @property
    def settings(self):
        return {
            "num_steps": self.fields.get("num_steps"),
            "stats_key": self.fields.get("unnorm_key"),
        }

    def guidance(self, scaling):
        if not (rtc := self.fields.get("rtc")):
            return None
        return Guidance(
            scaling.action.unnormalize(self.tensors["prev_chunk_left_over"]),
            delay=rtc["inference_delay"],
            horizon=rtc["execution_horizon"],
            schedule=rtc["prefix_attention_schedule"].lower(),
            max_weight=rtc["max_guidance_weight"],
        )

    def check(self, prediction, pack):
        expected = self.tensors["actions_normalized"]
        normalized_tolerance = 1e-6 if pack.startswith("openvla") else TOLERANCE
        # These cases are in degrees or percent, up to a hundred to the normalized unit.
        coarse = pack.startswith("pi05") or pack in ("smolvla", "smolvla/trained_backbone")
        tolerance = 1e-2 if coarse else normalized_tolerance
        assert prediction.actions.dtype == np.float32
        assert prediction.actions.shape == self.tensors["actions"].shape
        error = distance(prediction.normalized[:, : expected.shape[1]], expected)
        assert error <= normalized_tolerance
        assert distance(prediction.actions, self.tensors["actions"]) <= tolerance
        return error

    def check_bfloat16(self, policy):
        if "action_logits" in self.tensors:
            # A step is comparable only while the tokens before it are the reference's.
            logits, expected = policy.logits(self.observation), self.tensors["action_logits"]
            steps = 1 + int(np.cumprod(logits.argmax(1) == expected.argmax(1)).sum())
            assert distance(logits[:steps], expected[:steps]) <= 0.4
        else:
            expected = self.tensors["actions_normalized"]
            normalized = policy.predict(self.observation, self.noise).normalized
            error = normalized[:, : expected.shape[1]] - expected
            assert np.abs(error).max() <= 0.1
            assert np.sqrt(np.mean(error**2)) <= 0.025


def case_names(pack, root=PARITY):
    return sorted(path.stem for path in (root / pack / "cases").glob("*.json"))


def first_case(pack):
    """A case that runs with the pack's default `stats_key`."""
    return Case.read(pack, "two_cameras" if pack.startswith("groot") else case_names(pack)[0])


def stats_key(pack):
    key = {"openvla/tiny": "bridge_orig", "groot/tiny": "new_embodiment"}.get(pack)
    return {"stats_key": key} if key else {}


def read_image(path):
    return np.asarray(Image.open(path).convert("RGB"))


def distance(a, b):
    return float(np.abs(np.asarray(a, np.float64) - b).max())


def pack_settings(folder):
    """The keywords that load a materialized pack on the CPU in float32."""
    settings = {
        "checkpoint": str(folder / "checkpoint"),
        "placement": "cpu",
        "precision": "float32",
    }
    if (folder / "processor").exists():
        settings["tokenizer"] = str(folder / "processor")
    return settings


class Packs:
    """Materializes each tiny pack once."""

    def __init__(self, folder):
        self._folder = folder

    def folder(self, pack):
        if not (self._folder / pack).exists():
            template = self._light_template() if pack == LIGHT else PARITY / pack
            materialize(template, self._folder / pack)
        return self._folder / pack

    def settings(self, pack, **changes):
        return {**pack_settings(self.folder(pack)), **ONE_THREAD, **stats_key(pack), **changes}

    def _light_template(self):
        def narrow(manifest):
            for name in [name for name in manifest if ".cosmos." in name]:
                manifest[name][0] = [
                    32 if size in (64, 128) else size for size in manifest[name][0]
                ]
                if "nin_shortcut" in name:  # which only a change of width needs
                    del manifest[name]

        variant = Variant("internvla_a1/tiny", self._folder / "light")
        variant.edit_tensors(narrow)
        return variant.template


class Variant:
    """A copy of a tiny pack to change before it is given weights."""

    def __init__(self, pack, folder):
        self.template, self.folder = folder / "template", folder / "pack"
        shutil.copytree(PARITY / pack, self.template, ignore=shutil.ignore_patterns("cases"))
        self._key = stats_key(pack)

    def path(self, name):
        return self.template / "checkpoint" / name

    def edit(self, name, change):
        content = json.loads(self.path(name).read_text())
        change(content)
        self.path(name).write_text(json.dumps(content))

    def edit_tensors(self, change):
        for manifest in self.path("").glob("*.manifest.json"):
            self.edit(manifest.name, change)

    def rename_tensors(self, rename):
        """Keeps the values. A new name of None drops the tensor."""

        def change(manifest):
            entries = {rename(name): [*entry, name][:5] for name, entry in manifest.items()}
            manifest.clear()
            manifest.update({name: entry for name, entry in entries.items() if name})

        self.edit_tensors(change)

    def edit_step(self, file, name, change):
        def change_step(pipeline):
            change(next(step for step in pipeline["steps"] if step["registry_name"] == name))

        self.edit(file, change_step)

    def settings(self, **changes):
        materialize(self.template, self.folder)
        return {**pack_settings(self.folder), **ONE_THREAD, **self._key, **changes}


def in_the_old_format(settings):
    """Move the statistics among the weights, and give a camera an underscore in its name."""
    folder = Path(settings["checkpoint"])
    weights = load_file(folder / "model.safetensors")
    for key, value in load_file(next(folder.glob("policy_pre*.safetensors"))).items():
        feature, _, statistic = key.replace("wrist", "left_wrist").rpartition(".")
        modules = (
            ["normalize_targets", "unnormalize_outputs"]
            if feature == "action"
            else ["normalize_inputs"]
        )
        for module in modules:
            weights[f"{module}.buffer_{feature.replace('.', '_')}.{statistic}"] = value
    save_file(weights, folder / "model.safetensors")
    config = folder / "config.json"
    config.write_text(config.read_text().replace("wrist", "left_wrist"))
    for path in folder.glob("policy_*"):
        path.unlink()
    return settings


def describe(keywords):
    return read_checkpoint(policy_settings(keywords))


class LocalPolicy:
    """What a worker does, in this process: quicker to start, and open to inspection."""

    def __init__(self, keywords, backend=None):
        settings = policy_settings(keywords)
        self.checkpoint = read_checkpoint(settings)
        self.info = self.checkpoint.info
        given = [backend] if backend else []
        self.family = policy_class(self.checkpoint)(self.checkpoint, settings, *given)
        self.backend = getattr(self.family, "backend", None)

    def predict(self, observation, noise=None, guidance=None):
        request = make_request(self.info, observation, noise=noise, guidance=guidance)
        return self.family.checked_predict(request)

    def logits(self, observation):
        return self.family.action_logits(make_request(self.info, observation))
