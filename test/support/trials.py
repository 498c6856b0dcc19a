"""A robot, judge and recorder for the trial loop that need no ROS."""

from contextlib import nullcontext

from vla_ros.checkpoints.run_record import RunRecord
from vla_ros.rollouts.loop import Ending, Recorded, TrialLoop

HOME = Ending("reached", "", 1.0, played=False)
DONE = Ending("timeout", "Time is up.", 2.0, played=True)


class Script:
    """Ends each motion as it is told, finds every trial a success, and notes what was asked."""

    def __init__(self, running, home=HOME, task=DONE, **parameters):
        self.running, self._home, self._task, self.calls = running, home, task, []
        self.parameters, self.said, self.success = parameters, [], True

    def loop(self, log, **options):
        recorded = nullcontext(Recorded())
        return TrialLoop(self, self, lambda trial: recorded, log, self.said.append, **options)

    def go_home(self):
        self.calls.append("home")
        return self._home

    def run_task(self, task, is_judged):
        self.calls.append(task)
        return self._task

    def checkpoint(self):
        return self.running

    def setup(self):
        return RunRecord({"weights": self.running}, self.parameters)

    def load(self, checkpoint):
        self.calls.append("load")
        self.running = checkpoint

    def begin(self, task, seed):
        pass

    def verdict(self):
        return self.success
