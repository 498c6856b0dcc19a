"""A complete family outside vla_ros: it adds the stored steps to the state."""

from safetensors.numpy import load_file

from vla_ros import PolicyInfo, Prediction
from vla_ros.checkpoints.checkpoint import Checkpoint
from vla_ros.checkpoints.formats.pretrained import index_tensors
from vla_ros.core.errors import PlacementError
from vla_ros.families.base import FamilyPolicy
from vla_ros.families.family import Family, has_type

FAMILY = Family("toy", has_type("toy"), reader="toy_family:read", policy="toy_family:ToyPolicy")


def read(folder, config, settings):
    tensors = index_tensors(folder)
    width = tensors.require("steps").shape[1]
    info = PolicyInfo(
        family="toy",
        cameras=("top",),
        state_width=width,
        action_width=width,
        horizon=config["horizon"],
        rows_to_play=config["horizon"],
        delta_mask=(True,) * width,
        robot_units=True,
        statistics="none",
        float32_bytes=4 * tensors.count_values(),
        bfloat16_bytes=2 * tensors.count_values(),
    )
    return Checkpoint(info, tensors)


class ToyPolicy(FamilyPolicy):
    placement, precision, device = "cpu", "float32", "NumPy"

    def __init__(self, checkpoint, settings):
        super().__init__(checkpoint, settings)
        if settings.parsed_placement.policy not in ("auto", "cpu"):
            raise PlacementError("toy runs on the CPU only. Use `placement: cpu`.")
        self._steps = load_file(checkpoint.tensors.origin)["steps"]

    def predict(self, request):
        return Prediction(request.state + self._steps, self._steps)
