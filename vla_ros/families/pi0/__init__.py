"""pi0 and pi0.5, as LeRobot or openpi saves them."""

from dataclasses import replace

from vla_ros.families.family import Family, has_type

TOKENIZER = "google/paligemma-3b-pt-224"
NEVER_RESIDENT = ("lm_head", "embed_tokens", ".dense.")
"""Tensors with these words in their names take no memory once the model is loaded."""
OPENPI_FOLDER_SETTINGS = (
    "openpi_config",
    "openpi_action_horizon",
    "openpi_max_token_len",
    "openpi_cameras",
    "openpi_lora_scale",
)

PI0 = Family(
    name="pi0",
    recognizes=has_type("pi0"),
    reader=f"{__name__}.checkpoint:read",
    policy=f"{__name__}.model:Pi0Policy",
    settings=(
        "num_steps",
        "delta_mask",
        "base_checkpoint",
        "lerobot_inputs",
        "openpi_conventions",
        *OPENPI_FOLDER_SETTINGS,
    ),
)
PI05 = replace(PI0, name="pi05", recognizes=has_type("pi05"), policy=f"{__name__}.model:Pi05Policy")
