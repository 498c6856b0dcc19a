"""NVIDIA's GR00T N1.7, in its own checkpoint layout and in LeRobot's."""

from vla_ros.families.family import Family, config_type

FAMILY = Family(
    name="groot",
    recognizes=lambda config, settings: config_type(config) in ("Gr00tN1d7", "groot"),
    reader=f"{__name__}.checkpoint:read",
    policy=f"{__name__}.model:GrootPolicy",
    settings=("num_steps", "base_checkpoint", "letterbox"),
)
