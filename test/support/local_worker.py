"""The policy worker's service in this process, which has imported torch already."""

import copy
import gc
import os

from vla_ros.ipc.service import _explain
from vla_ros.runtime import worker_policy
from vla_ros.worker.policy_service import Service


class LocalWorker:
    """Answers as a `Child` does, but has no deadlines and cannot die."""

    pid = os.getpid()

    def __init__(self):
        self._service = Service()

    def call(self, method, timeout, **arguments):
        try:
            return copy.deepcopy(getattr(self._service, method)(**copy.deepcopy(arguments)))
        except Exception as error:
            raise _explain(error) from None

    def exit_error(self):
        return None

    def close(self):
        self._service.close()


def use_local_workers(monkeypatch):
    """Spare each load the seconds of a new process, unless `python` asks for one.

    LeRobot gets one too, since it prints where a command's JSON goes.
    """
    start_process = worker_policy.start_worker

    def start(settings):
        needs_process = settings.python or settings.engine == "lerobot"
        return start_process(settings) if needs_process else LocalWorker()

    monkeypatch.setattr(worker_policy, "start_worker", start)
    monkeypatch.setattr(gc, "freeze", lambda: None)  # or each load would keep the last one's model
