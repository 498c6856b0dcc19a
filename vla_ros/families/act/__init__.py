"""ACT (action chunking with transformers), in LeRobot's checkpoint format."""

from vla_ros.families.family import Family, has_type

FAMILY = Family(
    name="act",
    recognizes=has_type("act"),
    reader=f"{__name__}.checkpoint:read",
    policy=f"{__name__}.model:ActPolicy",
    settings=("base_checkpoint",),
)
