"""A robot, judge and recorder for the trial loop that need no ROS."""

from contextlib import nullcontext

from vla_ros.rollouts.loop import Ending, TrialLoop

HOME = Ending("reached", "", 1.0, played=False)
DONE = Ending("timeout", "Time is up.", 2.0, played=True)


class Script:
    """Ends each motion as it is told, finds every trial a success, and notes what was asked."""

    def __init__(self, running, home=HOME, task=DONE):
        self.running, self._home, self._task, self.calls = running, home, task, []

    def loop(self, log):
        return TrialLoop(self, self, lambda trial: nullcontext(), log)

    def go_home(self):
        self.calls.append("home")
        return self._home

    def run_task(self, task, is_judged):
        self.calls.append(task)
        return self._task

    def checkpoint(self):
        return self.running

    def load(self, checkpoint):
        self.calls.append(f"load {checkpoint}")
        self.running = checkpoint

    def begin(self, task):
        pass

    def verdict(self):
        return True
