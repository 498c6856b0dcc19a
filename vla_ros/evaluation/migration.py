"""Resume a folder of release 0.1.0, which has no record of what ran.

Its results are kept if they can be reproduced. Each recording must still give the same
observations and ground truth, and each policy the same first chunk.
"""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, cast

import numpy as np

from vla_ros.core.errors import BagError, SettingsError, listing
from vla_ros.core.observation import Observation, Prediction
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.evaluation.evaluator import Evaluator
from vla_ros.evaluation.metrics import Json
from vla_ros.evaluation.predicted_chunk import PredictedChunk, read_chunks
from vla_ros.evaluation.predictor import CHUNKS_FILE
from vla_ros.evaluation.results import PolicyEntry, Results
from vla_ros.recordings.opening import open_recording
from vla_ros.recordings.recording import Clip
from vla_ros.runtime.base_policy import Policy
from vla_ros.settings.declaration import declarations
from vla_ros.settings.policy import PolicySettings

_TOLERANCE = 1e-4  # of the largest action; another processor rounds differently

logger = logging.getLogger(__name__)


def entries_of_first_release(
    earlier: Json, results: Results, clips: Sequence[Clip]
) -> list[PolicyEntry]:
    """Find today's policy for each of the folder's. Raise SettingsError if one has none."""
    if changed := changed_options(earlier, results.plan):
        raise SettingsError(
            f"{results.folder} was made with another `{changed[0]}`, so it cannot be resumed. Give "
            "a new --out."
        )
    keys = earlier["keys"]
    alike = [clip for clip in clips if _reads_alike(results, keys, clip)]
    samples = {key: clip for clip in alike for key in keys if results.has(key, clip)}
    owners = _identify(results, samples)
    if lost := [key for key in samples if key not in owners]:
        raise SettingsError(
            f"{results.folder} cannot be resumed, since {sum(map(results.count, lost))} of its "
            "results are old: no policy predicts them now. Its weights, statistics or parameters "
            "have changed, as when a `last` link moves. Undo that, or give a new --out."
        )
    names = sorted({folder.name for folder in results.folder.glob("trials/*/*")})
    results.unchecked = _forget_unlike(results, names, keys, clips, alike)
    fingerprints = dict(zip(keys, results.reported_fingerprints(), strict=False))
    entries = {key: results.policies[index] for key, index in owners.items()}
    return [
        PolicyEntry(key, fingerprints.get(key, entry.fingerprint), entry.record)
        for key, entry in entries.items()
    ]


def check(
    results: Results, unchecked: list[str], stored: Sequence[PolicyEntry], clips: Sequence[Clip]
) -> list[str]:
    """Check the clips that were not given when the folder was migrated. Return what remains."""
    keys = [each.key for each in stored]
    due = [clip for clip in clips if results.folder_of(clip).name in unchecked]
    alike = [clip for clip in due if _reads_alike(results, keys, clip)]
    return _forget_unlike(results, unchecked, keys, due, alike)


def changed_options(earlier: Json, now: Json) -> list[str]:
    """Name the options and the robot's parameters that have changed."""
    old, new = ({**plan, **plan["parameters"]} for plan in (earlier, now))
    others = ("parameters", "compare", "keys", *declarations(PolicySettings))
    return [name for name in old if name not in others and _differs(old[name], new.get(name))]


def _differs(old: object, new: object) -> bool:
    """The entries of a group such as `camera` may have gained keys in a later release."""
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        return not all(old[name].items() <= new[name].items() for name in old)
    return old != new


def _forget_unlike(
    results: Results, names: list[str], keys: list[str], due: Sequence[Clip], alike: list[Clip]
) -> list[str]:
    """Have the `due` clips that are not `alike` scored again. Return the other clips' `names`."""
    unlike = [c for c in due if c not in alike and any(results.has(key, c) for key in keys)]
    if unlike:
        logger.warning(
            f"{len(unlike)} recordings were scored against rows that no longer count, and are "
            f"scored again: {listing((clip.name for clip in unlike), 8)}."
        )
    for clip in unlike:
        results.forget(clip)
    checked = {results.folder_of(clip).name for clip in due}
    return [name for name in names if name not in checked]


def _reads_alike(results: Results, keys: Sequence[str], clip: Clip) -> bool:
    if not (key := next((key for key in keys if results.has(key, clip)), None)):
        return False
    silent = cast(Policy, _SilentPolicy(results.evaluation.first.info))
    try:
        with _chunks(results, 0, clip, silent) as chunks:
            pairs = itertools.zip_longest(read_chunks(_stored(results, key, clip)), chunks)
            return all(old and new and _has_same_truth(old, new) for old, new in pairs)
    except (BagError, OSError):
        return False


def _has_same_truth(old: PredictedChunk, new: PredictedChunk) -> bool:
    if (old.stamp, old.task, old.recorded.shape) != (new.stamp, new.task, new.recorded.shape):
        return False
    before, after = (np.array([each.still, *each.recorded]) for each in (old, new))
    return bool(np.allclose(before, after, equal_nan=True))


def _identify(results: Results, samples: dict[str, Clip]) -> dict[str, int]:
    """Map each key to the index of the policy that comes closest to its first chunk of a clip."""
    distances = []
    with closing(Evaluator(results.evaluation)) as evaluator:
        for index, (key, clip) in itertools.product(range(len(results.policies)), samples.items()):
            old = next(read_chunks(_stored(results, key, clip))).predicted
            with _chunks(results, index, clip, evaluator.load(index)) as chunks:
                new = next((chunk.predicted for chunk in chunks), math.inf)
            if (distance := np.abs(new - old).max()) <= _TOLERANCE * np.abs(old).max():
                distances.append((distance, index, key))
    owners: dict[str, int] = {}
    for _, index, key in sorted(distances):
        if index not in owners.values():
            owners.setdefault(key, index)
    return owners


@contextmanager
def _chunks(results: Results, index: int, clip: Clip, policy: Policy) -> Iterator[Any]:
    with open_recording(clip.path) as recording:
        predictor = results.evaluation.predictor(index, recording, clip)
        with closing(predictor.chunks(policy)) as chunks:
            yield chunks


def _stored(results: Results, key: str, clip: Clip) -> Path:
    return results.predictions_of(key, clip) / CHUNKS_FILE


class _SilentPolicy:
    """Stands in where only the observations and their ground truth are wanted."""

    def __init__(self, info: PolicyInfo) -> None:
        self.info = info

    def predict(self, observation: Observation) -> Prediction:
        actions = np.zeros((self.info.horizon, self.info.action_width), np.float32)
        return Prediction(actions, actions, {"total": 0.0})
