"""Real nodes in their own processes, and a client that drives them as a user's tools would."""

import contextlib
import fcntl
import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import rclpy
import yaml
from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter, parameter_value_to_python
from std_srvs.srv import SetBool

from support.commands import Process
from support.waiting import wait_until
from vla_ros.msg import ActionChunk, ExecutorState


def actions_of(chunk):
    return np.reshape(chunk.actions, (chunk.horizon, len(chunk.names)))


@contextlib.contextmanager
def private_domain():
    """A domain id that no other test on this machine is using."""
    for domain in range(20, 80):
        with Path(tempfile.gettempdir(), f"vla_ros_test_domain_{domain}").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield domain
            return
    raise RuntimeError("No ROS domain is free.")


def _ask_until_answered(client, request):
    """Fast DDS drops the reply to a client that its server has not yet discovered."""
    futures = []

    def is_answered():
        if time.monotonic() - began >= 3 * len(futures):
            futures.append(client.call_async(request))
        return any(future.done() for future in futures)

    began = time.monotonic()
    wait_until(is_answered, f"a first answer from {client.srv_name}")


class Graph:
    """The test's own node, spinning in a thread."""

    def __init__(self, domain, folder):
        self.folder, self.processes = folder, []
        self.environment = {
            **os.environ,
            "ROS_DOMAIN_ID": str(domain),
            "ROS_LOG_DIR": str(folder),
            "AMENT_PREFIX_PATH": os.environ.get("AMENT_PREFIX_PATH", sys.prefix),
        }
        self._context = rclpy.Context()
        rclpy.init(args=[], context=self._context, domain_id=domain)
        self.node = rclpy.create_node("test", context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._clients, self._running = {}, True
        self._thread = threading.Thread(target=self._spin)
        self._thread.start()
        self.diagnostics = self.listen(DiagnosticArray, "/diagnostics")

    def now(self):
        return self.node.get_clock().now().nanoseconds

    def listen(self, message_type, topic):
        """A list that fills with what is published."""
        messages = []
        self.node.create_subscription(message_type, topic, messages.append, 100)
        return messages

    def publish_once(self, topic, message):
        publisher = self.node.create_publisher(type(message), topic, 1)
        wait_until(publisher.get_subscription_count, f"a subscriber of {topic}")
        time.sleep(0.2)  # the subscriber learns of the match a moment later
        publisher.publish(message)

    def call(self, service_type, name, /, **fields):
        is_known = name in self._clients and self._clients[name].service_is_ready()
        if name not in self._clients:
            self._clients[name] = self.node.create_client(service_type, name)
        client, request = self._clients[name], service_type.Request(**fields)
        assert client.wait_for_service(60), f"{name} never appeared"
        if not is_known:
            # An empty request changes nothing, but for SetBool, which may be repeated instead.
            _ask_until_answered(client, request if service_type is SetBool else type(request)())
        future = client.call_async(request)
        wait_until(future.done, f"an answer from {name}")
        return future.result()

    def send_goal(self, client, goal, on_feedback=None, **limit):
        """Send from the spinning thread, since rclpy loses an answer that overtakes the sender."""
        sending = self._executor.create_task(client.send_goal_async, goal, on_feedback)
        wait_until(lambda: sending.done() and sending.result().done(), "an accepted goal", **limit)
        return sending.result().result()

    def start(self, *command):
        log = self.folder / f"process_{len(self.processes)}.log"
        self.processes.append(Process([*map(str, command)], self.environment, log))
        return self.processes[-1]

    def vla_ros(self, *arguments):
        return self.start(sys.executable, "-m", "vla_ros", *arguments)

    def parameter_file(self, parameters):
        path = self.folder / f"parameters_{len(self.processes)}.yaml"
        path.write_text(yaml.safe_dump({"/**": {"ros__parameters": parameters}}))
        return path

    def policy_node(self, parameters, *ros_args, name="/vla_policy"):
        file = self.parameter_file(parameters)
        return PolicyNode(
            self, name, self.vla_ros("node", "--ros-args", "--params-file", file, *ros_args)
        )

    def executor_node(self, parameters):
        process = self.vla_ros("executor", "--params-file", self.parameter_file(parameters))
        return ExecutorNode(self, "/vla_executor", process)

    def close(self):
        try:
            with ThreadPoolExecutor() as threads:
                list(threads.map(Process.stop, self.processes))
        finally:
            for process in self.processes:
                print(process.log)  # pytest shows it when the test has failed
            self._running = False
            self._thread.join()
            self._executor.shutdown()
            self.node.destroy_node()
            self._context.try_shutdown()

    def _spin(self):
        while self._running:
            self._executor.spin_once(timeout_sec=0.05)


class LifecycleClient:
    def __init__(self, graph, name, process):
        self.graph, self.name, self.process = graph, name, process

    @property
    def state(self):
        return self.graph.call(GetState, f"{self.name}/get_state").current_state.label

    def change(self, transition):
        request = Transition(id=getattr(Transition, f"TRANSITION_{transition.upper()}"))
        return self.graph.call(ChangeState, f"{self.name}/change_state", transition=request).success

    def set(self, name, value):
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        reply = self.graph.call(SetParameters, f"{self.name}/set_parameters", parameters=parameters)
        return reply.results[0]

    def get(self, name):
        reply = self.graph.call(GetParameters, f"{self.name}/get_parameters", names=[name])
        return parameter_value_to_python(reply.values[0])

    def diagnostic(self, part):
        """The latest level, message and values; None before there is any."""
        for array in reversed(self.graph.diagnostics):
            for status in array.status:
                if status.name == f"{self.name[1:]}: {part}":
                    return (
                        status.level[0],
                        status.message,
                        {kv.key: kv.value for kv in status.values},
                    )
        return None

    def wait_for_diagnostic(self, part, text):
        def matching():
            latest = self.diagnostic(part)
            return latest if latest and text in latest[1] else None

        return wait_until(matching, f"{text!r} in the {part} diagnostic")


class PolicyNode(LifecycleClient):
    def __init__(self, graph, name, process):
        super().__init__(graph, name, process)
        self.chunks = graph.listen(ActionChunk, f"{name}/action_chunk")

    def next_chunk(self, accept=lambda chunk: chunk.horizon):
        """The first acceptable chunk from now on."""
        seen = len(self.chunks)
        return wait_until(lambda: next(filter(accept, self.chunks[seen:]), None), "a chunk")


class ExecutorNode(LifecycleClient):
    def __init__(self, graph, name, process):
        super().__init__(graph, name, process)
        self.states = graph.listen(ExecutorState, f"{name}/state")

    def enable(self, on=True):
        return self.graph.call(SetBool, f"{self.name}/enable", data=on)

    def enable_when_ready(self):
        wait_until(lambda: self.enable().success, "the executor to be enabled")

    def next_state(self, mode):
        """The first state in this mode from now on."""
        seen, number = len(self.states), getattr(ExecutorState, mode)
        return wait_until(
            lambda: next((s for s in self.states[seen:] if s.mode == number), None), mode
        )
