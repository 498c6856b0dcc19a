"""Diffusion Policy, in LeRobot's checkpoint format."""

from vla_ros.families.family import Family, has_type

FAMILY = Family(
    name="diffusion",
    recognizes=has_type("diffusion"),
    reader=f"{__name__}.checkpoint:read",
    policy=f"{__name__}.model:DiffusionPolicy",
    settings=("num_steps", "base_checkpoint"),
)
