"""A plan with its checkpoints read, and fitted to the recordings."""

import functools
from collections.abc import Callable, Sequence

from vla_ros.checkpoints.run_record import RunRecord
from vla_ros.core.errors import SettingsError
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.evaluation.bag_predictor import BagPredictor
from vla_ros.evaluation.episode_predictor import DatasetPolicy, EpisodePredictor
from vla_ros.evaluation.plan import Plan, PlannedPolicy
from vla_ros.evaluation.policies import policy_names
from vla_ros.evaluation.predictor import Predictor
from vla_ros.recordings.dataset_meta import DatasetMeta
from vla_ros.recordings.recording import Clip, Recording


class Evaluation:
    """The policies, and the columns, horizon and period that they share.

    `meta` is that of the recordings. Here alone it decides whether they are replayed or indexed.
    """

    def __init__(
        self, plan: Plan, infos: Sequence[PolicyInfo], meta: DatasetMeta | None = None
    ) -> None:
        self.plan = plan
        fitted: Callable[..., PlannedPolicy] = PlannedPolicy
        self._predictor: Callable[..., Predictor] = BagPredictor
        if meta:
            fitted, self._predictor = functools.partial(DatasetPolicy, meta), EpisodePredictor
        self.policies: list[PlannedPolicy] = []
        names = policy_names([vars(each.policy) for each in plan.policies])
        for name, settings, info in zip(names, plan.policies, infos, strict=True):
            try:
                self.policies.append(fitted(name, plan, settings, info))
            except SettingsError as error:
                raise SettingsError(f"{name}: {error}" if plan.compared else str(error)) from None
        self.first = first = self.policies[0]
        self.layout, self.step = first.layout, first.robot.step
        self.units, self.turns = first.units, first.turns
        for other in self.policies:
            if (other.layout.names, other.layout.spaces) != (self.layout.names, self.layout.spaces):
                raise SettingsError(
                    f"{other.name} gives other actions than {first.name}. Evaluate each on its own."
                )
        self.warnings = list(dict.fromkeys(text for p in self.policies for text in p.warnings))
        self.horizon = min(info.horizon for info in infos)
        steps = plan.stride or first.info.history_gap or max(1, first.info.rows_to_play // 2)
        fixed = 0.0 if plan.stride else plan.settings.inference_period
        self.period = fixed or steps * self.step
        """Seconds between observations. The history gap lets cached frames be used again."""

    def predictor(self, index: int, recording: Recording, clip: Clip) -> Predictor:
        """Prepare to run a policy on a clip. Raises BagError if the clip cannot be scored."""
        return self._predictor(recording, clip, self.policies[index], self.horizon, self.period)

    def record(self, index: int) -> RunRecord:
        """Return all that a policy's predictions depend on, beside the recordings' own files."""
        plan, described = self.plan, self.plan.describe()
        outputs = plan.outputs.items() if plan.actions else ()
        options = {
            "--actions": plan.actions,
            "--stride": described["stride"],
            "--start": described["start_s"],
            "--end": described["end_s"],
            "scored rows": self.horizon,
            "seconds between observations": self.period,
            **{f"output.{name}": (o.type, o.topic, o.joints, o.axes) for name, o in outputs},
        }
        return RunRecord(parameters=options) | self.policies[index].record()
