"""The `lerobot` engine: any LeRobot policy, run by the library itself in the worker."""

from vla_ros.families.family import Family

FAMILY = Family(
    name="lerobot",
    recognizes=lambda config, settings: {"type", "input_features"} <= config.keys(),
    reader=f"{__name__}.checkpoint:read",
    policy=f"{__name__}.model:LeRobotPolicy",
    settings=("num_steps", "base_checkpoint", "trust_remote_code"),
    engine="lerobot",
)
