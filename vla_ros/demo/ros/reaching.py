"""The closed loop: the simulated arm, the policy node and the executor."""

import queue
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import serialize_message
from std_msgs.msg import String

from vla_ros.core.errors import VlaError
from vla_ros.core.units import to_seconds
from vla_ros.demo import table
from vla_ros.demo.film import Film
from vla_ros.demo.referee import TIME_LIMIT, Episode, Visit
from vla_ros.demo.ros.nodes import START_TIMEOUT, DemoNodes
from vla_ros.demo.ros.robot import SimulatedRobot
from vla_ros.msg import ActionChunk, ExecutorState
from vla_ros.recordings.mcap_writer import McapWriter
from vla_ros.recordings.message_types import typestore
from vla_ros.ros.clients.executor_client import ExecutorClient, Result
from vla_ros.ros.messages import chunk_from, type_name
from vla_ros.ros.process import ros_context


class ReachingDemo:
    """Sends goals to the executor, and watches the simulated arm."""

    def __init__(self, robot: SimulatedRobot, nodes: DemoNodes) -> None:
        self._robot, self._nodes = robot, nodes
        self._episode: Episode | None = None
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._tasks = robot.create_publisher(String, "task", latched)
        self._chunks = robot.create_subscription(
            ActionChunk, "vla_policy/action_chunk", self._on_chunk, 10
        )
        states = f"{robot.get_namespace()}/vla_executor/state"
        robot.create_subscription(
            ExecutorState, states, lambda message: robot.on_publish(states, message), 10
        )
        nodes.spin_until(lambda: robot.enabled and nodes.policy_active, "the nodes", START_TIMEOUT)

    def run_episodes(self, count: int, bag: Path, film: Film) -> Iterator[Episode]:
        """Yield each finished episode. Each has a new layout and a different target colour."""
        robot, colour = self._robot, None
        client = ExecutorClient(robot, "vla_executor", self._nodes.spin)
        client.connect(START_TIMEOUT)
        with bag.open("wb") as file, closing(client):
            recording = McapWriter(file)
            robot.on_publish = lambda topic, message: recording.add(
                topic, type_name(type(message)), serialize_message(message), robot.now()
            )
            try:
                for _ in range(count):
                    colour = robot.random.choice([name for name in table.COLOURS if name != colour])
                    yield self._run_episode(client, str(colour), film)
            finally:
                robot.on_publish = lambda topic, message: None
                recording.finish()

    def _run_episode(self, client: ExecutorClient, colour: str, film: Film) -> Episode:
        """As an application would: go home, then run the task until the referee has decided."""
        robot = self._robot
        _expect(client.go_to("home"), "reached")
        robot.scatter_discs()
        self._episode = episode = Episode(colour, robot.now())

        def is_over() -> bool:
            now = robot.now()
            episode.note_tip(robot.layout.disc_under(robot.joints(now)), now)
            film.add(robot.views, episode.task, to_seconds(now))
            return episode.over

        # The bag says when each task ran, so that `eval` leaves out the way home.
        robot.on_publish(self._tasks.topic_name, String(data=episode.task))
        result = client.run_task(episode.task, TIME_LIMIT, until_settled=False, is_finished=is_over)
        robot.on_publish(self._tasks.topic_name, String())
        _expect(result, "finished", "timeout")
        return episode

    def serve(self, lines: "queue.Queue[str]", on_arrival: Callable[[str], None]) -> None:
        """Publish each line as a task until interrupted. An empty line rearranges the discs."""
        robot, visit = self._robot, Visit()

        def attend() -> None:
            with suppress(queue.Empty):
                if task := lines.get_nowait().strip():
                    robot.publish(self._tasks, String(data=task))
                else:
                    robot.scatter_discs()
            now = robot.now()
            if disc := visit.settles(robot.layout.disc_under(robot.joints(now)), now):
                on_arrival(disc)

        self._nodes.spin_until(attend, "Ctrl-C")

    def _on_chunk(self, message: ActionChunk) -> None:
        self._robot.on_publish(self._chunks.topic_name, message)
        if self._episode:
            self._episode.note_chunk(chunk_from(message), self._robot.now())


def _expect(result: Result, *outcomes: str) -> None:
    if result.outcome not in outcomes:
        raise VlaError(f"The executor stopped the arm. {result.reason}")


@contextmanager
def reaching_demo(
    parameters: Path, overrides: Sequence[str], seed: int, *, swap_red_and_blue: bool
) -> Iterator[ReachingDemo]:
    typestore()  # slow the first time, which must not stall the robot
    with ros_context() as interrupted:
        robot = SimulatedRobot(seed, swap_red_and_blue=swap_red_and_blue)
        with DemoNodes(robot, interrupted, ("node", "executor"), parameters, overrides) as nodes:
            yield ReachingDemo(robot, nodes)
