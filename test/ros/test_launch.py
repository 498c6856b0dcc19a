import pytest

from support.ros import PolicyNode
from support.sensors import Sensors, example_parameters

# Not "launch": the checkout's own launch/ folder imports as an empty package.
pytest.importorskip("launch_ros")


def test_policy_launch_file(graph, packs):
    parameters = example_parameters(packs, "pi05/tiny", autostart=False)
    arguments = [
        f"params_file:={graph.parameter_file(parameters)}",
        "namespace:=arm",
        "autostart:=true",
        "task:=yes: 1",
    ]
    process = graph.start("ros2", "launch", "vla_ros", "policy.launch.py", *arguments)
    node = PolicyNode(graph, "/arm/vla_policy", process)
    Sensors(graph, parameters)
    assert node.next_chunk().task == "yes: 1"
    assert node.state == "active"
