"""The parameters that load a policy, with or without a robot."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vla_ros.core.errors import SettingsError, closest, listing
from vla_ros.core.placement import Placement
from vla_ros.settings.declaration import declarations, parameter

OPENPI_CAMERAS = ("base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb")


def _check_sha256(digest: str) -> None:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", digest):
        raise SettingsError("expected the 64 hexadecimal digits of `vla-ros inspect --sha256`.")


@dataclass(frozen=True)
class PolicySettings:
    """The parameters that select and load a policy, which are also `load_policy`'s keywords."""

    checkpoint: str = parameter(
        "",
        "Folder of the policy, or its Hugging Face hub id as OWNER/NAME[@REVISION][:SUBFOLDER].",
        is_path=True,
        live=True,
    )
    base_checkpoint: str = parameter(
        "",
        "Folder or hub id of a LoRA adapter's base model. Unset: the one it names.",
        is_path=True,
        live=True,
    )
    engine: str = parameter(
        "auto",
        "Whether our own code or the lerobot library runs the model. auto prefers our own.",
        choices=("auto", "native", "lerobot"),
        live=True,
    )
    trust_remote_code: bool = parameter(
        False,
        "`lerobot` engine: let a checkpoint import classes and run code.",
    )
    tokenizer: str = parameter(
        "", "Folder or hub id of the tokenizer. Unset: the checkpoint's.", is_path=True, live=True
    )
    stats: str = parameter(
        "",
        "Normalization statistics file to use in place of the checkpoint's.",
        is_path=True,
        live=True,
    )
    stats_key: str = parameter(
        "", "The robot or data set to use, if the statistics file holds several.", live=True
    )
    delta_mask: tuple[bool, ...] = parameter(
        (),
        "Per action column, true if it is a delta from the state. Unset: the checkpoint's.",
        live=True,
    )
    checkpoint_sha256: str = parameter(
        "",
        "Required SHA-256 of the weights (`vla-ros inspect --sha256`).",
        check=_check_sha256,
        live=True,
    )
    placement: str = parameter(
        "auto",
        "Where the policy runs, such as cpu, cuda:1, cpu+directml or ws://HOST:PORT.",
        live=True,
        check=Placement.parse,
    )
    fallback_placement: str = parameter(
        "", "Placement to use when `placement` fails.", check=Placement.parse
    )
    precision: str = parameter(
        "auto",
        "auto is bfloat16 if the device supports it, else float32.",
        choices=("auto", "float32", "bfloat16", "float16", "int8"),
        live=True,
    )
    int8_cache_size: float = parameter(
        10.0,
        "Disk space for cached int8 weights (GiB). 0: no cache.",
        limits=(0.0, 10000.0),
    )
    threads: int = parameter(
        0, "CPU threads of the policy. 0: one per physical core.", limits=(0, 1024)
    )
    compile: bool = parameter(False, "On CUDA, fuse kernels with torch.compile (cached on disk).")
    python: str = parameter(
        "", "Python interpreter of the policy worker. Unset: the caller's.", is_path=True
    )
    seed: int = parameter(
        0, "Seeds the noise, together with each observation's stamp.", limits=(0, 2**32)
    )
    num_steps: int = parameter(
        0, "Flow-matching (denoising) steps per chunk. 0: the checkpoint's.", limits=(0, 1000)
    )
    load_timeout: float = parameter(
        900.0, "Timeout (s) for loading, and again for warming up.", limits=(0.1, 86400.0)
    )
    inference_timeout: float = parameter(
        0.0,
        "Time (s) after which a worker or server that has not replied counts as hung. 0: ten times "
        "the warm-up's latency, and at least 10 s.",
        limits=(0.0, 86400.0),
    )
    cosmos: str = parameter(
        "",
        "InternVLA-A1: folder or hub id of Cosmos, for a checkpoint that does not hold it.",
        is_path=True,
    )
    cosmos_python: str = parameter(
        "", "InternVLA-A1: interpreter of the Cosmos worker. Unset: the policy's.", is_path=True
    )
    foresight: bool = parameter(False, "InternVLA-A1: also predict a future image for each camera.")
    lerobot_inputs: str = parameter(
        "auto",
        "pi0, pi0.5: the LeRobot version whose inputs training used. auto guesses it.",
        choices=("auto", "current", "v0.4"),
    )
    openpi_config: str = parameter(
        "",
        "openpi's folders: the training configuration, such as pi05_droid.",
        live=True,
    )
    openpi_conventions: str = parameter(
        "",
        "openpi's transforms in training. plain takes joints as recorded, aloha applies "
        "adapt_to_pi (grippers from 0 to 1), and no_state is pi0.5 without discrete_state_input.",
        choices=("plain", "aloha", "no_state", "aloha_no_state"),
        live=True,
    )
    openpi_action_horizon: int = parameter(
        0, "openpi's folders: the rows of a chunk in training.", limits=(0, 1000), live=True
    )
    openpi_max_token_len: int = parameter(
        0,
        "openpi's folders: the prompt's limit in tokens. 0: that of `openpi_config`, else 48, or "
        "200 for pi0.5.",
        limits=(0, 4096),
        live=True,
    )
    openpi_cameras: tuple[str, ...] = parameter(
        (),
        "openpi's folders: the slots that training filled, which are also the cameras' names.",
        choices=OPENPI_CAMERAS,
        live=True,
    )
    openpi_lora_scale: tuple[float, ...] = parameter(
        (),
        "openpi's folders: LoRA's alpha / rank in the attention of PaliGemma and of the action "
        "expert. Unset: 1 for openpi's own ranks.",
        limits=(0.0, 1e6),
        live=True,
    )
    center_crop: bool | None = parameter(
        None,
        "OpenVLA: crop to the central 90%, as in training with image augmentation. Unset: guessed.",
    )
    letterbox: str = parameter(
        "auto",
        "GR00T: pad frames to a square first. auto follows the checkpoint.",
        choices=("auto", "always", "never"),
    )
    api_key_file: str = parameter(
        "",
        "Remote, and `vla-ros serve`: file that holds the API key. Unset: VLA_ROS_API_KEY.",
        is_path=True,
    )
    connect_timeout: float = parameter(
        5.0, "Remote: time (s) to wait for the server at startup.", limits=(0.1, 86400.0)
    )
    shrink_images: bool = parameter(
        True, "Remote: resize images to the model's input size before sending them."
    )
    remote_keys: str = parameter(
        "",
        "Another project's server: the observation keys that it takes. Unset: plain for "
        "vLLM-Omni's.",
        choices=("aloha", "libero", "droid", "plain"),
    )
    remote_cameras: tuple[str, ...] = parameter(
        (), "Another project's server: its camera names. Unset: those of `remote_keys`."
    )
    remote_state_width: int = parameter(
        0,
        "Another project's server: its state width. 0: from `remote_keys`, or `joints`.",
        limits=(0, 1024),
    )
    remote_state_groups: tuple[int, ...] = parameter(
        (),
        "NVIDIA's GR00T server: the width of each group of its state, in its order.",
        limits=(1, 1024),
    )
    remote_robot_units: bool = parameter(
        False,
        "vLLM-Omni's server: confirm that this file's units are those that it takes.",
    )
    remote_actions: tuple[str, ...] = parameter(
        (),
        "Another project's server: the reply's arrays to concatenate. Unset: `actions`, or all of "
        "GR00T's groups.",
    )
    remote_action_width: int = parameter(
        0, "Another project's server: action columns to keep. 0: all.", limits=(0, 1024)
    )

    @property
    def model(self) -> dict[str, Any]:
        """The live parameters that say which model runs, as opposed to where and how precisely."""
        live = (name for name, each in declarations(PolicySettings).items() if each.live)
        return {
            name: getattr(self, name) for name in live if name not in ("placement", "precision")
        }

    @property
    def parsed_placement(self) -> Placement:
        return self.placements[0]

    @property
    def placements(self) -> list[Placement]:
        """`placement`, followed by `fallback_placement` if that is set."""
        return [Placement.parse(text) for text in (self.placement, self.fallback_placement) if text]


def policy_settings(keywords: Mapping[str, Any]) -> PolicySettings:
    """Validate keywords and convert them to their declared types. Raise SettingsError."""
    declared = declarations(PolicySettings)
    for name in keywords.keys() - declared.keys():
        meant = closest(name, declared)
        fix = f"Did you mean `{meant}`?" if meant else f"Choose from: {listing(declared)}."
        raise SettingsError(f"`{name}` is not a setting. {fix}")
    return PolicySettings(**{key: declared[key].coerce(value) for key, value in keywords.items()})
