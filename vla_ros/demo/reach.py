"""The reaching demo's namespace, checkpoint, parameter file and URDF."""

import json
import re
from pathlib import Path

from vla_ros.core.input_limits import MAX_PARAMETER_FILE_BYTES
from vla_ros.core.user_files import read_small_file

NAMESPACE = "/vla_demo"
CHECKPOINT = Path(__file__).with_name("reach_policy")
PARAMETERS = Path(__file__).with_name("reach.yaml")
URDF = Path(__file__).with_name("reach.urdf")

_OWN_CHECKPOINT = re.compile(rb'checkpoint: ".*/vla_ros/demo/reach_policy"')


def write_parameters(path: Path) -> bool:
    """Write the arm's parameter file. Return false if one with changes is there, which is kept.

    The path of the demo's checkpoint is brought up to date, since an installation can move.
    """
    section = b"  ros__parameters:\n"
    checkpoint = f"checkpoint: {json.dumps(str(CHECKPOINT), ensure_ascii=False)}".encode()
    own = PARAMETERS.read_bytes().replace(section, section + b"    " + checkpoint + b"\n")
    found = read_small_file(path, MAX_PARAMETER_FILE_BYTES) if path.exists() else b""
    content = _OWN_CHECKPOINT.sub(lambda _: checkpoint, found) or own
    if content != found:
        path.write_bytes(content)
    return content == own
