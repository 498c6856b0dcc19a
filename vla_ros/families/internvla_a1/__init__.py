"""InternVLA-A1, with its Cosmos image tokenizer."""

from vla_ros.families.family import Family, has_type

FAMILY = Family(
    name="internvla_a1",
    recognizes=has_type("qwena1"),
    reader=f"{__name__}.checkpoint:read",
    policy=f"{__name__}.model:InternVlaPolicy",
    settings=("foresight", "num_steps", "delta_mask"),
    has_cosmos=True,
    has_camera_slots=True,
    has_action_routes=True,
)
