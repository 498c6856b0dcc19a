"""The closed loop: the simulated arm, the policy node and the executor."""

import argparse
import queue
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from std_msgs.msg import String

from vla_ros.core.units import to_seconds
from vla_ros.demo import table
from vla_ros.demo.film import Film
from vla_ros.demo.referee import TIME_LIMIT, Episode, Visit
from vla_ros.demo.ros.nodes import START_TIMEOUT, DemoNodes
from vla_ros.demo.ros.robot import Referee, SimulatedRobot
from vla_ros.msg import ActionChunk, ExecutorState
from vla_ros.recordings.message_types import typestore
from vla_ros.robot.codecs.action_chunk import read_chunk
from vla_ros.robot.robot import Robot
from vla_ros.rollouts.log import Trial, TrialLog
from vla_ros.rollouts.loop import NeverRanError, Recorded, TrialLoop
from vla_ros.rollouts.topics import RecordedTopics
from vla_ros.ros.clients.bag_recorder import BagRecorder
from vla_ros.ros.clients.executor_client import ExecutorClient
from vla_ros.ros.clients.trial_robot import LATCHED, RosTrialRobot
from vla_ros.ros.process import ros_context

_FILM_PERIOD = 0.035  # s, half of a frame of the film


class ReachingDemo:
    """Runs trials on the simulated arm, or the tasks that a person types."""

    def __init__(self, robot: SimulatedRobot, nodes: DemoNodes) -> None:
        self._robot, self._nodes, self._referee = robot, nodes, Referee(robot)
        self._tasks = robot.create_publisher(String, "task", LATCHED)
        robot.create_subscription(ActionChunk, "vla_policy/action_chunk", self._on_chunk, 10)
        robot.create_subscription(ExecutorState, "vla_executor/state", self._on_state, 10)
        nodes.spin_until(lambda: robot.enabled and nodes.policy_active, "the nodes", START_TIMEOUT)

    def run_episodes(
        self, count: int, described: Robot, topics: RecordedTopics, bag: Path, film: Film
    ) -> Iterator[Episode]:
        """Yield each finished episode. Each has a new layout and a different target colour."""
        robot, colour = self._robot, None
        client = ExecutorClient(self._nodes, "vla_executor")
        recorder = BagRecorder(self._nodes, described, topics)
        recorder.wait_for_sensors(START_TIMEOUT)

        @contextmanager
        def record(trial: Trial) -> Iterator[Recorded]:
            # The one bag says when each task ran, so that `eval` leaves out the way home.
            recorder.add_task(trial.task)
            filming = robot.create_timer(
                _FILM_PERIOD, lambda: film.add(robot.views, trial.task, to_seconds(robot.now()))
            )
            yield Recorded()
            robot.destroy_timer(filming)
            recorder.add_task("")

        bag.unlink(missing_ok=True)
        with closing(client), recorder.recording(bag):
            client.connect(START_TIMEOUT)
            arm = RosTrialRobot(client, "home", TIME_LIMIT)
            loop = TrialLoop(arm, self._referee, record, TrialLog())
            for _ in range(count):
                colour = robot.random.choice([name for name in table.COLOURS if name != colour])
                loop.go_home()
                with suppress(NeverRanError):  # the demo shows a wrong set-up as a miss
                    loop.attempt(arm.checkpoint(), f"touch the {colour} disc")
                yield self._referee.episode

    def serve(self, lines: "queue.Queue[str]", on_arrival: Callable[[str], None]) -> None:
        """Publish each line as a task until interrupted. An empty line rearranges the discs."""
        robot, visit = self._robot, Visit()
        while True:
            self._nodes.spin()
            with suppress(queue.Empty):
                if task := lines.get_nowait().strip():
                    self._tasks.publish(String(data=task))
                else:
                    robot.scatter_discs()
            now = robot.now()
            if disc := visit.settles(robot.disc_under_tip(now), now):
                on_arrival(disc)

    def _on_chunk(self, message: ActionChunk) -> None:
        self._referee.episode.note_chunk(read_chunk(message), self._robot.now())

    def _on_state(self, message: ExecutorState) -> None:
        seam = next((float(pair.value) for pair in message.extras if pair.key == "seam"), 0.0)
        self._referee.episode.note_playing(message.stream_id, message.sequence, seam)


@contextmanager
def reaching_demo(parameters: Path, arguments: argparse.Namespace) -> Iterator[ReachingDemo]:
    typestore()  # slow the first time, which must not stall the robot
    with ros_context() as interrupted:
        robot = SimulatedRobot(arguments.seed, swap_red_and_blue=arguments.swap_red_blue)
        commands = ("node", "executor")
        with DemoNodes(robot, interrupted, commands, parameters, arguments.param) as nodes:
            yield ReachingDemo(robot, nodes)
