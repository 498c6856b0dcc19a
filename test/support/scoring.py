"""Scores a recording with policies that answer as a test says."""

import csv

import numpy as np

from vla_ros import Prediction
from vla_ros.evaluation.metrics import Scores
from vla_ros.evaluation.scoring import score_clip
from vla_ros.recordings.opening import open_recording
from vla_ros.recordings.recording import Clip


class ScriptedPolicy:
    placement, precision, device = "cpu", "float32", ""

    def __init__(self, info, answer):
        self.info, self._answer = info, answer

    def predict(self, observation):
        shape = (self.info.horizon, self.info.action_width)
        actions = np.zeros(shape, np.float32) + self._answer(observation)
        return Prediction(actions, actions, {"total": 0.25})


def score_with(evaluation, path, answers, folder, episode=None):
    """A recording's result, with its scores and the rows of its steps.csv as `table`."""
    stored = [folder / f"policy_{index}" for index in range(len(answers))]
    for index, (answer, own) in enumerate(zip(answers, stored, strict=True)):
        own.mkdir(exist_ok=True)
        with open_recording(path) as recording:
            policy = ScriptedPolicy(evaluation.policies[index].info, answer)
            predictor = evaluation.predictor(index, recording, Clip(path, episode))
            predictor.run(policy, own, lambda done: None)
    result = score_clip(evaluation, stored, folder)
    scores = Scores(evaluation.layout.names, evaluation.horizon, len(answers))
    scores.merge(result["sums"])
    with (folder / "steps.csv").open() as file:
        return {**result, **scores.summary(), "table": list(csv.DictReader(file))}
